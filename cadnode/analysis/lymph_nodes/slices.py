"""The copy of a scan that the lymph node networks see: axial slices of square pixels."""

import numpy as np
import torch

from cadnode.analysis.lymph_nodes.networks import Detector
from cadnode.analysis.lymph_nodes.settings import Settings
from cadnode.analysis.masks import bounding_box
from cadnode.analysis.nn.sampling import resample
from cadnode.domain.volume import UPRIGHT, Grid, Volume

CONTEXT_MM = 24


def axial_slices(
    volume: Volume,
    settings: Settings,
    searched: Volume | None = None,
    device: torch.device | None = None,
) -> Volume:
    """All of the volume, or what surrounds the searched mask.

    An axial scan's slices are kept, or averaged, but not interpolated.
    """
    source = volume.grid
    step_mm = float(1 / np.abs(source.inverse[:, 2]).max())
    averaged = min(max(round(settings.slice_mm / step_mm), 1), min(source.shape))
    low, high = source.corners_lps.min(axis=0), source.corners_lps.max(axis=0)
    if searched:
        corners_lps = searched.grid.part(bounding_box(searched.voxels > 0, 0)).corners_lps
        # In whole blocks, so that how a place is seen does not depend on what else is searched.
        block_mm = np.array([*2 * [Detector.SIDE_MULTIPLE * settings.pixel_mm], averaged * step_mm])
        low += (corners_lps.min(axis=0) - CONTEXT_MM - low).clip(min=0) // block_mm * block_mm
        high = np.minimum(high, corners_lps.max(axis=0) + CONTEXT_MM)
    first_z = source.affine[2, 3]
    low[2] = first_z + (np.floor((low[2] - first_z) / step_mm + 0.501) - 0.5) * step_mm
    steps_mm = np.array([step_mm, settings.pixel_mm, settings.pixel_mm])
    shape = np.ceil((high - low)[::-1] / steps_mm - 1e-3).clip(min=1).astype(int)
    shape[0] += -shape[0] % averaged
    grid = Grid.of(shape, UPRIGHT * steps_mm, low + steps_mm[::-1] / 2)
    hu = resample(volume, grid, device).unflatten(0, (-1, averaged)).mean(dim=1)
    return Volume(hu.round().short().cpu().numpy(), grid.coarsened((averaged, 1, 1)))
