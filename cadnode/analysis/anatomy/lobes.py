"""Each lung's outline and lobes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cadnode.analysis.anatomy.labels import Part
from cadnode.analysis.anatomy.lungs import LEFT, RIGHT
from cadnode.analysis.anatomy.networks import PLACE_STRIDE, LobeNet
from cadnode.analysis.anatomy.running import subdivided, widened
from cadnode.analysis.anatomy.survey import Survey
from cadnode.analysis.masks import bounding_box, dilated, main_parts
from cadnode.analysis.nn.device import inference_precision
from cadnode.analysis.nn.sampling import resample
from cadnode.domain.location import Lobe
from cadnode.domain.volume import Floats, Grid, Mask, Volume

LOBES_OF = {LEFT: (Lobe.LUL, Lobe.LLL), RIGHT: (Lobe.RUL, Lobe.RML, Lobe.RLL)}
PARTS_OF = {LEFT: [Part.UPPER, Part.LOWER], RIGHT: [Part.UPPER, Part.MIDDLE, Part.LOWER]}
# In the survey's voxels.
MARGIN = 2


@dataclass(frozen=True, eq=False)
class LungParts:
    """The network's view of one lung."""

    grid: Grid
    lung: Mask
    # The likeliest `Lobe` and its probability, also outside the lung.
    lobes: np.ndarray
    chance: Floats
    fissure: Floats

    def fissure_share(self, lobe: Lobe) -> float | None:
        """How much of a lobe's border with the others is a fissure that the network sees."""
        own = self.lobes == lobe
        border = dilated(own & self.lung, 1) & ~own & self.lung
        seen = dilated(self.fissure > 0.5, 1)
        return float(seen[border].mean()) if border.sum() > 100 else None


def find_parts(
    network: LobeNet, volume: Volume, survey: Survey, side: int, lattice: Grid, device: torch.device
) -> LungParts:
    """The result's voxels are voxels of `lattice`."""
    organs = survey.organs
    corners_lps = organs.grid.part(bounding_box(organs.voxels == side, MARGIN)).corners_lps
    grid = widened(lattice, lattice.box_around(corners_lps))
    hu = resample(volume, subdivided(grid), device)
    points_lps = grid.coarsened(PLACE_STRIDE).points_lps()
    place = torch.from_numpy(survey.frames[side].place(points_lps)).to(device)
    mirror = [2] if side == LEFT else []
    with inference_precision(device):
        logits = network(hu.flip(mirror)[None], place.flip(mirror)[None])[0]
    logits = logits.flip(mirror).float().permute(3, 0, 1, 2).contiguous()
    lung = logits[Part.OUTSIDE] < logits[PARTS_OF[side]].logsumexp(0)
    own, other = (_nearness(organs, each, grid) for each in (side, LEFT + RIGHT - side))
    lung = lung.cpu() & (own > 0.01) & (own >= other)
    chance, index = _smoothed(logits[PARTS_OF[side]].softmax(0)).max(0)
    return LungParts(
        grid,
        main_parts(lung.numpy(), 0.05),
        np.array(LOBES_OF[side], np.uint8)[index.cpu()],
        chance.cpu().numpy(),
        logits[-1].sigmoid().cpu().numpy(),
    )


def _nearness(organs: Volume, side: int, grid: Grid) -> Tensor:
    """The survey's lung, blurred over about a centimetre."""
    mask = torch.from_numpy(organs.voxels == side).float()[None]
    return resample(Volume(_smoothed(_smoothed(mask))[0].numpy(), organs.grid), grid)


def _smoothed(maps: Tensor) -> Tensor:
    """The mean of three voxels along each axis, for maps shaped (channels, z, y, x)."""
    maps = functional.pad(maps[None], (1,) * 6, "replicate")[0]
    for axis in (1, 2, 3):
        size = maps.shape[axis] - 2
        maps = maps.narrow(axis, 0, size) + maps.narrow(axis, 1, size) + maps.narrow(axis, 2, size)
    return maps / 27
