"""The three lymph node networks. All take Hounsfield units."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from cadnode.analysis.nn.layers import Conv, Residual
from cadnode.analysis.nn.random_views import ViewClassifier


class SliceNet(nn.Module):
    """A 2D U-Net. Its window is stored with its weights."""

    window_hu: Tensor

    def __init__(
        self, window_hu: Sequence[float], stem: nn.Module, widths: Sequence[int], bias: list[float]
    ) -> None:
        super().__init__()
        self.register_buffer("window_hu", torch.tensor(window_hu, dtype=torch.float32))
        self.stem = nn.Sequential(stem, Conv(widths[0], widths[0], dims=2))
        pairs = list(pairwise(widths))
        self.downs = nn.ModuleList(
            nn.Sequential(Conv(fine, coarse, 2, dims=2), Residual(coarse, dims=2))
            for fine, coarse in pairs
        )
        self.ups = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairs[::-1])
        self.mixes = nn.ModuleList(Conv(fine, fine, dims=2) for fine, _ in pairs[::-1])
        self.head = nn.Conv2d(widths[0], len(bias), 1)
        self.head.bias = nn.Parameter(torch.tensor(bias))

    def windowed(self, hu: Tensor) -> Tensor:
        low, high = self.window_hu
        scaled: Tensor = ((hu - low) / (high - low)).clamp(0, 1)
        return scaled

    def maps(self, channels: Tensor) -> Tensor:
        levels = [self.stem(channels.contiguous(memory_format=torch.channels_last))]
        for down in self.downs:
            levels.append(down(levels[-1]))
        features = levels.pop()
        for up, mix in zip(self.ups, self.mixes, strict=True):
            features = mix(levels.pop() + functional.interpolate(up(features), scale_factor=2))
        maps: Tensor = self.head(features)
        return maps.float()


class Detector(SliceNet):
    """Sees one slice.

    Radiologists' marks are published on slices clipped to 0..255 HU. Fat and air therefore have
    channels of their own, which are blank on those.
    """

    CHANNELS = 4
    STRIDE = 2
    SIDE_MULTIPLE = 16

    def __init__(self) -> None:
        super().__init__(
            (0, 255), Conv(self.CHANNELS, 32, 4, dims=2), (32, 48, 64, 96), [-4.0, 2.7]
        )

    def forward(self, hu: Tensor) -> Tensor:
        """(batch, y, x) to (batch, 2, y/2, x/2): a centre's logit, and its log diameter in mm."""
        scaled = self.windowed(hu)
        # The second channel spreads out the low end, where nodes lie.
        tissue = [scaled, (4 * scaled).tanh()]
        fat, air = (hu / -120).clamp(0, 1), ((hu + 120) / -600).clamp(0, 1)
        return self.maps(torch.stack([*tissue, fat, air], dim=1))


class Outliner(SliceNet):
    """Outlines, in any slice, the node that lies at the centre of a key slice.

    It can thus learn from a mark on a single slice as well as from a whole node.
    """

    SIDE = 48

    def __init__(self) -> None:
        super().__init__((-100, 255), Conv(4, 16, dims=2), (16, 32, 48, 64), [-1.0])

    def forward(self, hu: Tensor, offsets: Tensor) -> Tensor:
        """`hu` is (batch, 3, y, x): the key slice, the one halfway, and the one to outline.

        `offsets` is how far that lies from the key slice, in the patch's pixels. Returns logits.
        """
        distance = (offsets.abs() / self.SIDE)[:, None, None, None].expand_as(hu[:, :1])
        return self.maps(torch.cat([3 * self.windowed(hu) - 1, 3 * distance], dim=1))[:, 0]


def view_classifier() -> ViewClassifier:
    """Pooling without padding leaves a quarter fewer weights to ship."""
    return ViewClassifier(pool_padding=0)
