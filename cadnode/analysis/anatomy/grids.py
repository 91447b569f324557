"""Upright grids of the shapes that the networks take."""

import numpy as np

from cadnode.analysis.anatomy.networks import MULTIPLE
from cadnode.domain.volume import Box, Floats, Grid


def widened(grid: Grid, box: Box, multiple: int = MULTIPLE) -> Grid:
    """The box as a grid with sides that a network can halve. It may reach past `grid`."""
    part = grid.part(box)
    extra = -np.array(part.shape) % multiple
    return Grid.of(part.shape + extra, grid.steps_lps, part.to_lps(-(extra // 2)))


def subdivided(grid: Grid) -> Grid:
    """Each voxel as eight."""
    return Grid.of(np.multiply(grid.shape, 2), grid.steps_lps / 2, grid.to_lps([-0.25] * 3))


def heights_mm(grid: Grid) -> Floats:
    return grid.to_lps([(z, 0, 0) for z in range(grid.shape[0])])[:, 2]
