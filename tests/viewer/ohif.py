"""The OHIF viewer, served on loopback in front of an Orthanc, and driven in Chromium."""

import json
import os
import tarfile
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import requests
from playwright.sync_api import sync_playwright

from tests.support.programs import run, tool

VERSION = "3.12.0"
SOURCE = {
    "name": "orthanc",
    **dict.fromkeys(("wadoUriRoot", "qidoRoot", "wadoRoot"), "/dicom-web"),
    **dict.fromkeys(("imageRendering", "thumbnailRendering"), "wadors"),
    **dict.fromkeys(
        ("qidoSupportsIncludeField", "enableStudyLazyLoad", "omitQuotationForMultipartRequest"),
        True,
    ),
    "bulkDataURI": {"enabled": True},
}
CONFIG = {
    "routerBasename": "/",
    "extensions": [],
    "modes": [],
    "showStudyList": True,
    "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "orthanc",
    "dataSources": [
        {
            "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
            "sourceName": "orthanc",
            "configuration": SOURCE,
        }
    ],
}
CHROMIUM = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--disable-background-networking",
    "--disable-component-update",
    # The viewer asks for web fonts; nothing but loopback is to be reached.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def fetch(cache):
    built = cache / VERSION / "package" / "dist"
    if not (built / "app-config.js").exists():
        run(tool("npm"), "pack", f"@ohif/app@{VERSION}", cwd=cache)
        with tarfile.open(cache / f"ohif-app-{VERSION}.tgz") as archive:
            archive.extractall(cache / VERSION, filter="data")
    (built / "app-config.js").write_text(f"window.config = {json.dumps(CONFIG)};")
    return built


@contextmanager
def serving(built, orthanc_url):
    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            with suppress(ConnectionError):
                if self.path.startswith("/dicom-web"):
                    return self.relay()
                if not os.path.isfile(self.translate_path(self.path)):
                    self.path = "/index.html"
                return super().do_GET()

        def relay(self):
            answer = requests.get(
                orthanc_url + self.path,
                headers={key: self.headers[key] for key in ("Accept", "Host")},
            )
            self.send_response(answer.status_code)
            self.send_header("Content-Type", answer.headers.get("Content-Type", "text/plain"))
            self.end_headers()
            self.wfile.write(answer.content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=built)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def browsing():
    with sync_playwright() as playwright:
        # Chromium's sandbox cannot start as root.
        browser = playwright.chromium.launch(
            executable_path=tool("chromium"), args=CHROMIUM, chromium_sandbox=os.geteuid() != 0
        )
        context = browser.new_context(
            viewport={"width": 1280, "height": 900}, service_workers="block"
        )
        context.set_default_timeout(90_000)
        context.add_init_script("localStorage.setItem('shownTours', '[\"basicViewerTour\"]')")
        try:
            yield context
        finally:
            browser.close()
