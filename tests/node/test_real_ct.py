"""A running node with the shipped nodule model, between dcmtk's storescu and storescp."""

import os
import shutil
from contextlib import contextmanager, suppress

import pytest
from pydicom import dcmread

from cadnode.node.demo import free_ports
from tests.support.nodes import Node
from tests.support.programs import background, run, storescu, tool, wait_for
from tests.support.rig import changed, dose_page
from tests.support.scans import save

NODULE, PATIENCE_SECONDS = "1 nodule", 300


class Site:
    def __init__(self, folder, ct_data):
        self.folder, self.received, (self.port,) = folder, folder / "received", free_ports(1)
        self.received.mkdir()
        images = map(dcmread, (ct_data / "LIDC-IDRI-0001").glob("*.dcm"))
        self.images = sorted(images, key=lambda image: image.ImagePositionPatient[2])
        self.pacs = {"name": "pacs", "host": "127.0.0.1", "port": self.port, "ae_title": "DCMTK"}
        self.node = Node(
            folder, tasks={"lymph-nodes": {"enabled": False}}, destinations=[self.pacs]
        )

    def pacs_is_up(self):
        """It keeps each copy of an instance that is sent twice."""
        command = (tool("storescp"), "+xa", "+uf", "-od", self.received, self.port)
        return background(*command, port=self.port)

    def send(self, images, title="CT"):
        save(images, outgoing := self.folder / "outgoing")
        storescu(self.node.port, outgoing, "-xt", "-aet", title)
        shutil.rmtree(outgoing)

    def deliver(self, images, title="CT"):
        self.send(images, title)
        return self.node.wait(images, seconds=PATIENCE_SECONDS)

    def has_pending(self):
        (study,) = self.node.studies(self.images)
        return "Cannot connect" in (study["reason"] or "")

    def summaries(self, folder=None):
        objects = map(dcmread, (folder or self.received).iterdir())
        return [
            (each.PatientID, each.SeriesDescription.partition(",")[0])
            for each in objects
            if each.SeriesNumber % 10 == 0 and each.InstanceNumber == 1
        ]


@pytest.fixture
def site(tmp_path, ct_data):
    return Site(tmp_path, ct_data)


def test_a_second_sender_gets_the_result_and_late_images_do_not_retract_it(site):
    node, images = site.node, site.images
    senders = [
        {"ae_title": "RESEARCH", "destinations": ["files"]},
        {"ae_title": "CT", "destinations": ["pacs"]},
    ]
    node.configure(senders=senders, destinations=[site.pacs, {"name": "files", "folder": "out"}])
    with site.pacs_is_up():
        with node.process():
            site.deliver(images, "RESEARCH")
            assert not site.summaries()
            site.deliver(images[:1])
        node.configure(retention={"keep_days": 0})
        with node.process():
            for late in (
                changed(images[:45], new_uids=True),
                images[90:],
                dose_page(images),
                images,
            ):
                wait_for(lambda: not node.studies(images)[0]["spool_folder"])
                study = site.deliver(late)
    assert "same as before" in study["history"][-1]["event"]
    expected = [(images[0].PatientID, f"CAD: {NODULE}")]
    assert site.summaries() == site.summaries(next((site.folder / "out").iterdir())) == expected


def test_a_result_under_the_wrong_id_never_reaches_a_pacs_that_was_down(site):
    with site.node.process():
        site.send(changed(site.images, PatientID="WRONG"))
        wait_for(site.has_pending, PATIENCE_SECONDS)
        site.send(changed(site.images, PatientID="RIGHT"))
        with site.pacs_is_up():
            site.node.wait(site.images, seconds=PATIENCE_SECONDS)
    assert site.summaries() == [("RIGHT", f"CAD: {NODULE}")]
    assert {dcmread(path).PatientID for path in site.received.iterdir()} == {"RIGHT"}


@contextmanager
def small_disk(folder):
    folder.mkdir()
    done = run(tool("mount"), "-t", "tmpfs", "-o", "size=100m", "none", folder, check=False)
    if done.returncode:
        pytest.skip(f"may not mount a tmpfs: {done.stderr.strip()}")
    try:
        yield
    finally:
        run(tool("umount"), "--lazy", folder)


def fill(path):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(2**16))


def test_a_really_full_disk(site):
    node, images, data = site.node, site.images, site.folder / "data"
    second = changed(images, new_uids=True, StudyInstanceUID="1.2.3")
    with small_disk(data), node.process():
        site.send(images)
        wait_for(site.has_pending, PATIENCE_SECONDS)

        def stays_full():
            fill(data / "other")
            return "database" in node.health().text

        # Nothing has been delivered, so there is nothing that the node may delete.
        wait_for(stays_full)
        assert node.send(second[:1]) == [0xA700]
        with site.pacs_is_up():
            wait_for(
                lambda: stays_full() and "delivery to pacs step failed" in node.log.read_text()
            )
            # Room for the database alone. Delivering the study lets it free the rest.
            os.truncate(data / "other", (data / "other").stat().st_size - 3 * 2**20)
            wait_for(lambda: not node.studies(images)[0]["spool_folder"])
            assert not list(data.glob("scratch/*")) and not list(data.glob("spool/*"))
            (data / "other").unlink()
            site.deliver(second)
            wait_for(lambda: node.health().ok)
    assert [description for _, description in site.summaries()] == [f"CAD: {NODULE}"] * 2
    received = [dcmread(path).SOPInstanceUID for path in site.received.iterdir()]
    assert len(received) == len(set(received))
