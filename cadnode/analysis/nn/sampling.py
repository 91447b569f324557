"""Trilinear resampling from one grid to another, the same in training and in use."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cadnode.domain.volume import Floats, Grid, Volume

# Bounds the coordinates and the float copy of the source that are in memory at once.
SLAB_VOXELS = 2**20


def resample(volume: Volume, grid: Grid, device: torch.device | None = None) -> Tensor:
    """The volume's values on `grid`, as float32 (z, y, x).

    Past its faces the volume is mirrored.
    """
    depth, rows, columns = grid.shape
    step = max(1, SLAB_VOXELS // (rows * columns))
    everything = slice(None)
    slabs = (grid.part((slice(z, z + step), everything, everything)) for z in range(0, depth, step))
    return torch.cat([_resample_slab(volume, slab, device) for slab in slabs])


def _resample_slab(volume: Volume, grid: Grid, device: torch.device | None) -> Tensor:
    corners = volume.grid.to_index(grid.corners_lps)
    extent = np.array(volume.grid.shape) - 0.5
    mirrored = np.where(corners < -0.5, -1 - corners, np.minimum(corners, 2 * extent - corners))
    # Whole blocks are averaged where the target is much coarser, or fine detail would alias.
    factors = np.floor(grid.spacing_mm.min() / volume.grid.spacing_mm + 1e-3)
    factors = factors.clip(1, volume.grid.shape).astype(int)
    needed = np.concatenate([corners - (factors - 1), corners + (factors - 1), mirrored])
    source = volume.part(volume.grid.box_around(volume.grid.to_lps(needed)))
    values = torch.from_numpy(source.voxels.astype(np.float32)).to(device)[None, None]
    source_grid = source.grid
    if factors.max() > 1:
        factors = np.minimum(factors, source_grid.shape)
        values = functional.avg_pool3d(values, factors.tolist())
        source_grid = source_grid.coarsened(factors)

    to_source = np.linalg.solve(source_grid.affine, grid.affine)[:3]
    if np.abs(to_source[:, :3][~np.eye(3, dtype=bool)]).max() < 1e-9:
        return _axis_by_axis(values[0, 0], to_source, grid.shape)
    # grid_sample wants (x, y, z), scaled so that the source's faces lie at -1 and 1.
    to_source[:, 3] += 0.5
    to_source *= 2 / np.array(source_grid.shape)[:, None]
    to_source[:, 3] -= 1
    matrix = torch.tensor(to_source[::-1].copy(), dtype=torch.float32, device=device)
    z, y, x = (
        torch.arange(n, device=device)[:, None] * matrix[:, i] for i, n in enumerate(grid.shape)
    )
    points = (z + matrix[:, 3])[:, None, None] + (y[:, None] + x)
    # One batch entry a slice, since the CPU kernel spreads only batches over its threads.
    batch = values.expand(len(points), -1, -1, -1, -1)
    sampled = functional.grid_sample(
        batch, points[:, None], padding_mode="reflection", align_corners=False
    )
    return sampled[:, 0, 0]


def _axis_by_axis(values: Tensor, to_source: Floats, shape: tuple[int, ...]) -> Tensor:
    """The same as grid_sample and twice as quick, for grids whose axes are parallel."""
    for axis, size in enumerate(shape):
        length = values.shape[axis]
        from_face = to_source[axis, axis] * np.arange(size) + to_source[axis, 3] + 0.5
        index = (length - np.abs(from_face % (2 * length) - length) - 0.5).clip(0, length - 1)
        low, high, share = (
            torch.from_numpy(each).to(values.device)
            for each in (index.astype(int), np.ceil(index).astype(int), np.float32(index % 1))
        )
        share = share.view([-1 if each == axis else 1 for each in range(3)])
        values = values.index_select(axis, low).lerp_(values.index_select(axis, high), share)
    return values
