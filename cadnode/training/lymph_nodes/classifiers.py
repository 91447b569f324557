"""How the two classifiers are shown their places."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from cadnode.analysis.device import training_precision
from cadnode.analysis.lymph_nodes.networks import StackClassifier
from cadnode.analysis.lymph_nodes.slices import stack_at
from cadnode.analysis.random_views import ViewClassifier, random_poses, sample_views
from cadnode.domain.volume import Volume
from cadnode.training.lymph_nodes.examples import rescanned
from cadnode.training.lymph_nodes.places import Places

VIEWS_OF_EACH = 3


@dataclass
class PlacesLesson:
    places: Places
    device: torch.device

    def __post_init__(self) -> None:
        self.false_marks = self.places.false_marks

    def truth(self, logits: Tensor) -> Tensor:
        return torch.arange(len(logits), device=self.device) >= len(logits) // 2


class ViewsLesson(PlacesLesson):
    # `COUNT` is of each class.
    COUNT, REACH_MM, LEARNING_RATE = 10, 35, 7e-4

    def loss(self, network: ViewClassifier, step: int, rng: Generator) -> Tensor:
        places, rows = self.places.draw(self.COUNT, step, rng)
        poses = random_poses(network.fields_mm.tolist(), rng)
        views = []
        for i, (hu, centre_lps) in enumerate(places):
            own = poses[i * VIEWS_OF_EACH :][:VIEWS_OF_EACH]
            if self.places.simulate:
                hu = Volume(rescanned(hu.voxels, rng), hu.grid)
                own = own * rng.choice([-1, 1]) * np.exp(rng.normal(0, 0.08))
            views.append(sample_views(hu, centre_lps, own, self.device))
        with training_precision(self.device):
            logits = network(torch.cat(views))
        if self.places.simulate:
            self.places.fooled(rows, logits.softmax(1)[:, 1].view(-1, VIEWS_OF_EACH).mean(1))
        return functional.cross_entropy(logits, self.truth(logits).long(), label_smoothing=0.02)


class StackLesson(PlacesLesson):
    COUNT, REACH_MM, LEARNING_RATE = 12, 48, 1.5e-3

    def loss(self, network: StackClassifier, step: int, rng: Generator) -> Tensor:
        places, rows = self.places.draw(self.COUNT, step, rng)
        stacks = []
        for hu, centre_lps in places:
            turn = Rotation.from_euler("zxy", rng.normal(0, (0.25, 0.08, 0.08))).as_matrix()
            stretch = np.exp(rng.normal(0, 0.08) + rng.normal(0, (0.08, 0.08, 0.15)))
            # Left and right differ, as with the cava, so most stacks keep their sides.
            mirror = np.where(rng.random(3) < (0.3, 0, 0.5), -1, 1)
            stack = stack_at(hu, centre_lps, None, turn * stretch * mirror)
            stacks.append(torch.from_numpy(rescanned(stack.numpy(), rng)))
        with training_precision(self.device):
            logits = network(torch.stack(stacks).to(self.device))
        self.places.fooled(rows, logits.sigmoid())
        return functional.binary_cross_entropy_with_logits(logits, 0.01 + 0.98 * self.truth(logits))
