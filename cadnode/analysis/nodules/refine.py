"""The second stage: look at each candidate closely, to judge, type and outline it."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from cadnode.analysis.nn.device import inference_precision
from cadnode.analysis.nn.sampling import resample
from cadnode.analysis.nodules.bronmans import Bronmans, segment
from cadnode.analysis.nodules.candidates import Candidate
from cadnode.analysis.nodules.networks import Opinion, Refiner
from cadnode.domain.volume import UPRIGHT, Floats, Grid, Volume, sphere_diameter_mm

FINEST_SPACING_MM = 0.65
# A larger nodule is zoomed out until it is this many voxels across.
VOXELS_ACROSS = 16
# Mirror images, ordered so that the first two and the first four are balanced sets too.
FLIPS = ((), (1, 2, 3), (1, 2), (3,), (1, 3), (2,), (2, 3), (1,))
BATCH = 16
MAX_OUTLINE_PASSES = 4
# Without it, volumes on the held-out training patients come out about a tenth too small.
OUTLINE_OFFSET = 0.4


@dataclass(frozen=True, eq=False)
class Closeup:
    """What the refiner makes of one lesion."""

    # On the grid of the analysed volume, cut to the lesion.
    mask: Volume
    texture_probabilities: Floats
    calcified_probability: float


def closeup_spacing_mm(diameter_mm: float) -> float:
    return max(FINEST_SPACING_MM, diameter_mm / VOXELS_ACROSS)


def closeup_grid(centre_lps: Floats, diameter_mm: float) -> Grid:
    return Grid.around(centre_lps, [Refiner.SIDE] * 3, UPRIGHT * closeup_spacing_mm(diameter_mm))


def judge(
    refiner: Refiner, volume: Volume, candidates: list[Candidate], views: int, device: torch.device
) -> Floats:
    """Each candidate's logit, averaged over that many mirror images."""
    logits: list[float] = []
    for start in range(0, len(candidates), BATCH // views):
        grids = [
            closeup_grid(c.centre_lps, c.diameter_mm)
            for c in candidates[start : start + BATCH // views]
        ]
        hu = torch.stack([resample(volume, grid, device) for grid in grids])
        logits += _look(refiner, hu, views, outline=False).nodule.tolist()
    return np.array(logits)


def outline(
    refiner: Refiner,
    volume: Volume,
    centre_lps: Floats,
    diameter_mm: float,
    device: torch.device,
    bronmans: Bronmans | None = None,
) -> Closeup:
    """Re-centres and re-zooms until the lesion sits still, so that the first guess
    matters little.
    """

    def look(views: int) -> tuple[Opinion, Volume]:
        grid = closeup_grid(centre_lps, diameter_mm)
        opinion = _look(refiner, resample(volume, grid, device)[None], views, outline=True)
        return opinion, _central_part(
            Volume((opinion.outline[0] + OUTLINE_OFFSET).sigmoid().cpu().numpy(), grid), volume.grid
        )

    for _ in range(MAX_OUTLINE_PASSES):
        _, share = look(views=1)
        points_lps = share.grid.to_lps(np.argwhere(share.voxels > 0.5))
        if not len(points_lps):
            break
        spacing_mm, moved_mm = (
            share.grid.spacing_mm[0],
            np.linalg.norm(points_lps.mean(axis=0) - centre_lps),
        )
        centre_lps = points_lps.mean(axis=0)
        reach_mm = float(np.abs(points_lps - centre_lps).max())
        diameter_mm = max(
            sphere_diameter_mm(len(points_lps) * share.grid.voxel_mm3), 1.25 * reach_mm
        )
        if (
            moved_mm < 2 * spacing_mm
            and abs(np.log(closeup_spacing_mm(diameter_mm) / spacing_mm)) < 0.15
        ):
            break
    opinion, share = look(views=4)
    if bronmans:
        share = _central_part(
            segment(bronmans, volume, centre_lps, diameter_mm, device), volume.grid
        )
    return Closeup(
        _on_source_grid(share, volume.grid),
        opinion.texture[0].softmax(dim=0).cpu().numpy(),
        float(opinion.calcified[0].sigmoid()),
    )


@torch.inference_mode()
def _look(refiner: Refiner, hu: Tensor, views: int, *, outline: bool) -> Opinion:
    flips = FLIPS[:views]
    batch = torch.cat([hu.flip(axes) for axes in flips])
    with inference_precision(hu.device):
        opinion: Opinion = refiner(batch, len(batch) if outline else 0)
    outlines = [
        each.flip(axes) for each, axes in zip(opinion.outline.chunk(views), flips, strict=False)
    ]
    nodule, texture, calcified = (
        logits.unflatten(0, (views, -1)).mean(dim=0)
        for logits in (opinion.nodule, opinion.texture, opinion.calcified)
    )
    return Opinion(nodule, texture, calcified, torch.stack(outlines).mean(dim=0))


def _central_part(share: Volume, source: Grid) -> Volume:
    """Keeps the connected part nearest the centre, and of that only what was really imaged."""
    values = share.voxels * source.holds(share.grid.points_lps())
    labels, count = ndimage.label(values > min(0.5, 0.8 * values.max()))
    if count > 1:
        index = np.argwhere(labels)
        nearest = index[np.linalg.norm(index - np.subtract(labels.shape, 1) / 2, axis=1).argmin()]
        labels = labels == labels[tuple(nearest)]
    return Volume(values * ndimage.binary_dilation(labels, iterations=2), share.grid)


def _on_source_grid(share: Volume, source: Grid) -> Volume:
    """The likeliest source voxels, as many as make up the outline's volume.

    A plain threshold would let the volume jump with where thick slices happen to cut the lesion.
    """
    grid = source.part(source.box_around(share.grid.corners_lps))
    padded = Volume(np.pad(share.voxels, 1), share.grid.padded(1))
    # Three samples through each slice, which may be thicker than the lesion's edge is sharp.
    steps = (
        Grid.of(grid.shape, grid.steps_lps, grid.to_lps([z, 0, 0])) for z in (-1 / 3, 0, 1 / 3)
    )
    likelihood = np.mean([resample(padded, step).numpy() for step in steps], axis=0)
    volume_mm3 = np.count_nonzero(share.voxels > 0.5) * share.grid.voxel_mm3
    count = int(np.clip(round(volume_mm3 / grid.voxel_mm3), 1, likelihood.size))
    mask = np.zeros(grid.shape, bool)
    mask.flat[np.argpartition(-likelihood.ravel(), count - 1)[:count]] = True
    (box,) = ndimage.find_objects(mask.view(np.uint8))
    return Volume(mask, grid).part(box)
