"""The files that a result is sent as."""

from dataclasses import dataclass
from typing import Literal

# What a destination can ask for.
Kind = Literal["sr", "seg", "key_images", "gsps", "kos"]
DEFAULT_KINDS: tuple[Kind, ...] = ("sr", "seg", "key_images")
REJECTION_NOTE = "rejection"
DICOM = "application/dicom"


@dataclass(frozen=True)
class Reference:
    series_uid: str
    class_uid: str
    instance_uid: str


@dataclass(frozen=True)
class Label:
    """All that is remembered of an artefact once it has gone."""

    kind: str
    file_name: str
    # For DICOM only.
    reference: Reference | None = None


@dataclass(frozen=True)
class Artefact:
    label: Label
    media_type: str
    content: bytes
