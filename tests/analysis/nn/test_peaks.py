"""Peak picking."""

import numpy as np
import pytest

from cadnode.analysis.nn.peaks import distinct, find_peaks
from cadnode.domain.volume import UPRIGHT, Grid, Volume

GRID = Grid.around([0, 0, 0], (5, 21, 21), UPRIGHT)


def test_peaks_come_between_voxels_and_the_strongest_first():
    heights = {(5.3, 5, 0): 1, (-5, -4.7, 1): 2, (5, -5, 0): -3}
    bumps = [h - ((GRID.points_lps() - p) ** 2).sum(axis=-1) for p, h in heights.items()]
    logits = Volume(np.max(bumps, axis=0), GRID)
    expected = np.array([(-5, -4.7, 1), (5.3, 5, 0)])
    assert find_peaks(logits, -2, (1, 1, 1)).centres_lps == pytest.approx(expected, abs=0.1)
    assert len(find_peaks(logits, -2, (0, 1, 1)).logits) == 6


def test_only_a_kept_place_claims_its_neighbours():
    centres, radii = np.array([[0.0], [3], [6], [20]]), np.full(4, 4.0)
    assert distinct(centres, radii) == [0, 2, 3] and distinct(centres, radii, 2) == [0, 2]
