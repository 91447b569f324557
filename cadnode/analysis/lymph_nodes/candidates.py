"""The first stage: places that look like a node in their own slice."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cadnode.analysis.lymph_nodes.networks import Detector
from cadnode.analysis.nn.device import inference_precision
from cadnode.domain.volume import Floats, Volume

CANDIDATES = 48
MIN_LOGIT = -7.0
PIXELS_A_BATCH = 300_000


@dataclass(frozen=True, eq=False)
class Candidate:
    centre_lps: Floats
    diameter_mm: float
    logit: float


@dataclass(frozen=True, eq=False)
class Heat:
    logits: Volume
    diameters_mm: Volume

    def at(self, point_lps: Floats) -> Candidate:
        """A place that something else has proposed, with the strongest response within 3 mm."""
        box = self.logits.grid.box_around(point_lps + np.array([[-3], [3]]))
        diameter_mm = float(self.diameters_mm.nearest(point_lps))
        return Candidate(point_lps, diameter_mm, float(self.logits.voxels[box].max()))


@torch.inference_mode()
def heat_of(detector: Detector, slices: Volume, device: torch.device) -> Heat:
    _, rows, columns = slices.grid.shape
    padding = (0, -columns % Detector.SIDE_MULTIPLE, 0, -rows % Detector.SIDE_MULTIPLE)
    parts: list[Tensor] = []
    for hu in torch.from_numpy(slices.voxels).split(max(PIXELS_A_BATCH // (rows * columns), 1)):
        with inference_precision(device):
            parts.append(detector(functional.pad(hu.to(device).float(), padding)).cpu())
    grid = slices.grid.coarsened((1, Detector.STRIDE, Detector.STRIDE))
    maps = torch.cat(parts)[..., : grid.shape[1], : grid.shape[2]].numpy()
    return Heat(Volume(maps[:, 0], grid), Volume(np.exp(maps[:, 1].clip(1.6, 4.2)), grid))


def find_candidates(heat: Heat, searched: Volume | None, most: int = CANDIDATES) -> list[Candidate]:
    """Distinct peaks in the searched mask, or anywhere if there is none; the strongest first."""
    grid, logits = heat.logits.grid, heat.logits.voxels
    # A node shows in each of its slices. Blending neighbours moves its peak to the middle one.
    share = 0.25 if grid.spacing_mm[0] < 4 else 0.15
    above, below = (np.pad(logits, ((1, 1), (0, 0), (0, 0)), "edge")[s] for s in np.s_[2:, :-2])
    logits = (1 - 2 * share) * logits + share * (above + below)
    index = np.argwhere(logits > MIN_LOGIT)
    offsets = np.argwhere(np.ones((1, 3, 3))) - (0, 1, 1)
    padded = np.pad(logits, 1, constant_values=-np.inf)
    around = padded[tuple(np.moveaxis(index[:, None] + 1 + offsets, -1, 0))]
    peaks = around[:, 4] >= around.max(axis=1)
    if searched:
        peaks &= searched.at(grid.to_lps(index)) > 0
    index, around = index[peaks], around[peaks]
    weights = np.exp(around - around[:, 4:5])
    centres_lps = grid.to_lps(index + weights @ offsets / weights.sum(axis=1, keepdims=True))
    heights = around[:, 4].copy()
    found: list[Candidate] = []
    while len(found) < most and np.isfinite(heights).any():
        best = heights.argmax()
        diameter_mm = float(heat.diameters_mm.voxels[tuple(index[best])])
        found.append(Candidate(centres_lps[best], diameter_mm, float(heights[best])))
        # Nodes and their mimics run along the body, so a peak claims more of that direction.
        apart_mm = np.linalg.norm((centres_lps - centres_lps[best]) * (1, 1, 0.7), axis=1)
        heights[apart_mm < max(0.55 * diameter_mm, 7)] = -np.inf
    return found
