"""Outside programs, and waiting on them."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import requests

CADNODE = (sys.executable, "-m", "cadnode")
ENVIRONMENT_BIN = Path(sys.executable).parent


def tool(name):
    """The system's program: pynetdicom puts its own storescu and storescp beside Python."""
    folders = [f for f in [*os.get_exec_path(), "/usr/sbin"] if not (Path(f) / "qrscp").exists()]
    if not (found := shutil.which(name, path=os.pathsep.join(folders))):
        import pytest

        pytest.skip(f"needs {name}; .ci/run lists the packages")
    return found


def run(*command, check=True, **options):
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=900,
        **options,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def wait_for(condition, seconds=120, pause_seconds=0.03):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(pause_seconds)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def background(*command, port=None, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            if port:
                wait_for(lambda: process.poll() is not None or is_listening(port))
                assert process.poll() is None, f"{command[0]} ended at once"
            yield process
        finally:
            process.terminate()


def storescu(port, folder, *options, check=True):
    return run(
        tool("storescu"),
        *options,
        "+sd",
        "127.0.0.1",
        port,
        folder,
        check=check,
        env=os.environ | {"TCP_NODELAY": "1"},
    )


@contextmanager
def orthanc(folder, dicom_port, http_port, node_port, **settings):
    """A real Orthanc that knows the node as `cadnode`. Gives its base URL."""
    folder.mkdir(parents=True, exist_ok=True)
    plugin = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
    config = {
        "StorageDirectory": str(folder),
        "IndexDirectory": str(folder),
        "DicomAet": "ORTHANC",
        "DicomPort": dicom_port,
        "HttpPort": http_port,
        "Plugins": [str(plugin)] if plugin.exists() else [],
        "DicomModalities": {"cadnode": ["CADNODE", "127.0.0.1", node_port]},
        **settings,
    }
    (folder / "orthanc.json").write_text(json.dumps(config))
    command = (tool("Orthanc"), f"--logfile={folder / 'log'}", folder / "orthanc.json")
    with background(*command, port=http_port, env=os.environ | {"TCP_NODELAY": "1"}):
        url = f"http://127.0.0.1:{http_port}"
        wait_for(lambda: requests.get(f"{url}/system").ok and is_listening(dicom_port))
        yield url
