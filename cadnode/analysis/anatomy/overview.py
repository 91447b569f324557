"""A coarse, upright copy of a scan with the body's mask."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from cadnode.analysis.masks import dilated, eroded, largest
from cadnode.analysis.nn.sampling import resample
from cadnode.domain.volume import AIR_HU, Floats, Grid, Mask, Volume

SPACING_MM = 2.5
# Ground glass and lungs in expiration stay below this; a thin diaphragm stays above it.
AERATED_HU = -400


@dataclass(frozen=True, eq=False)
class Overview:
    grid: Grid
    hu: Floats
    imaged: Mask

    @cached_property
    def body(self) -> Mask:
        # Erosion parts the body from the couch, whose foam has the density of lung.
        return dilated(largest(eroded(self.hu > AERATED_HU, 1)), 1)


def overview_of(
    volume: Volume, device: torch.device | None = None, grid: Grid | None = None
) -> Overview:
    grid = grid or Grid.covering(volume.grid.corners_lps, SPACING_MM)
    imaged = imaged_on(grid, volume.grid)
    hu = np.where(imaged, resample(volume, grid, device).cpu().numpy(), AIR_HU)
    return Overview(grid, hu, imaged)


def imaged_on(grid: Grid, source: Grid) -> Mask:
    """The voxels that lie within the source, which a tilted or oblique stack does not fill."""
    imaged = np.ones(grid.shape, bool)
    z, y, x = np.ogrid[tuple(slice(n) for n in grid.shape)]
    for row, size in zip(np.linalg.solve(source.affine, grid.affine), source.shape, strict=False):
        terms = (
            weight * axis
            for weight, axis in zip(row, (z, y, x), strict=False)
            if abs(weight) > 1e-6
        )
        imaged &= np.abs(sum(terms) + row[3] - (size - 1) / 2) <= size / 2 + 1e-3
    return imaged
