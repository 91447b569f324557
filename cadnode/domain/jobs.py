"""Jobs, results and their files, as they pass between the database, workers and destinations."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

Kind = Literal["sr", "seg", "key_images", "gsps", "kos"]
DEFAULT_KINDS: tuple[Kind, ...] = ("sr", "seg", "key_images")


class State(StrEnum):
    RECEIVING = "receiving"
    WAITING = "waiting"
    ANALYSING = "analysing"
    DELIVERING = "delivering"
    DELIVERED = "delivered"
    FAILED = "failed"


ENDED = (State.DELIVERED, State.FAILED)


@dataclass(frozen=True)
class Reference:
    series_uid: str
    class_uid: str
    instance_uid: str


@dataclass(frozen=True)
class DicomObject:
    kind: Kind
    file_name: str
    reference: Reference
    content: bytes


@dataclass(frozen=True)
class Result:
    """What is known of a result once its files have expired."""

    study_key: str
    fingerprint: str
    # Stands for the analysed images alone; None if there were none.
    images_digest: str | None
    revision: int
    summary: dict[str, Any]
    reports: tuple[Reference, ...]
    # Its images are no longer in the spool.
    expired: bool = False


@dataclass(frozen=True)
class Job:
    """A settled study, as it is handed to a worker."""

    key: str
    study_uid: str
    sender: str
    settled_at: float
    failures: int
    forced: bool
    # Of every patient under this study UID, the oldest first.
    earlier: tuple[Result, ...]
