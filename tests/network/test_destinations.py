import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests
import trustme

from cadnode.config import Destination, Tls
from cadnode.errors import RefusedError, UnreachableError
from cadnode.network.destinations import check, sending
from cadnode.network.tls import tls_context
from cadnode.node.demo import free_ports
from cadnode.results.objects import build_objects
from tests.support.nodes import Pacs
from tests.support.programs import orthanc
from tests.support.scans import report_on, series


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    return build_objects(report_on(series(), tmp_path_factory.mktemp("ct")), ("sr", "seg"), 9000)


def send_all(objects, study_uid="1.2", /, **settings):
    with sending(Destination(**{"name": "it"} | settings), "CADNODE", study_uid, objects) as send:
        for each in objects:
            send(each)


def test_stow_into_orthanc(tmp_path, objects):
    with orthanc(tmp_path, *free_ports(3)) as url:
        check(Destination(name="it", url=f"{url}/dicom-web"), "CADNODE")
        send_all(objects, url=f"{url}/dicom-web")
        stored = {
            requests.get(f"{url}/instances/{each}/file").content
            for each in requests.get(f"{url}/instances").json()
        }
        with pytest.raises(RefusedError, match="HTTP 404"):
            send_all(objects, url=f"{url}/elsewhere")
    assert stored == {each.content for each in objects}


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (307, b""),
        (200, b"<html>Log in</html>"),
        (202, b'{"00081198": {"vr": "SQ", "Value": [{}]}}'),
    ],
)
def test_an_answer_that_is_not_success_is_a_refusal(objects, certificates, status, body):
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            seen.append(self.headers["Authorization"])
            self.send_response(status)
            self.send_header("Location", "/moved")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls_context(Tls(**certificates), server=True).wrap_socket(
            server.socket, server_side=True
        )
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            with pytest.raises(RefusedError):
                send_all(
                    objects,
                    url=f"https://127.0.0.1:{server.server_port}",
                    tls=certificates,
                    headers={"Authorization": "Bearer x"},
                )
        finally:
            server.shutdown()
    assert seen == ["Bearer x"]


def test_tls_to_a_peer_checks_both_certificates(tmp_path, objects, certificates):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    pacs = Pacs().start(ssl_context=tls_context(Tls(**certificates), server=True))
    try:
        for tls in (certificates | {"ca": tmp_path / "other.pem"}, {"ca": certificates["ca"]}):
            with pytest.raises(UnreachableError):
                send_all(objects, **pacs.settings, tls=tls, timeout_seconds=5)
        send_all(objects, **pacs.settings, tls=certificates)
    finally:
        pacs.stop()
    assert len(pacs.received) == 2


def test_a_folder_gets_whole_files_under_a_safe_name(tmp_path, objects):
    send_all(objects, "../up", folder=tmp_path / "out")
    assert {path.read_bytes() for path in tmp_path.glob("out/invalid-uid/*")} == {
        each.content for each in objects
    }
