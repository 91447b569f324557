"""A scan with its voxels merged into blocks, in one quick pass."""

from functools import reduce
from itertools import product

import numpy as np
import torch

from cadnode.domain.volume import Volume

SLAB_SLICES = 8


def pooled(volume: Volume, spacing_mm: float) -> Volume:
    """The mean of the largest blocks that are no wider than the spacing."""
    factors = np.floor(spacing_mm / volume.grid.spacing_mm + 1e-3).clip(1, volume.grid.shape)
    z, y, x = (int(factor) for factor in factors)
    grid = volume.grid.coarsened([z, y, x])
    depth, rows, columns = grid.shape
    means = torch.empty(grid.shape)
    for start in range(0, depth, SLAB_SLICES):
        stop = min(start + SLAB_SLICES, depth)
        slab = volume.voxels[start * z : stop * z, : rows * y, : columns * x]
        values = torch.from_numpy(slab.astype(np.float32))
        lines = reduce(torch.add, (values[i::z, j::y] for i, j in product(range(z), range(y))))
        means[start:stop] = reduce(torch.add, (lines[..., k::x] for k in range(x))) / (z * y * x)
    return Volume(means.numpy(), grid)
