"""Storing over DICOMweb (STOW-RS, PS3.18 10.5)."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import requests

from cadnode.config import Destination
from cadnode.domain.jobs import DicomObject
from cadnode.errors import RefusedError, UnreachableError

FAILED_SOP_SEQUENCE = "00081198"


@contextmanager
def storing(destination: Destination) -> Iterator[Callable[[DicomObject], None]]:
    with requests.Session() as session:

        def send(made: DicomObject) -> None:
            boundary = uuid.uuid4().hex
            body = b"--%b\r\nContent-Type: application/dicom\r\n\r\n%b\r\n--%b--\r\n" % (
                boundary.encode(),
                made.content,
                boundary.encode(),
            )
            kind = f'multipart/related; type="application/dicom"; boundary={boundary}'
            response = _request(session, destination, "POST", {"Content-Type": kind}, data=body)
            if response.status_code not in (200, 202) or _lists_failures(response):
                raise RefusedError(
                    f"It did not store a {made.kind} object (HTTP {response.status_code})."
                )

        yield send


def probe(destination: Destination) -> None:
    """Searches for a study that cannot exist. A server that only stores may refuse that."""
    with requests.Session() as session:
        response = _request(session, destination, "GET", {}, params={"StudyInstanceUID": "2.25.0"})
    if response.status_code not in (200, 204, 405, 501):
        raise RefusedError(f"It answered HTTP {response.status_code}; check the url and headers.")


def _request(
    session: requests.Session,
    destination: Destination,
    method: str,
    headers: dict[str, str],
    **options: Any,
) -> requests.Response:
    assert destination.url
    # Neither a proxy from the environment nor a redirect may take results anywhere else.
    session.trust_env = False
    if tls := destination.tls:
        session.verify = str(tls.ca)
        session.cert = (
            (str(tls.certificate), str(tls.key or tls.certificate)) if tls.certificate else None
        )
    secrets = {name: value.get_secret_value() for name, value in destination.headers.items()}
    try:
        return session.request(
            method,
            f"{str(destination.url).rstrip('/').removesuffix('/studies')}/studies",
            headers={"Accept": "application/dicom+json", **secrets, **headers},
            timeout=destination.timeout_seconds,
            allow_redirects=False,
            **options,
        )
    except OSError as error:
        raise UnreachableError(
            f"Cannot reach {destination.url.host}:{destination.url.port} ({type(error).__name__})."
        ) from error


def _lists_failures(response: requests.Response) -> bool:
    """A login page answers 200 too, so anything but an empty or a DICOM answer counts
    as failure.
    """
    if "xml" in response.headers.get("Content-Type", ""):
        return FAILED_SOP_SEQUENCE in response.text and response.status_code != 200
    try:
        return bool(response.content and response.json().get(FAILED_SOP_SEQUENCE, {}).get("Value"))
    except (ValueError, AttributeError):
        return True
