"""What the outliner is taught: simulated nodes whole, and real ones where they were measured."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from scipy.special import expit
from torch import Tensor
from torch.nn import functional

from cadnode.analysis.lymph_nodes.networks import Outliner
from cadnode.analysis.lymph_nodes.outlines import patch_grid, questions, slices_reached
from cadnode.analysis.nn.device import training_precision
from cadnode.analysis.nn.sampling import resample
from cadnode.domain.volume import Grid, Volume
from cadnode.training.lymph_nodes.augmentation import augment
from cadnode.training.lymph_nodes.cache import SETTINGS
from cadnode.training.lymph_nodes.dataset import Node
from cadnode.training.lymph_nodes.examples import (
    FAT_HU,
    Examples,
    Scene,
    ellipse_radius,
    surroundings,
)
from cadnode.training.lymph_nodes.simulation import Kind, as_node

WHOLE_NODES, SLICES_OF_EACH, MEASURED_NODES = 7, 4, 6
Sample = tuple[Tensor, Tensor, Tensor]


@dataclass
class OutlinerObjective:
    examples: Examples
    device: torch.device

    def loss(self, network: Outliner, step: int, rng: Generator) -> Tensor:
        samples = [_whole(self._scene(rng), rng) for _ in range(WHOLE_NODES)]
        samples += [
            self._measured(rng) for _ in range(MEASURED_NODES if self.examples.slices else 0)
        ]
        hu, offsets, truth = (
            torch.cat(each).to(self.device) for each in zip(*samples, strict=True)
        )
        with training_precision(self.device):
            logits: Tensor = network(hu, offsets)
        shown = logits.sigmoid()
        dice: Tensor = (2 * (shown * truth).sum((1, 2)) + 20) / ((shown + truth).sum((1, 2)) + 20)
        return 3 * functional.binary_cross_entropy_with_logits(logits, truth) + 1 - dice.mean()

    def _scene(self, rng: Generator) -> Scene:
        if rng.random() < self.examples.real_share:
            cached, node = self.examples.scan_node(rng)
            if (outlines := cached.outlines) and (number := outlines.at(node.centre_lps)):
                hu = surroundings(cached, node.centre_lps, 2 * node.long_mm, rng)
                return Scene(hu, Volume(outlines.on(hu.grid) == number, hu.grid))
        # Normal nodes too, or every outline would come out at 10 mm or more.
        kind = Kind.SMALL if rng.random() < 0.1 else Kind.NODE
        return self.examples.simulated(kind, 20, rng, least_mm=5)

    def _measured(self, rng: Generator) -> Sample:
        cached = self.examples.slice(rng)
        node = cached.case.measured[rng.integers(len(cached.case.measured))]
        grid = _grid_for(node, cached.hu, 0, rng)
        hu = resample(cached.hu, grid).numpy()
        hu = augment(np.where(hu < 1, np.float32(FAT_HU), hu), rng).clip(min=0)
        truth = expit((1 - ellipse_radius(node, grid.points_lps())) / 0.04)
        asked = questions(torch.from_numpy(hu), grid, torch.tensor([0]))
        return *asked, torch.from_numpy(truth).float()


def _whole(scene: Scene, rng: Generator) -> Sample:
    node = as_node(scene.mask)
    slice_mm = scene.hu.grid.spacing_mm[0]
    reach = slices_reached(node.diameter_mm, slice_mm)
    grid = _grid_for(node, scene.hu, reach, rng)
    wanted = [reach, *rng.integers(2 * reach + 1, size=SLICES_OF_EACH - 1)]
    hu, offsets = questions(resample(scene.hu, grid), grid, torch.tensor(wanted))
    # The same slice must get the same noise in all three channels.
    distinct, which = hu.flatten(0, 1).unique(dim=0, return_inverse=True)
    hu = torch.from_numpy(augment(distinct.numpy(), rng))[which].view_as(hu)
    mask = Volume(np.pad(scene.mask.voxels, 1), scene.mask.grid.padded(1))
    inside = torch.from_numpy(mask.grid.holds(grid.points_lps()[wanted]))
    truth = resample(mask, grid)[wanted] * inside
    return hu.clamp(min=0) if rng.random() < 0.4 else hu, offsets, truth


def _grid_for(node: Node, hu: Volume, reach: int, rng: Generator) -> Grid:
    """Turned and mirrored, and as far off in centre and size as the first stage may be."""
    index = hu.grid.to_index(node.centre_lps + rng.normal(0, (0.09, 0.09, 0.14)) * node.short_mm)
    centre_lps = hu.grid.to_lps([np.clip(np.rint(index[0]), 0, len(hu.voxels) - 1), *index[1:]])
    diameter_mm = node.diameter_mm * np.exp(rng.normal(0, 0.2))
    grid = patch_grid(SETTINGS, centre_lps, diameter_mm, hu.grid.spacing_mm[0], reach)
    turn = Rotation.from_euler("z", rng.uniform(0, 2 * np.pi)).as_matrix()
    stretch = np.exp(rng.normal(0, (0, 0.1, 0.1))) * rng.choice([-1, 1], 3)
    return Grid.around(centre_lps, grid.shape, turn @ grid.steps_lps * stretch)
