"""A patient's earlier CT series, fetched from the PACS one at a time."""

import re
import shutil
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydicom import Dataset

from cadnode.config import Config, Priors
from cadnode.errors import CadnodeError, RefusedError
from cadnode.imaging.frames import CT_CLASSES, integer
from cadnode.imaging.identity import digest, moment, not_the_same_patient, text
from cadnode.network.incoming import Incoming
from cadnode.network.query import find, retrieve
from cadnode.state.spool import Spool

MAX_STUDIES, MAX_SERIES = 4, 3
# Scouts, bolus tracking and dose pages; a multi-frame series is one instance.
TOO_FEW = range(2, 10)
# These are not worth fetching. What any other series shows is decided from its images.
ELSEWHERE = re.compile("HEAD|BRAIN|SKULL|SINUS|ORBIT|KNEE|ANKLE|FOOT|HAND|WRIST|ELBOW|HIP|PELVIS")
IDENTITY = dict.fromkeys(
    ("IssuerOfPatientID", "PatientBirthDate", "PatientSex", "StudyInstanceUID", "StudyTime"), ""
)


def earlier_series(config: Config, header: Dataset) -> Generator[list[Path]]:
    """Each series' files, which last until the next is asked for.

    The latest study and its longest series come first.
    """
    pacs, own_title, spool = config.priors, config.listener.ae_title, Spool(config.data_dir)
    assert pacs
    try:
        for study_uid in _earlier_studies(pacs, own_title, header)[:MAX_STUDIES]:
            for series_uid in _series(pacs, own_title, study_uid)[:MAX_SERIES]:
                folder = spool.prior_folder(series_uid)
                folder.mkdir(parents=True)
                try:
                    retrieve(
                        pacs,
                        own_title,
                        CT_CLASSES,
                        partial(keep_prior, spool),
                        StudyInstanceUID=study_uid,
                        SeriesInstanceUID=series_uid,
                    )
                    yield sorted(folder.iterdir())
                finally:
                    shutil.rmtree(folder, ignore_errors=True)
    except RefusedError as error:
        raise CadnodeError(f"{pacs.ae_title} did not give the earlier scan. {error}") from error


def keep_prior(spool: Spool, image: Incoming) -> None:
    """An image that nobody is waiting for any more is dropped: it must not become a
    study of its own.
    """
    for folder in spool.prior_folders(text(image.header, "SeriesInstanceUID")):
        with suppress(FileNotFoundError):
            (folder / digest([text(image.header, "SOPInstanceUID")])).write_bytes(
                b"".join(image.parts)
            )


def _earlier_studies(pacs: Priors, own_title: str, header: Dataset) -> list[str]:
    if not (patient_id := text(header, "PatientID")):
        raise CadnodeError("The study has no patient ID.")
    if not (now := moment(header)):
        raise CadnodeError("The study has no date.")
    # C-FIND cannot escape a wildcard. "?" matches the character itself, and the answers are
    # checked.
    keys = {
        "PatientID": patient_id.replace("*", "?"),
        "StudyDate": f"-{now[:8]}",
        "ModalitiesInStudy": "CT",
    }
    earlier = [
        (moment(study), text(study, "StudyInstanceUID"))
        for study in find(pacs, own_title, "STUDY", **IDENTITY, **keys)
        if not not_the_same_patient(header, study) and "" < moment(study) < now
    ]
    return [
        uid
        for _, uid in sorted(earlier, reverse=True)
        if uid not in ("", text(header, "StudyInstanceUID"))
    ]


def _series(pacs: Priors, own_title: str, study_uid: str) -> list[str]:
    wanted = dict.fromkeys(
        ("SeriesInstanceUID", "BodyPartExamined", "NumberOfSeriesRelatedInstances"), ""
    )
    counts = {
        text(series, "SeriesInstanceUID"): integer(series, "NumberOfSeriesRelatedInstances") or 0
        for series in find(
            pacs, own_title, "SERIES", StudyInstanceUID=study_uid, Modality="CT", **wanted
        )
        if not ELSEWHERE.fullmatch(text(series, "BodyPartExamined"))
    }
    return sorted(
        (uid for uid, count in counts.items() if uid and count not in TOO_FEW),
        key=lambda uid: -counts[uid],
    )
