"""How Roth's classifier is shown its places: a few random views of each."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from cadnode.analysis.nn.device import training_precision
from cadnode.analysis.nn.random_views import ViewClassifier, random_poses, sample_views
from cadnode.domain.volume import Volume
from cadnode.training.lymph_nodes.augmentation import augment
from cadnode.training.lymph_nodes.places import Places

# Of each class.
PLACES, VIEWS_OF_EACH = 10, 3
LEARNING_RATE = 7e-4


@dataclass
class ViewsObjective:
    places: Places
    device: torch.device

    def loss(self, network: ViewClassifier, step: int, rng: Generator) -> Tensor:
        places, rows = self.places.draw(PLACES, step, rng)
        poses = random_poses(network.fields_mm.tolist(), rng)
        views = []
        for i, (hu, centre_lps) in enumerate(places):
            own = poses[i * VIEWS_OF_EACH :][:VIEWS_OF_EACH]
            if self.places.simulate:
                hu = Volume(augment(hu.voxels, rng), hu.grid)
                own = own * rng.choice([-1, 1]) * np.exp(rng.normal(0, 0.08))
            views.append(sample_views(hu, centre_lps, own, self.device))
        with training_precision(self.device):
            logits = network(torch.cat(views))
        if self.places.simulate:
            self.places.fooled(rows, logits.softmax(1)[:, 1].view(-1, VIEWS_OF_EACH).mean(1))
        truth = torch.arange(len(logits), device=self.device) >= len(logits) // 2
        return functional.cross_entropy(logits, truth.long(), label_smoothing=0.02)
