"""What Roth's classifier is taught: as many nodes as things that the first stage took for one."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from scipy.special import expit
from torch import Tensor
from torch.nn import functional

from cadnode.analysis.device import training_precision
from cadnode.analysis.layers import for_inference
from cadnode.analysis.lymph_nodes.candidates import find_candidates, heat_of
from cadnode.analysis.lymph_nodes.networks import Detector
from cadnode.analysis.lymph_nodes.slices import axial_slices
from cadnode.analysis.random_views import ViewClassifier, random_poses, sample_views
from cadnode.domain.volume import Floats, Volume
from cadnode.training.examples import FalseMarks, draw_index
from cadnode.training.lymph_nodes.examples import Examples, rescanned, surroundings
from cadnode.training.lymph_nodes.simulation import Kind, as_node, draw_lump, insert
from cadnode.training.progress import track

# Of each class.
PLACES, VIEWS_OF_EACH = 10, 3
SHAM_SHARE = 0.22
SHAMS = (Kind.TUBE, Kind.TUBE, Kind.TUBE, Kind.VESSEL, Kind.SMALL, Kind.FAT)
MINED_A_SCAN = 250
REACH_MM = 30
LEARNING_RATE = 7e-4
Place = tuple[Volume, Floats]


def mine(detector: Detector, examples: Examples, device: torch.device) -> FalseMarks:
    """The first stage's marks on background: oesophagus, azygos vein, recesses, vessels, bowel."""
    frozen, rows = for_inference(detector, device), []
    for number in track(range(len(examples.scans)), "Mining false marks"):
        stored = examples.scans[number]
        heat = heat_of(frozen, axial_slices(stored.hu, stored.regions, device), device)
        rows += [
            (number, *each.centre_lps, each.diameter_mm, 1, 0.03 + expit(each.logit + 1))
            for each in find_candidates(heat, stored.regions, MINED_A_SCAN)
            if stored.is_background(each.centre_lps)
        ]
    return FalseMarks(np.reshape(rows, (-1, 7)))


@dataclass
class ViewsLesson:
    examples: Examples
    false_marks: FalseMarks
    device: torch.device
    # The paper's experiment knows only the collection's own nodes and candidates.
    simulate: bool = True

    def loss(self, network: ViewClassifier, step: int, rng: Generator) -> Tensor:
        weights = self.false_marks.rows[:, -1]
        shams = rng.binomial(PLACES, SHAM_SHARE * self.simulate) if len(weights) else PLACES
        rows = [draw_index(weights, rng) for _ in range(PLACES - shams)]
        places = [self._mined(row, rng) for row in rows]
        places += [self._simulated(SHAMS[i], rng) for i in rng.integers(len(SHAMS), size=shams)]
        places += [self._node(rng) for _ in range(PLACES)]
        poses = random_poses(network.fields_mm.tolist(), rng)
        views = []
        for i, (hu, centre_lps) in enumerate(places):
            own = poses[i * VIEWS_OF_EACH :][:VIEWS_OF_EACH] * np.exp(rng.normal(0, 0.08))
            if self.simulate:
                hu = Volume(rescanned(hu.voxels, rng), hu.grid)
                own = own * rng.choice([-1, 1])
            views.append(sample_views(hu, centre_lps, own, self.device))
        with training_precision(self.device):
            logits = network(torch.cat(views))
        truth = torch.arange(len(logits), device=self.device) >= len(logits) // 2
        if self.simulate:
            # A false mark that still fools the network comes up more often.
            fooled = logits.detach().softmax(1)[:, 1].view(-1, VIEWS_OF_EACH).mean(1).cpu().numpy()
            weights[rows] = 0.7 * weights[rows] + 0.3 * (0.06 + fooled[: len(rows)])
        return functional.cross_entropy(logits, truth.long(), label_smoothing=0.02)

    def _mined(self, row: int, rng: Generator) -> Place:
        number, *centre = self.false_marks.rows[row, :4]
        centre_lps = np.array(centre) + rng.normal(0, (0.7, 0.7, 2)) * self.simulate
        hu = surroundings(self.examples.scans[int(number)], centre_lps, REACH_MM + 5, rng)
        if self.simulate and rng.random() < 0.3:
            insert(hu, draw_lump(Kind.SMALL, centre_lps + rng.normal(0, 12, 3), rng))
        return hu, centre_lps

    def _node(self, rng: Generator) -> Place:
        if self.simulate and rng.random() > self.examples.real_share:
            return self._simulated(Kind.NODE, rng)
        stored, node = self.examples.scan_node(rng)
        return surroundings(stored, node.centre_lps, REACH_MM + 5, rng), node.centre_lps

    def _simulated(self, kind: Kind, rng: Generator) -> Place:
        scene = self.examples.simulated(kind, REACH_MM - 4, rng, least_mm=9)
        return scene.hu, as_node(scene.mask).centre_lps + rng.normal(0, (0.7, 0.7, 1.5))
