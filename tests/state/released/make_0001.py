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
from tests.support.scans import STEPS, ct_images, save, series, volume


def keep(name, images):
    save(images, folder / "sent" / name)
    return images


def with_another_series(images):
    like = {keyword: images[0].get(keyword) for keyword in ("StudyInstanceUID", "PatientID")}
    return images + ct_images(volume(steps=STEPS * (2, 1, 1), request=SEE_PART), **like)


def pending(images):
    node.send(images)
    wait_for(lambda: all(each["reason"] for each in node.studies(images)))


with TemporaryDirectory() as scratch:
    folder, pacs = Path(scratch), Pacs().start()
    node = Node(folder, pacs, retention={"keep_days": 0})
    with node.process():
        for name, request in {"expired": None, "partial": SEE_PART, "declined": DECLINE}.items():
            node.deliver(keep(name, series(request)))
        node.deliver(keep("thick", ct_images(volume([], STEPS * (2, 1, 1)))))
        wait_for(lambda: not any(each["spool_folder"] for each in node.studies()))
    node.configure(retention={"keep_days": 3})
    with node.process():
        node.deliver(keep("delivered", series()))
        node.deliver(keep("two series", with_another_series(series(SEE_PART))))
        pacs.stop()
        pending(keep("pending", series()))
        pending(with_another_series(corrected := series(PatientID="WRONG")))
        for image in corrected:
            image.PatientID = "RIGHT"
        pending(keep("corrected", corrected))
    node.configure(intake={"quiet_seconds": 3600})
    with node.process():
        node.send(keep("receiving", series()))
    with tarfile.open(sys.argv[1], "w:gz") as archive:
        for name in ("data", "sent"):
            archive.add(folder / name, name)
