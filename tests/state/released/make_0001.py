"""Made 0001.tar.gz, a data folder of database revision 0001 with the generated images it was sent.

It runs in a checkout of e0df1df: python make_0001.py OUT.tar.gz
"""

import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.plugins.probe_tasks import DECLINE, SEE_PART
from tests.support.nodes import Node, Pacs
from tests.support.programs import wait_for
from tests.support.scans import save, series


def keep(name, images):
    save(images, folder / "sent" / name)
    return images


def pending(images):
    node.send(images)
    wait_for(lambda: all(each["reason"] for each in node.studies(images)))


with TemporaryDirectory() as scratch:
    folder, pacs = Path(scratch), Pacs().start()
    node = Node(folder, pacs, retention={"keep_days": 0})
    with node.process():
        for name, request in {"expired": None, "partial": SEE_PART, "declined": DECLINE}.items():
            node.deliver(keep(name, series(request)))
        wait_for(lambda: not any(each["spool_folder"] for each in node.studies()))
    node.configure(retention={"keep_days": 3})
    with node.process():
        node.deliver(keep("delivered", series()))
        pacs.stop()
        pending(keep("pending", series()))
        pending(corrected := series(PatientID="WRONG"))
        for image in corrected:
            image.PatientID = "RIGHT"
        pending(keep("corrected", corrected))
    node.configure(intake={"quiet_seconds": 3600})
    with node.process():
        node.send(keep("receiving", series()))
    with tarfile.open(sys.argv[1], "w:gz") as archive:
        for name in ("data", "sent"):
            archive.add(folder / name, name)
