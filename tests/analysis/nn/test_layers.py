"""The shared building blocks."""

import torch

from cadnode.analysis.nn.layers import Up, for_inference
from cadnode.analysis.nodules.model import BUNDLED, load_model

CPU = torch.device("cpu")


def test_folding_batch_norm_keeps_the_output():
    detector, hu = load_model(BUNDLED).detector.eval(), torch.rand(1, 16, 16, 16) * 1000 - 900
    assert torch.allclose(for_inference(detector, CPU)(hu), detector(hu), atol=1e-3)


def test_up_is_a_transposed_convolution():
    up, coarse, fine = Up(3, 2), torch.randn(1, 3, 2, 3, 4), torch.randn(1, 2, 4, 6, 8)
    torch.nn.init.zeros_(up.conv.bias)
    weight = up.conv.weight.view(2, 2, 2, 2, 3).permute(4, 3, 0, 1, 2)
    assert torch.allclose(
        up(coarse, fine), fine + torch.conv_transpose3d(coarse, weight, stride=2), atol=1e-5
    )
