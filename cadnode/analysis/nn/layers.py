"""Building blocks that the networks share."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Network = TypeVar("Network", bound=nn.Module)
KINDS = {2: (nn.Conv2d, nn.BatchNorm2d), 3: (nn.Conv3d, nn.BatchNorm3d)}


class Conv(nn.Sequential):
    """Convolution, batch norm and ReLU.

    Even kernels halve the size and keep the centre in place.
    """

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, dims: int = 3) -> None:
        stride, padding = 2 - kernel % 2, (kernel - 1) // 2
        convolution, norm = KINDS[dims]
        super().__init__(
            convolution(inputs, outputs, kernel, stride, padding, bias=False),
            norm(outputs),
            nn.ReLU(inplace=True),
        )


class Residual(nn.Module):
    def __init__(self, channels: int, dims: int = 3) -> None:
        super().__init__()
        self.convs = nn.Sequential(*(Conv(channels, channels, dims=dims) for _ in range(2)))

    def forward(self, features: Tensor) -> Tensor:
        return torch.add(features, self.convs(features))


class Up(nn.Module):
    """Doubles the size of coarse features and adds them to the fine ones."""

    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        self.conv = nn.Conv3d(coarse, 8 * fine, 1)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        # A transposed convolution, written as a plain one because CPUs run those much faster.
        batch, channels, depth, rows, columns = fine.shape
        halves = (depth // 2, rows // 2, columns // 2)
        blocks = self.conv(coarse).permute(0, 2, 3, 4, 1).reshape(batch, *halves, 2, 2, 2, channels)
        split = fine.permute(0, 2, 3, 4, 1).reshape(
            batch, halves[0], 2, halves[1], 2, halves[2], 2, channels
        )
        total: Tensor = split + blocks.permute(0, 1, 4, 2, 5, 3, 6, 7)
        return total.reshape(batch, depth, rows, columns, channels).permute(0, 4, 1, 2, 3)


def on_device(network: Network, device: torch.device) -> Network:
    """Moves the network, with the channels-last layout that convolutions run fastest in."""
    for module in network.to(device).modules():
        if isinstance(module, nn.Conv2d | nn.Conv3d):
            layout = torch.channels_last if module.weight.ndim == 4 else torch.channels_last_3d
            module.weight.data = module.weight.data.to(memory_format=layout)
    return network


def for_inference(network: Network, device: torch.device) -> Network:
    """A frozen copy with each batch norm folded into its convolution."""
    frozen = copy.deepcopy(network).eval()
    for module in frozen.modules():
        if isinstance(module, Conv):
            convolution, norm, _ = module
            assert isinstance(convolution, nn.Conv2d | nn.Conv3d)
            assert isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d)
            module[0], module[1] = fuse_conv_bn_eval(convolution, norm), nn.Identity()
    return on_device(frozen.requires_grad_(False), device)
