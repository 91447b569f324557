"""Connected parts."""

import numpy as np

from cadnode.analysis.masks import part_nearest
from cadnode.domain.volume import UPRIGHT, Grid, Volume


def test_the_nearest_part_is_nearest_in_millimetres():
    voxels = np.zeros((3, 1, 8), bool)
    voxels[2, 0, 0] = voxels[0, 0, 6:] = True
    grid = Grid.of(voxels.shape, UPRIGHT * (5, 1, 1), np.zeros(3))
    assert np.argwhere(part_nearest(Volume(voxels, grid), np.zeros(3)))[:, 2].tolist() == [6, 7]
    assert not part_nearest(Volume(voxels & False, grid), np.zeros(3)).any()
