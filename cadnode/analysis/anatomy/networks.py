"""The three U-Nets of the anatomy stage, and how each sees Hounsfield units."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from cadnode.analysis.anatomy.labels import CENTRAL, Organ, Part
from cadnode.analysis.nn.layers import Conv, Residual, Up

# Three halvings: each side of an output is a multiple of this.
MULTIPLE = 8
# The lobe network is told where it is in the lung at this fraction of its output's resolution.
PLACE_STRIDE = 4


class UNet(nn.Module):
    """Gives logits shaped (batch, z, y, x, outputs)."""

    def __init__(self, stem: Conv, widths: tuple[int, ...], last: Conv, outputs: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(stem, Conv(widths[0], widths[0]))
        self.halve = nn.ModuleList(Conv(fine, coarse, 2) for fine, coarse in pairwise(widths))
        self.encode = nn.ModuleList(Residual(width) for width in widths[1:])
        self.double_ = nn.ModuleList(Up(coarse, fine) for fine, coarse in pairwise(widths))
        self.decode = nn.ModuleList([last, *(Conv(width, width) for width in widths[1:-1])])
        self.head = nn.Linear(widths[0], outputs)

    def logits(self, channels: list[Tensor], context: Tensor | None = None) -> Tensor:
        """`context` is added to the features that have its size."""
        skips = [self.stem(torch.stack(channels, -1).permute(0, 4, 1, 2, 3))]
        for halve, encode in zip(self.halve, self.encode, strict=True):
            features = halve(skips[-1])
            if context is not None and context.shape == features.shape:
                features = features + context
            skips.append(encode(features))
        features = skips.pop()
        for double, decode in zip(self.double_[::-1], self.decode[::-1], strict=True):
            features = decode(double(features, skips.pop()))
        logits: Tensor = self.head(features.permute(0, 2, 3, 4, 1))
        return logits


class TissueNet(UNet):
    """Sees a soft-tissue window and a wide one."""

    def __init__(self, outputs: int) -> None:
        super().__init__(Conv(2, 16), (16, 32, 64, 80), Conv(16, 16), outputs)

    def forward(self, hu: Tensor) -> Tensor:
        return self.logits([((hu - 40) / 100).clamp(-2, 2), (hu / 500).clamp(-2, 2)])


class SurveyNet(TissueNet):
    """A logit for each `Organ`, then the height: 0 at the lungs' base and 1 at their apex."""

    SPACING_MM = 4.0

    def __init__(self) -> None:
        super().__init__(len(Organ) + 1)


class MediastinumNet(TissueNet):
    """A logit for the background and each central `Structure`, from the neck to the abdomen."""

    SPACING_MM = 2.0

    def __init__(self) -> None:
        super().__init__(1 + len(CENTRAL))


class LobeNet(UNet):
    """A logit for each `Part` of one lung, then one for a fissure. A left lung is mirrored.

    Fissures vanish in coarser voxels, so the input has twice the output's resolution.
    """

    SPACING_MM = 2.5

    def __init__(self) -> None:
        super().__init__(Conv(2, 32, 4), (32, 32, 64, 80), Conv(32, 32, 1), len(Part) + 1)
        self.place = nn.Linear(4, 64)

    def forward(self, hu: Tensor, place: Tensor) -> Tensor:
        """`place` is (batch, z, y, x, 4), as `LungFrame.place` gives it."""
        channels = [(hu / 500 + 1).clamp_(-1, 2), (hu - _lung_density(hu)).div_(70).clamp_(-3, 3)]
        return self.logits(channels, self.place(place).permute(0, 4, 1, 2, 3))


def _lung_density(hu: Tensor) -> Tensor:
    """The mean of nearby lung, which breathing and gravity shift by more than a fissure does."""
    sparse = hu[:, None, ::2, ::2, ::2]
    aerated = (sparse < -550).float()
    sums = functional.avg_pool3d(torch.cat([(sparse + 800) * aerated, aerated], 1), 2)
    sums = functional.avg_pool3d(functional.pad(sums, (1,) * 6), 3, 1)
    mean = sums[:, :1] / (sums[:, 1:] + 1e-3) - 800
    mean = functional.interpolate(mean, scale_factor=2, mode="trilinear")
    return functional.interpolate(mean, scale_factor=2)[:, 0]
