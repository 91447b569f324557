"""What a task looks for, what it found, and how its search ended."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from cadnode.domain.measure import Measurements
from cadnode.domain.volume import Floats, Volume

# For concepts that DICOM's context groups lack.
OWN_SCHEME = "99CADNODE"


class Term(NamedTuple):
    """A coded concept, as DICOM carries one."""

    value: str
    scheme: str
    meaning: str


@dataclass(frozen=True)
class Subject:
    """All that reports need to know about a task, so that a new task needs no new report code."""

    task: str
    title: str
    noun: str
    finding: Term
    site: Term
    # Level and width.
    window_hu: tuple[float, float]
    # Upper bounds on the mean diameter in mm, each with the band's name.
    size_bands: tuple[tuple[float, str], ...] = ()
    # As lymph nodes do, under RECIST. Anything else is followed by its volume.
    grows_by_short_axis: bool = False

    def count(self, number: int) -> str:
        return f"{number or 'no'} {self.noun}{'' if number == 1 else 's'}"

    def size_band(self, diameter_mm: float) -> str | None:
        # Rounded as it is printed, so that "6.0 mm" never stands beside "under 6 mm".
        return next(
            (name for below_mm, name in self.size_bands if round(diameter_mm, 1) < below_mm), None
        )


@dataclass(frozen=True)
class Trait:
    """Something that a finding is, beyond its size: a key for programs, and a coded answer."""

    key: str
    value: str | bool
    question: Term
    answer: Term


@dataclass(frozen=True, eq=False)
class Finding:
    score: float
    # On the analysed volume's grid, cut to the lesion. No two findings of a task overlap.
    mask: Volume
    measurements: Measurements
    side: str | None = None
    traits: tuple[Trait, ...] = ()


@dataclass(frozen=True, eq=False)
class Mark:
    centre_lps: Floats
    score: float


@dataclass(frozen=True, eq=False)
class Search:
    """One task's look at one volume."""

    model_version: str
    # The most important first.
    findings: tuple[Finding, ...]
    candidates: tuple[Mark, ...] = ()
    limitations: tuple[str, ...] = ()
    # The organ that was searched, if there was a mask, and whether some of it was out of view.
    organ: Volume | None = None
    partial: str | None = None

    @property
    def organ_ml(self) -> float:
        return (
            float((self.organ.voxels > 0).sum() * self.organ.grid.voxel_mm3 / 1000)
            if self.organ
            else 0
        )


class Outcome(StrEnum):
    FINDINGS = "findings"
    NONE_FOUND = "none_found"
    NOT_ANALYSED = "not_analysed"
