"""What the classifier chooses between: nodes, and as many things that pass for one."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.random import Generator

from cadnode.domain.volume import Floats, Volume
from cadnode.training.common.hard_negatives import HardNegatives, draw_index
from cadnode.training.lymph_nodes.examples import Examples, surroundings
from cadnode.training.lymph_nodes.simulation import Kind, as_node, draw_lump, insert, matted_with
from cadnode.training.lymph_nodes.swelling import Swelling, draw_swelling

SHAM_SHARE = 0.15
# Real nodes merge into chains and masses, which must not be taken for tubes or bowel.
MATTED_SHARE = 0.3
SHAMS = (Kind.TUBE, Kind.TUBE, Kind.TUBE, Kind.VESSEL, Kind.SMALL, Kind.FAT)
# Growing a scene costs more than learning from it. Scenes are numbered, and drawn from a window
# of numbers that moves on by so many a step, for nodes and for shams.
WINDOW, NEW_NODES, NEW_SHAMS = 100, 1.6, 0.4
# How far off a candidate's centre tends to be, in x, y and z.
ASTRAY_MM = (0.7, 0.7, 1.7)
# How much of its surroundings the widest view of a place takes in.
REACH_MM = 35
Place = tuple[Volume, Floats]


@dataclass
class Places:
    examples: Examples
    hard_negatives: HardNegatives
    seed: int
    # The paper's experiment knows only the collection's own nodes and candidates.
    simulate: bool = True

    def __post_init__(self) -> None:
        self._scene = lru_cache(3 * WINDOW)(self._grown)

    def draw(self, count: int, step: int, rng: Generator) -> tuple[list[Place], list[int]]:
        """So many false places, then so many nodes; and the rows of the mined ones, which lead."""
        weights = self.hard_negatives.weights
        shams = rng.binomial(count, SHAM_SHARE * self.simulate) if len(weights) else count
        rows = [draw_index(weights, rng) for _ in range(count - shams)]
        places = [self._mined(row, rng) for row in rows]
        places += [self._simulated(step, rng, sham=True) for _ in range(shams)]
        places += [self._node(step, rng) for _ in range(count)]
        astray_mm = rng.normal(0, ASTRAY_MM, (len(places), 3)) * self.simulate
        return [(hu, at + mm) for (hu, at), mm in zip(places, astray_mm, strict=True)], rows

    def fooled(self, rows: list[int], probabilities: torch.Tensor) -> None:
        """A false mark that still fools the network comes up more often."""
        weights, seen = self.hard_negatives.weights, probabilities.detach().cpu().numpy()
        weights[rows] = 0.7 * weights[rows] + 0.3 * (0.06 + seen[: len(rows)])

    def _mined(self, row: int, rng: Generator) -> Place:
        number, centre_lps, _, _ = self.hard_negatives.places[row]
        hu = surroundings(self.examples.scans[number], centre_lps, REACH_MM, rng)
        if self.simulate and rng.random() < 0.15:
            insert(hu, draw_lump(Kind.SMALL, centre_lps + rng.normal(0, 12, 3), rng))
        elif self.simulate and rng.random() < 0.15:
            # Or the warp's blur would give away the nodes.
            hu = Swelling(centre_lps, rng.uniform(4, 7), rng.uniform(1.1, 1.6)).applied_to(hu)
        return hu, centre_lps

    def _node(self, step: int, rng: Generator) -> Place:
        if self.simulate and rng.random() > self.examples.real_share:
            return self._simulated(step, rng, sham=False)
        cached, node = self.examples.scan_node(rng)
        hu = surroundings(cached, node.centre_lps, REACH_MM, rng)
        if self.simulate and (swelling := draw_swelling(node, rng)).factor > 1:
            hu = swelling.applied_to(hu)
        return hu, node.centre_lps

    def _simulated(self, step: int, rng: Generator, *, sham: bool) -> Place:
        first = int(step * (NEW_SHAMS if sham else NEW_NODES))
        return self._scene(sham, first + int(rng.integers(WINDOW)))

    def _grown(self, sham: bool, number: int) -> Place:
        rng = np.random.default_rng([self.seed, number, 1 + sham])
        kind = SHAMS[number % len(SHAMS)] if sham else Kind.NODE
        # A few nodes that hardly show are kept, as there are among real ones.
        distinct = not sham and rng.random() < 0.8
        scene = self.examples.simulated(kind, REACH_MM - 7, rng, 9, distinct=distinct)
        if scene.lump and not sham and rng.random() < MATTED_SHARE:
            for _ in range(rng.integers(2, 6)):
                insert(scene.hu, matted_with(scene.lump, rng))
        return scene.hu, as_node(scene.mask).centre_lps
