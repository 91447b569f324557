"""Detection scored by the LUNA16 rules."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cadnode.domain.findings import Mark
from cadnode.domain.volume import Floats
from cadnode.training.dataset import Sphere

MAX_MARKS = 100
CPM_RATES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)
MISSED = -np.inf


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


def threshold_at(rate: float, false_scores: Floats, scans: float) -> float:
    """Marks scoring strictly above this give at most `rate` false marks a scan."""
    allowed = int(rate * scans)
    return float(np.sort(false_scores)[::-1][allowed]) if allowed < len(false_scores) else MISSED


def sensitivities(
    hits: Floats, false_scores: Floats, scans: float, rates: Sequence[float] = CPM_RATES
) -> Floats:
    return np.array([np.mean(hits > threshold_at(rate, false_scores, scans)) for rate in rates])
