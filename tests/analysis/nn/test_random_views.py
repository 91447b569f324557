import numpy as np
import pytest
import torch

from cadnode.analysis.nn.random_views import (
    LocallyConnected,
    ViewClassifier,
    random_poses,
    sample_views,
    view_probabilities,
)
from cadnode.domain.volume import UPRIGHT, Grid, Volume

CPU = torch.device("cpu")
GRID = Grid.around([0, 0, 0], (50, 90, 90), UPRIGHT * (2, -1, 1))
RAMP = Volume(GRID.points_lps() @ [1, 10, 100], GRID)


def test_poses_are_the_papers():
    poses = random_poses((30, 35, 40, 45), np.random.default_rng(0))
    fields = np.linalg.norm(poses[:, :, 0], axis=1).round(6)
    assert np.unique(fields, return_counts=True)[1].tolist() == [25] * 4
    assert (
        len(np.unique(poses[:, :, 3], axis=0)) == 20
        and np.linalg.norm(poses[:, :, 3], axis=1).max() <= 3
    )


def test_the_channels_are_axial_coronal_and_sagittal():
    (view,) = sample_views(RAMP, np.array([1.0, 2, 3]), np.array([32 * np.eye(3, 4)]), CPU).numpy()
    assert view.mean(axis=(1, 2)) == pytest.approx([321] * 3, abs=0.01)
    assert np.diff(view, axis=2).mean(axis=(1, 2)) == pytest.approx([1, 1, 10], abs=0.01)
    assert np.diff(view, axis=1).mean(axis=(1, 2)) == pytest.approx([10, 100, 100], abs=0.01)


def test_a_locally_connected_layer_with_equal_weights_is_a_convolution():
    layer, kernel, features = (
        LocallyConnected(2, 3, 4),
        torch.randn(3, 2, 3, 3),
        torch.randn(5, 2, 4, 4),
    )
    layer.weight.data[:] = kernel.flatten(1).T
    assert torch.allclose(layer(features), torch.conv2d(features, kernel, padding=1), atol=1e-5)


def test_a_place_always_gets_the_same_verdicts():
    network = ViewClassifier().eval()
    first, second = view_probabilities(network, RAMP, [np.zeros(3)] * 2, CPU)
    assert np.array_equal(first, second) and len(set(first)) > 50


def test_mixed_precision_does_not_move_a_view():
    poses = random_poses((30, 35, 40, 45), np.random.default_rng(0))[:4]
    with torch.autocast("cpu", torch.float16):
        mixed = sample_views(RAMP, np.zeros(3), poses, CPU)
    assert torch.equal(mixed, sample_views(RAMP, np.zeros(3), poses, CPU))
