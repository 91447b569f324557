"""What a task looks for, what it found, and how its search ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from cadnode.domain.measure import Measurements
from cadnode.domain.volume import Floats, Grid, Volume

# For concepts that DICOM's context groups lack.
OWN_SCHEME = "99CADNODE"


class Term(NamedTuple):
    """A coded concept, as DICOM carries one."""

    value: str
    scheme: str
    meaning: str


@dataclass(frozen=True)
class Region:
    """A part of the body that may need a series of its own."""

    name: str
    site: Term
    # A defined term of Body Part Examined (PS3.16 Annex L).
    body_part: str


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
    # Upper bounds on the size in mm, each with the band's name.
    size_bands: tuple[tuple[float, str], ...] = ()
    # As lymph nodes do, under RECIST. Anything else is sized by its mean diameter, and followed by
    # its volume.
    grows_by_short_axis: bool = False
    # Soft tissue shows best with a soft kernel and contrast medium, however thin the slices.
    in_soft_tissue: bool = False
    # With none, one series is analysed for the whole task.
    regions: tuple[Region, ...] = ()

    def size_mm(self, measured: Measurements) -> float:
        return measured.short_axis_mm if self.grows_by_short_axis else measured.mean_diameter_mm

    def count(self, number: int) -> str:
        return f"{number or 'no'} {self.noun}{'' if number == 1 else 's'}"

    def size_band(self, measured: Measurements) -> str | None:
        # Rounded as it is printed, so that "6.0 mm" never stands beside "under 6 mm".
        size_mm = round(self.size_mm(measured), 1)
        return next((name for below_mm, name in self.size_bands if size_mm < below_mm), None)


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
    region: Region | None = None
    # The cube whose three middle planes the model was surest of.
    surest_view: Grid | None = None


@dataclass(frozen=True, eq=False)
class Mark:
    centre_lps: Floats
    score: float


class Coverage(NamedTuple):
    whole: bool
    ml: float

    def beats(self, other: "Coverage") -> bool:
        return not other.whole and (self.whole or self.ml > 1.05 * other.ml)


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
    # For a task with regions, in place of `partial`: those that are in view.
    regions: Mapping[Region, Coverage] = field(default_factory=dict)
    # What must be said along with "none found", while a model has not earned the plain words.
    caveat: str | None = None

    def coverage(self, region: Region | None) -> Coverage:
        """How much of the region was searched; for None, of the whole task's organ."""
        if region:
            return self.regions.get(region, Coverage(False, 0))
        organ = self.organ
        ml = float((organ.voxels > 0).sum() * organ.grid.voxel_mm3 / 1000) if organ else 0
        return Coverage(not self.partial, ml)


class Outcome(StrEnum):
    FINDINGS = "findings"
    NONE_FOUND = "none_found"
    NOT_ANALYSED = "not_analysed"
