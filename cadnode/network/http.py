"""One HTTP request to a destination, within a deadline.

It takes no proxy from the environment and follows no redirect: results go nowhere else.
"""

import ssl
from base64 import b64encode
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

import certifi

from cadnode.config import Destination
from cadnode.errors import CutOffError, UnreachableError
from cadnode.network.deadline import Deadline
from cadnode.network.tls import tls_context

MAX_REPLY_BYTES = 2**20


class Reply(NamedTuple):
    status: int
    body: bytes


def request(
    destination: Destination,
    deadline: Deadline,
    method: str,
    target: str,
    headers: dict[str, str],
    body: bytes | None,
) -> Reply:
    url, tls, seconds = destination.url, destination.tls, destination.timeout_seconds
    assert url and url.host
    host, where = url.host.strip("[]"), f"{url.host}:{url.port}"
    connection = HTTPConnection(host, url.port, seconds)
    if url.scheme == "https":
        context = (
            tls_context(tls, server=False)
            if tls
            else ssl.create_default_context(cafile=certifi.where())
        )
        connection = HTTPSConnection(host, url.port, timeout=seconds, context=context)
    headers = headers | {
        key: value.get_secret_value() for key, value in destination.headers.items()
    }
    if url.username:
        login = unquote_to_bytes(f"{url.username}:{url.password or ''}")
        headers["Authorization"] = f"Basic {b64encode(login).decode()}"
    with closing(connection):
        try:
            connection.connect()
        except OSError as error:
            raise UnreachableError(f"Cannot reach {where} ({type(error).__name__}).") from error
        try:
            with deadline.cutting(connection.sock):
                connection.request(method, target, body, headers)
                with connection.getresponse() as response:
                    reply = Reply(response.status, response.read(MAX_REPLY_BYTES))
                    # Cut short, it could pass for the empty reply that means success.
                    if deadline.passed or (response.length and len(reply.body) < MAX_REPLY_BYTES):
                        raise ConnectionAbortedError
                    return reply
        except (OSError, HTTPException) as error:
            how = f"within {seconds:g} s" if deadline.passed else f"({type(error).__name__})"
            raise CutOffError(f"{where} did not answer {how}.") from error
