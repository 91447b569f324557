"""A real node beside a real Orthanc: durable receiving, and the time from settled to delivered.

python -m benchmarks.node FOLDER_OF_UNCOMPRESSED_CT
"""

import os
import sys
from datetime import datetime
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from pydicom import dcmread, uid

from benchmarks.measuring import memory_samples, seconds
from cadnode.node.demo import free_ports
from tests.support.nodes import Node, in_threads
from tests.support.programs import orthanc, storescu, wait_for
from tests.support.scans import save

ROUNDS, SENDERS = 3, 20
images = [dcmread(path) for path in sorted(Path(sys.argv[1]).glob("*.dcm"))]


def fresh_study(folder, count=None):
    """New UIDs each time: a receiver may skip an image that it already has."""
    study, series = uid.generate_uid(), uid.generate_uid()
    for image in images[:count]:
        image.StudyInstanceUID, image.SeriesInstanceUID, image.SOPInstanceUID = (
            study,
            series,
            uid.generate_uid(),
        )
    save(images[:count], folder / study)
    os.sync()
    return folder / study


def rate(port, folder):
    return len(images) / seconds(lambda: storescu(port, folder))


def state(node, folder):
    return next(study for study in node.studies() if study["study_uid"] == folder.name)


with TemporaryDirectory() as scratch:
    scratch, (dicom_port, http_port) = Path(scratch), free_ports(2)
    pacs = {"name": "pacs", "host": "127.0.0.1", "port": dicom_port, "ae_title": "ORTHANC"}
    node = Node(scratch, tasks={}, destinations=[pacs])
    with orthanc(scratch / "pacs", dicom_port, http_port, node.port), node.process() as process:
        wait_for(lambda: "Ready" in node.log.read_text())
        theirs, idle, busy, waits, peaks = [], [], [], [], []
        for _ in range(ROUNDS):
            first = fresh_study(scratch)
            theirs.append(rate(dicom_port, first))
            with memory_samples(process.pid) as samples:
                idle.append(rate(node.port, first))
                wait_for(
                    lambda first=first: state(node, first)["state"] == "delivered",
                    pause_seconds=0.5,
                )
            times = {
                each["event"].split()[0]: datetime.fromisoformat(each["at"])
                for each in state(node, first)["history"]
            }
            waits.append((times["Delivered"] - times["Settled"]).total_seconds())
            peaks.append(max(samples))
        for folder in [fresh_study(scratch) for _ in range(ROUNDS + 1)]:
            busy.append(rate(node.port, folder))
        print(f"{len(images)} images; medians of {ROUNDS}")
        print(
            f"Settled to delivered: {median(waits):.1f} s; "
            f"peak memory of node and worker {max(peaks):.0f} MB"
        )
        print(f"Orthanc receives {median(theirs):.0f} images a second")
        for name, rates in (("idle", idle), ("during an analysis", busy[1:])):
            print(
                f"cadnode, {name}: {median(rates):.0f} a second, "
                f"{median(rates) / median(theirs):.2f} times Orthanc"
            )

        folders = [fresh_study(scratch, 30) for _ in range(SENDERS)]
        took = seconds(lambda: in_threads(lambda folder: storescu(node.port, folder), folders))
        stored = sum(
            len(list(scratch.glob(f"data/spool/{state(node, each)['spool_folder']}/*.dcm")))
            for each in folders
        )
        print(
            f"{SENDERS} senders at once: {stored} of {30 * SENDERS} images stored, "
            f"{stored / took:.0f} a second"
        )
