"""The first stage: run the detector over a search region and pick its peaks."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from cadnode.analysis.anatomy.lungs import Lungs
from cadnode.analysis.nn.device import inference_precision
from cadnode.analysis.nn.sampling import resample
from cadnode.analysis.nodules.networks import Detector
from cadnode.domain.volume import UPRIGHT, Floats, Grid, Volume

NODULE_SPACING_MM = 1.0
# At a third of the resolution, a mass of 30 to 90 mm looks like a nodule.
MASS_SPACING_MM = 3.0
MIN_MASS_MM = 22.0
# How far beyond the lung mask a nodule's surface may begin: pleural nodules lie outside the mask.
REACH_MM = 4.0
TILE_SIDE = 352
TILE_VOXELS = 12_000_000
HALO = 12
MIN_LOGIT = -4.0
# Far more peaks than any lung has nodules; it bounds the work on noise.
VOXELS_A_PEAK = 1500


@dataclass(frozen=True, eq=False)
class Candidate:
    centre_lps: Floats
    diameter_mm: float
    logit: float
    spacing_mm: float


def find_candidates(
    detector: Detector,
    volume: Volume,
    lungs: Lungs | None,
    device: torch.device,
    tile_voxels: int = TILE_VOXELS,
) -> list[Candidate]:
    """Distinct peaks in or at the lungs, or anywhere if there is no mask; the strongest first."""
    regions = lungs.corners_lps() if lungs else [volume.grid.corners_lps]
    found: list[Candidate] = []
    for spacing_mm in (NODULE_SPACING_MM, MASS_SPACING_MM):
        if spacing_mm == MASS_SPACING_MM:
            regions = [np.concatenate(regions)]
        peaks = [
            peak
            for corners_lps in regions
            for tile, core in _tiles(
                corners_lps, spacing_mm, 2 * REACH_MM * spacing_mm if lungs else 0, tile_voxels
            )
            for peak in _peaks(_maps(detector, volume, tile, device), tile)
            if core.holds(peak.centre_lps)
            and volume.grid.holds(peak.centre_lps)
            and (spacing_mm == NODULE_SPACING_MM or peak.diameter_mm >= MIN_MASS_MM)
            and (not lungs or lungs.distance_mm(peak.centre_lps) <= REACH_MM + peak.diameter_mm / 2)
        ]
        found += _distinct(peaks)
    return sorted(found, key=lambda candidate: -candidate.logit)


def _tiles(
    corners_lps: Floats, spacing_mm: float, margin_mm: float, tile_voxels: int
) -> Iterator[tuple[Grid, Grid]]:
    """Grids of bounded size that cover the region, each with the part whose peaks count."""
    region = Grid.covering(
        np.concatenate([corners_lps - margin_mm, corners_lps + margin_mm]), spacing_mm
    )
    shape = np.array(region.shape)
    counts = np.ceil(shape / TILE_SIDE)
    counts[0] = max(counts[0], np.ceil(np.prod(shape / counts) * counts[0] / tile_voxels))
    core_shape = np.ceil(shape / counts)
    tile_shape = core_shape + 2 * HALO * (counts > 1)
    tile_shape = np.ceil(tile_shape / Detector.SIDE_MULTIPLE) * Detector.SIDE_MULTIPLE
    for place in product(*(range(int(n)) for n in counts)):
        centre_lps = region.to_lps((np.array(place) + 0.5) * core_shape - 0.5)
        steps_lps = UPRIGHT * spacing_mm
        # Cores overlap by a voxel, so that a peak on a seam is not refused by both sides.
        yield (
            Grid.around(centre_lps, tile_shape, steps_lps),
            Grid.around(centre_lps, core_shape + 4, steps_lps),
        )


@torch.inference_mode()
def _maps(detector: Detector, volume: Volume, tile: Grid, device: torch.device) -> Tensor:
    hu = resample(volume, tile, device)
    with inference_precision(device):
        maps: Tensor = detector(hu[None])
    return maps[0].cpu()


def _peaks(maps: Tensor, tile: Grid) -> Iterator[Candidate]:
    logits, log_diameters = maps.numpy()
    padded = np.pad(logits, 1, constant_values=-np.inf)
    offsets = np.array(list(product((-1, 0, 1), repeat=3)))
    index = np.argwhere(logits > MIN_LOGIT)
    around = padded[tuple(np.moveaxis(index[:, None] + 1 + offsets, -1, 0))]
    heights = logits[tuple(index.T)]
    peaks = np.flatnonzero(heights >= around.max(axis=1))
    grid, spacing_mm = tile.coarsened(Detector.STRIDE), float(tile.spacing_mm[0])
    for peak in peaks[np.argsort(-heights[peaks])][: 10 + logits.size // VOXELS_A_PEAK]:
        weights = np.exp((around[peak] - heights[peak]) / 2)
        centre_lps = grid.to_lps(index[peak] + weights @ offsets / weights.sum())
        diameter = np.exp(log_diameters[tuple(index[peak])].clip(1, 3.7))
        yield Candidate(centre_lps, float(diameter * spacing_mm), float(heights[peak]), spacing_mm)


def _distinct(peaks: list[Candidate]) -> list[Candidate]:
    """Drops each peak that lies within a stronger one."""
    peaks = sorted(peaks, key=lambda peak: -peak.logit)
    centres = np.array([peak.centre_lps for peak in peaks])
    free = np.ones(len(peaks), bool)
    for i, peak in enumerate(peaks):
        if free[i]:
            radius_mm = max(peak.diameter_mm / 2, 3.5 * peak.spacing_mm)
            free[i + 1 :] &= np.linalg.norm(centres[i + 1 :] - peak.centre_lps, axis=1) > radius_mm
    return [peak for peak, kept in zip(peaks, free, strict=True) if kept]
