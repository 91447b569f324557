"""A report as finished DICOM files."""

from collections.abc import Collection, Iterator
from datetime import datetime
from io import BytesIO

from pydicom import Dataset

from cadnode.domain.findings import Outcome
from cadnode.domain.jobs import DicomObject, Kind, Reference
from cadnode.pipeline.report import Report
from cadnode.results import wording
from cadnode.results.key_images import key_images
from cadnode.results.presentation import key_objects, presentation_state
from cadnode.results.provenance import stamp
from cadnode.results.segmentation import segmentation
from cadnode.results.structured import measurement_report, text_report

# Added to the first series number. A further analysed series adds 2 to the last two.
KEY_IMAGES, MEASUREMENTS, TEXT, KEY_OBJECTS, SEGMENTATION, PRESENTATION = range(6)
SERIES_A_REVISION = 10
TITLES: dict[Kind, str] = {
    "key_images": "",
    "sr": "SR",
    "seg": "SEG",
    "gsps": "marks",
    "kos": "key objects",
}


def build_objects(
    report: Report,
    kinds: Collection[Kind],
    first_series_number: int,
    revision: int = 0,
    predecessors: Collection[Reference] = (),
) -> list[DicomObject]:
    """In the order to send them in: an object comes after those that it refers to."""
    # One time for all: the pages of a series must agree about it.
    objects, now = [], datetime.now()
    first = first_series_number + SERIES_A_REVISION * revision
    for kind, result in _datasets(report, kinds, first, revised=revision > 0):
        if kind in kinds:
            title = "text" if result.SeriesNumber == first + TEXT else TITLES[kind]
            stamp(
                result, report, wording.series_description(report, title, revised=revision > 0), now
            )
            if kind == "sr" and predecessors:
                result.PredecessorDocumentsSequence = [
                    _predecessor(result, each) for each in predecessors
                ]
            file = BytesIO()
            result.save_as(file, enforce_file_format=True)
            name = f"{result.SeriesNumber}-{kind}-{result.InstanceNumber}.dcm"
            reference = Reference(
                str(result.SeriesInstanceUID), str(result.SOPClassUID), str(result.SOPInstanceUID)
            )
            objects.append(DicomObject(kind, name, reference, file.getvalue()))
    return objects


def _datasets(
    report: Report, kinds: Collection[Kind], first: int, *, revised: bool
) -> Iterator[tuple[Kind, Dataset]]:
    segments: dict[int, tuple[Dataset, int]] = {}
    for i, entries in enumerate(filter(None, map(report.entries_on, report.analyses))):
        seg = segmentation(entries, first + SEGMENTATION + 2 * i)
        segments |= {entry.number: (seg, segment) for segment, entry in enumerate(entries, 1)}
        yield "seg", seg
        if "gsps" in kinds:
            yield (
                "gsps",
                presentation_state(entries, report.body_part, first + PRESENTATION + 2 * i),
            )
    if report.entries:
        yield "sr", measurement_report(report, segments, first + MEASUREMENTS)
        if "kos" in kinds:
            yield "kos", key_objects(report, first + KEY_OBJECTS)
    if any(
        task.outcome is not Outcome.FINDINGS or wording.follow_up(task) for task in report.tasks
    ):
        yield "sr", text_report(report, first + TEXT)
    if "key_images" in kinds:
        title = wording.series_description(report, "", revised=revised)
        yield from (("key_images", page) for page in key_images(report, title, first + KEY_IMAGES))


def _predecessor(result: Dataset, reference: Reference) -> Dataset:
    instance, series, study = Dataset(), Dataset(), Dataset()
    instance.ReferencedSOPClassUID, instance.ReferencedSOPInstanceUID = (
        reference.class_uid,
        reference.instance_uid,
    )
    series.SeriesInstanceUID, series.ReferencedSOPSequence = reference.series_uid, [instance]
    study.StudyInstanceUID, study.ReferencedSeriesSequence = result.StudyInstanceUID, [series]
    return study
