"""Marks sorted into hits and false ones, by the LUNA16 rules."""

from collections.abc import Sequence
from dataclasses import dataclass

from cadnode.domain.findings import Mark
from cadnode.training.common.froc import MISSED
from cadnode.training.nodules.dataset import Sphere

MAX_MARKS = 100


@dataclass(frozen=True)
class Tally:
    """One scan's marks, sorted out."""

    # For each reference nodule: its best mark's score, or MISSED.
    hits: tuple[float, ...]
    false: tuple[Mark, ...]
    on_excluded: int
    doubled: int


def tally(marks: Sequence[Mark], reference: Sequence[Sphere], excluded: Sequence[Sphere]) -> Tally:
    if len(marks) > MAX_MARKS:
        cut = sorted((mark.score for mark in marks), reverse=True)[MAX_MARKS]
        marks = [mark for mark in marks if mark.score > cut]
    on_each = [[mark for mark in marks if nodule.holds(mark.centre_lps)] for nodule in reference]
    rest = [mark for mark in marks if not any(mark in on_one for on_one in on_each)]
    false = [mark for mark in rest if not any(sphere.holds(mark.centre_lps) for sphere in excluded)]
    return Tally(
        hits=tuple(max((mark.score for mark in on_one), default=MISSED) for on_one in on_each),
        false=tuple(false),
        on_excluded=len(rest) - len(false),
        doubled=sum(max(len(on_one) - 1, 0) for on_one in on_each),
    )
