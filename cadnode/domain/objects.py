"""Finished result files, as they pass from the worker through the outbox to a destination."""

from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal["sr", "seg", "key_images", "gsps", "kos"]
DEFAULT_KINDS: tuple[Kind, ...] = ("sr", "seg", "key_images")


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

    fingerprint: str
    # Stands for the analysed images alone; None if there were none.
    images_digest: str | None
    revision: int
    summary: dict[str, Any]
    reports: tuple[Reference, ...]
