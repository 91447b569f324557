"""One invented patient, as scanned on different days."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cadnode.domain.volume import UPRIGHT, Grid, Volume
from tests.plugins.probe_tasks import PROBE_HU

GROWS, STAYS, SHRINKS, COMES, GOES, HIGH = (
    (-24, -24, -12),
    (24, -24, -12),
    (-24, 24, -12),
    (24, 24, -12),
    (0, 0, -16),
    (0, 0, 30),
)
BEFORE = [(GROWS, 8), (STAYS, 10), (SHRINKS, 12), (GOES, 9)]
AFTER = [(GROWS, 13), (STAYS, 10), (SHRINKS, 8), (COMES, 6.5)]


def visit(balls, table=(0, 0, 0), degrees=0, person=0, hu=PROBE_HU, slices=60):
    """A person is a fixed random texture; each visit lays them on the table in another way."""
    texture = ndimage.gaussian_filter(np.random.default_rng(person).normal(size=(60, 60, 60)), 1.5)
    grid = Grid.of((slices, 70, 70), UPRIGHT * 1.5, np.add(table, (-52, -52, -44)))
    points = (grid.points_lps() - table) @ Rotation.from_euler(
        "z", degrees, degrees=True
    ).as_matrix()
    voxels = (
        ndimage.map_coordinates(
            texture, np.moveaxis(points / 2 + 30, -1, 0), order=1, mode="nearest"
        )
        * 3000
        - 600
    )
    voxels = np.where(np.linalg.norm(points[..., :2], axis=-1) < 48, voxels.clip(-940, 50), -1000)
    for centre, diameter in balls:
        voxels[np.linalg.norm(points - centre, axis=-1) < diameter / 2] = hu
    return Volume(voxels.astype(np.int16), grid)
