"""Resampling."""

import pytest

from cadnode.analysis.nn.sampling import resample
from cadnode.domain.volume import UPRIGHT, Grid, Volume


@pytest.mark.parametrize("spacing_mm", [0.6, 1, 3])
def test_resampling_keeps_a_ramp_in_place(spacing_mm):
    source = Grid.around([3, 4, 5], (40, 50, 60), UPRIGHT[:, [1, 0, 2]] * (1.2, -0.9, 0.7))
    target = Grid.around([4, 3, 6], (5, 6, 7), UPRIGHT * spacing_mm)
    ramp = Volume(source.points_lps() @ [1, 10, 100], source)
    assert resample(ramp, target).numpy() == pytest.approx(
        target.points_lps() @ [1, 10, 100], abs=0.01
    )
