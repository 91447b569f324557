"""A rejection note (IHE IOCM), which asks an archive to hide a superseded result."""

from collections.abc import Sequence

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes

from cadnode.domain.artefacts import Reference
from cadnode.pipeline.report import Report
from cadnode.results import wording
from cadnode.results.provenance import new_instance, stand_in


def rejection_note(
    report: Report, references: Sequence[Reference], unsafe: bool, series_number: int
) -> Dataset:
    """It carries the report's identity: nothing leaves under a superseded one."""
    assert report.header
    rejected = []
    for reference in references:
        plain = stand_in(report.header)
        plain.SeriesInstanceUID = reference.series_uid
        plain.SOPClassUID, plain.SOPInstanceUID = reference.class_uid, reference.instance_uid
        rejected.append(plain)
    title = (
        codes.DCM.RejectedForPatientSafetyReasons if unsafe else codes.DCM.RejectedForQualityReasons
    )
    content = hd.ko.KeyObjectSelection(title, rejected, description=wording.edition(report))
    return hd.ko.KeyObjectSelectionDocument(rejected, content, **new_instance(series_number))
