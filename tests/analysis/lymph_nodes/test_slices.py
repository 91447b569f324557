"""The slices that the networks are given."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cadnode.analysis.lymph_nodes.settings import Settings
from cadnode.analysis.lymph_nodes.slices import axial_slices
from cadnode.domain.volume import UPRIGHT, Grid, Volume


@pytest.mark.parametrize(
    "steps",
    [
        UPRIGHT * (0.7, 0.8, 0.8),
        UPRIGHT * (-5, 0.7, -0.9),
        UPRIGHT[:, [2, 0, 1]] * (1.5, -1, 1),
        UPRIGHT * (2, 1, 1) + np.outer([0, 0.6, 0], [1, 0, 0]),
        Rotation.from_euler("xz", [15, 20], degrees=True).as_matrix() @ UPRIGHT,
    ],
    ids=["thin", "thick and mirrored", "sagittal", "gantry tilt", "oblique"],
)
def test_axial_slices_keep_everything_in_place(steps):
    grid, slope = Grid.around([3, 4, 5], (40, 44, 48), steps), [10, -7, 13]
    slices = axial_slices(Volume(grid.points_lps() @ slope, grid), Settings())
    assert np.allclose(slices.grid.steps_lps, UPRIGHT * [slices.grid.spacing_mm[0], 1, 1])
    points_lps = slices.grid.points_lps()
    inner = np.linalg.norm(points_lps - [3, 4, 5], axis=-1) < 9
    assert slices.voxels[inner] == pytest.approx(points_lps[inner] @ slope, abs=0.6)


def test_thick_slices_are_not_interpolated():
    grid = Grid.around([0, 0, 1.3], (9, 30, 30), UPRIGHT * (5, 1, 1))
    striped = np.broadcast_to(np.arange(9)[:, None, None] % 2 * 100, grid.shape).astype(np.int16)
    searched = Volume(np.ones((1, 1, 1), bool), Grid.around([0, 0, 14], (1, 1, 1), UPRIGHT * 3))
    assert set(np.unique(axial_slices(Volume(striped, grid), Settings(), searched).voxels)) == {
        0,
        100,
    }


def test_a_place_has_the_same_pixels_whatever_else_is_searched():
    grid = Grid.around([0, 0, 0], (80, 150, 150), UPRIGHT * (1.1, 0.8, 0.8))
    scan = Volume(np.random.default_rng(0).integers(-100, 100, grid.shape), grid)
    searched = Volume(np.ones((1, 1, 1), bool), Grid.around([11.3, 7.7, 6], (1, 1, 1), UPRIGHT * 4))
    whole, part = (axial_slices(scan, Settings(), each) for each in (None, searched))
    assert part.voxels.size < whole.voxels.size
    assert np.abs(part.voxels - whole.on(part.grid)).max() <= 1
