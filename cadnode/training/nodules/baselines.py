"""What the two papers' networks are taught on nodules, each as its authors describe."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from cadnode.analysis.nn.device import training_precision
from cadnode.analysis.nn.random_views import ViewClassifier, random_poses, sample_views
from cadnode.analysis.nn.sampling import resample
from cadnode.analysis.nodules.bronmans import SAMPLE_SHAPE, SPACING_MM, Bronmans
from cadnode.domain.volume import UPRIGHT, Grid, Volume
from cadnode.training.common.hard_negatives import HardNegatives
from cadnode.training.nodules.cache import CachedCase
from cadnode.training.nodules.dataset import Nodule
from cadnode.training.nodules.examples import Examples
from cadnode.training.nodules.mining import draw_negative
from cadnode.training.nodules.patches import surroundings

BRONMANS_BATCH = 3
NODULE_WEIGHT = 15.0
# Half of them true and half false, each in two views.
VIEWED_PLACES = 32
# The paper's fields are for lymph nodes; nodules are smaller.
NODULE_FIELDS_MM = (20, 25, 30, 35)


@dataclass
class BronmansObjective:
    examples: Examples
    device: torch.device

    def loss(self, network: Bronmans, step: int, rng: Generator) -> Tensor:
        nodules = self.examples.nodules
        batch = torch.stack(
            [
                _sample(*nodules[int(i)], rng)
                for i in rng.integers(len(nodules), size=BRONMANS_BATCH)
            ]
        )
        hu, union = batch.to(self.device).unbind(1)
        with training_precision(self.device):
            logits = network(hu)
        weights = torch.tensor([1, NODULE_WEIGHT], device=self.device)
        return functional.cross_entropy(
            logits, (union > 0.5).long(), weights, reduction="none"
        ).mean()


def slab_around(nodule: Nodule, rng: Generator) -> Grid:
    """Off-centre, but with the nodule in at least half of its slices where it is that tall."""
    reach_mm = [7, 7, nodule.diameter_mm / 2]
    return Grid.around(
        nodule.centre_lps + rng.uniform(-1, 1, 3) * reach_mm, SAMPLE_SHAPE, UPRIGHT * SPACING_MM
    )


def _sample(cached: CachedCase, nodule: Nodule, rng: Generator) -> Tensor:
    grid, votes = slab_around(nodule, rng), cached.votes
    votes = votes.part(votes.grid.box_around(nodule.centre_lps + np.array([[-45], [45]])))
    pair = torch.stack(
        [resample(cached.hu, grid), resample(Volume(votes.voxels > 0, votes.grid), grid)]
    )
    pair = pair.flip([axis for axis in (2, 3) if rng.random() < 0.5])
    return pair.rot90(int(rng.integers(1, 4)), (2, 3)) if rng.random() < 0.5 else pair


@dataclass
class ViewsObjective:
    examples: Examples
    hard_negatives: HardNegatives
    device: torch.device

    def loss(self, network: ViewClassifier, step: int, rng: Generator) -> Tensor:
        true = [self.examples.nodule(rng) for _ in range(VIEWED_PLACES // 2)]
        false = [draw_negative(self.hard_negatives, self.examples, rng)[1:] for _ in true]
        poses = random_poses(network.fields_mm.tolist(), rng).reshape(-1, 2, 3, 4)
        places = [(cached, each.centre_lps) for cached, each in true] + [
            (cached, each.centre_lps) for cached, each in false
        ]
        hu = torch.cat(
            [
                sample_views(surroundings(cached, place, rng), place, pair, self.device)
                for (cached, place), pair in zip(places, poses, strict=False)
            ]
        )
        hu += torch.randn_like(hu) * 40 * torch.rand_like(hu[:, :1, :1, :1])
        with training_precision(self.device):
            logits = network(hu)
        return functional.cross_entropy(
            logits, (torch.arange(len(hu), device=self.device) < len(hu) // 2).long()
        )
