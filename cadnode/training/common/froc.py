"""Sensitivity at a given number of false marks a scan."""

from collections.abc import Sequence

import numpy as np

from cadnode.domain.volume import Floats

CPM_RATES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)
MISSED = -np.inf


def threshold_at(rate: float, false_scores: Floats, scans: float) -> float:
    """Marks scoring strictly above this give at most `rate` false marks a scan."""
    allowed = int(rate * scans)
    return float(np.sort(false_scores)[::-1][allowed]) if allowed < len(false_scores) else MISSED


def sensitivities(
    hits: Floats, false_scores: Floats, scans: float, rates: Sequence[float] = CPM_RATES
) -> Floats:
    return np.array([np.mean(hits > threshold_at(rate, false_scores, scans)) for rate in rates])
