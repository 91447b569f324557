"""Promises 3 and 5, under any order of events. Only what reaches the destinations is looked at."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from cadnode.errors import CadnodeError
from cadnode.state import outbox, studies
from tests.support.rig import LESIONS, Rig, changed, dose_page, scan

THIN = scan()
SERIES = {
    "thin": THIN,
    "thick": scan(step_mm=4, like=THIN),
    "abdomen": scan((-40, 4), step_mm=4, like=THIN),
    "dose page": dose_page(THIN),
}
STRANGER = scan(step_mm=4, person=1, like=THIN, PatientID="A", PatientName="Other^Person")
IDENTITIES = [("A", "Doe^Jane"), ("B", "Doe^Jane"), ("A", "Roe^Jane")]
ROUTES = {"CT": ["pacs"], "RESEARCH": ["files"], "ARCHIVE": ["pacs", "files"]}
senders, destinations = st.sampled_from(list(ROUTES)), st.sampled_from(["pacs", "files"])
shares = st.sampled_from([(0, 1), (0, 1), (0, 0.5), (0.5, 1), (0.25, 0.8), (0.6, 0.65), (0, 0.95)])


class Node(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.rig = Rig(self.folder)
        # By a destination's first name: its name now, and its folder.
        self.names, self.places = ({each: each for each in ("pacs", "files")} for _ in range(2))
        self.identity, self.last_series = IDENTITIES[0], None
        self.routed, self.stranger_routed = set(), set()
        self.superseded, self.seen, self.found = set(), set(), {}
        self.restart()

    @rule(name=st.sampled_from(list(SERIES)), share=shares, sender=senders, order=st.randoms())
    def images_come(self, name, share, sender, order):
        first, last = (int(each * len(SERIES[name])) for each in share)
        images = SERIES[name][first : max(last, first + 1)]
        order.shuffle(images)
        self.send(images, sender)
        self.last_series = name

    @precondition(lambda self: self.last_series)
    @rule(identity=st.sampled_from(IDENTITIES), share=shares, sender=senders, order=st.randoms())
    def the_identity_is_corrected(self, identity, share, sender, order):
        self.superseded = (self.superseded | {self.identity}) - {identity}
        self.identity = identity
        self.images_come(self.last_series, share, sender, order)

    @precondition(lambda self: self.superseded and self.last_series != "dose page")
    @rule(sender=senders)
    def the_scanner_sends_another_series_under_the_old_identity(self, sender):
        patient_id, name = min(self.superseded)
        self.rig.send(scan(step_mm=5, like=THIN, PatientID=patient_id, PatientName=name), sender)
        self.routed |= set(ROUTES[sender])

    @rule(sender=senders)
    def another_patient_comes_under_the_same_uid_and_id(self, sender):
        self.rig.send(STRANGER, sender)
        self.stranger_routed |= set(ROUTES[sender])

    @rule(
        failing=st.sampled_from([(), (), (), ("probe",), ("probe", "second")]),
        up=st.sampled_from([(), ("pacs",), ("pacs", "files"), ("pacs", "files")]),
        expires=st.booleans(),
    )
    def the_node_works(self, failing, up, expires):
        self.rig.models.failing = set(failing)
        self.rig.work()
        for name in up:
            self.a_destination_is_up(name)
        if expires:
            self.rig.expire()

    @rule(name=destinations)
    def a_destination_is_up(self, name):
        self.rig.deliver(self.names[name])

    @rule(name=destinations)
    def a_destination_is_given_up_and_files_expire(self, name):
        outbox.unreachable(self.rig.engine, self.names[name], "Down.", outbox.BackOff(1, 1, 0))
        self.rig.expire()

    @rule(name=destinations, change=st.sampled_from(["", "renamed", "swapped", "both"]))
    def the_node_restarts(self, name, change):
        self.names[name] += "+" * (change in ("renamed", "both"))
        self.places[name] += "+" * (change in ("swapped", "both"))
        self.restart()

    @rule()
    def an_administrator_reprocesses(self):
        with suppress(CadnodeError):
            studies.reprocess(self.rig.engine, THIN[0].StudyInstanceUID)

    @invariant()
    def nothing_leaves_under_a_superseded_identity(self):
        for place in self.places.values():
            for each in self.rig.received(place):
                if (place, each.SOPInstanceUID) not in self.seen:
                    self.seen.add((place, each.SOPInstanceUID))
                    assert (each.PatientID, each.PatientName) in (
                        self.identity,
                        ("A", "Other^Person"),
                    )

    @invariant()
    def no_finding_is_lost_and_no_patients_are_mixed(self):
        theirs = {image.SOPInstanceUID for image in STRANGER}
        for place in self.places.values():
            standing = self.rig.results(place, standing=True).values()
            for patient in {each.patient for each in self.rig.results(place).values()}:
                own = [each for each in standing if each.patient == patient]
                lesions = {lesion for each in own for lesion in each.lesions}
                if not any("identity was corrected" in each.text for each in standing):
                    assert lesions >= self.found.get((place, patient), set())
                self.found[place, patient] = lesions
            for result in standing:
                marks = {uid for each in result.objects for uid in _evidence(each)}
                if result.patient[1] == "Other^Person":
                    assert marks <= theirs
                else:
                    assert not marks & theirs

    def teardown(self):
        try:
            self.each_destination_ends_with_the_true_result_once()
        finally:
            self.rig.stop()
            shutil.rmtree(self.folder)

    def each_destination_ends_with_the_true_result_once(self):
        def send_all():
            if self.last_series:
                self.send(SERIES[self.last_series][:1], "CT")
            self.send(THIN, "CT")
            if self.stranger_routed:
                self.another_patient_comes_under_the_same_uid_and_id("CT")
            self.the_node_works((), self.names, expires=True)

        send_all()
        self.nothing_leaves_under_a_superseded_identity()
        self.no_finding_is_lost_and_no_patients_are_mixed()
        for name, place in self.places.items():
            expected = [self.identity] * (name in self.routed)
            expected += [("A", "Other^Person")] * (name in self.stranger_routed)
            standing = self.rig.results(place, standing=True).values()
            assert sorted(each.patient for each in standing) == sorted(expected)
            assert all(each.lesions == set(LESIONS) for each in standing)
        assert self.rig.study(THIN)["state"] == "delivered"

        before, self.rig.decoded = [len(self.rig.received(p)) for p in self.places.values()], 0
        self.last_series = None
        send_all()
        assert [len(self.rig.received(p)) for p in self.places.values()] == before
        assert self.rig.decoded == 0

    def send(self, images, sender):
        patient_id, name = self.identity
        self.rig.send(changed(images, PatientID=patient_id, PatientName=name), sender)
        self.routed |= set(ROUTES[sender])

    def restart(self):
        self.rig.start(
            destinations=[self.rig.destination(self.names[n], self.places[n]) for n in self.names],
            senders=[
                {"ae_title": title, "destinations": [self.names[name] for name in names]}
                for title, names in ROUTES.items()
            ],
        )


def _evidence(report):
    for study in report.get("CurrentRequestedProcedureEvidenceSequence", []):
        yield from (e.value for e in study.iterall() if e.keyword == "ReferencedSOPInstanceUID")


TestNode = Node.TestCase
TestNode.settings = settings(max_examples=30, stateful_step_count=16)
