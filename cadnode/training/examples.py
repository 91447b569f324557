"""What to show a network next: real nodules, pasted ones, plain lung, and its own false marks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.random import Generator

from cadnode.analysis.anatomy.lungs import Lungs
from cadnode.analysis.nn.device import training_precision
from cadnode.analysis.nn.layers import for_inference
from cadnode.analysis.nodules.candidates import Candidate, find_candidates
from cadnode.analysis.nodules.networks import Detector
from cadnode.domain.volume import Floats, Grid, Volume
from cadnode.errors import CadnodeError
from cadnode.training.dataset import Nodule
from cadnode.training.progress import track
from cadnode.training.store import Stored

# A nodule that few readers outlined is a less certain example, and is drawn less often.
WEIGHT_OF_AGREEMENT = {1: 0.15, 2: 0.45, 3: 1.0, 4: 1.0}
FALSE_MARKS_A_SCAN = 400
FALSE_MARKS_A_CROP = 6


def agreement(stored: Stored, nodule: Nodule) -> int:
    """How many readers in four outlined it."""
    return int(np.clip(round(4 * nodule.readers / stored.case.panel), 1, 4))


class Examples:
    def __init__(self, cases: list[Stored]) -> None:
        self.cases = cases
        self.scans = [stored for stored in cases if not stored.case.crop_of]
        self.nodules = [(stored, nodule) for stored in cases for nodule in stored.nodules]
        if not self.scans or not self.nodules:
            raise CadnodeError(
                "Training needs at least one whole scan and one nodule in the train split."
            )
        self._weights = np.array([WEIGHT_OF_AGREEMENT[agreement(*pair)] for pair in self.nodules])
        self._diameters_mm = np.array([nodule.diameter_mm for _, nodule in self.nodules])
        self._solid = np.array([min(nodule.textures, default=2) == 2 for _, nodule in self.nodules])

    def nodule(self, rng: Generator) -> tuple[Stored, Nodule]:
        return self.nodules[draw_index(self._weights, rng)]

    def donor(self, diameter_mm: float, rng: Generator) -> tuple[Stored, Nodule]:
        """A well-agreed nodule, as near to that size as the data has; a solid one for a mass."""
        distance = np.abs(np.log(self._diameters_mm / min(diameter_mm, 18)))
        weights = self._weights**3 * np.exp(-8 * distance**2)
        return self.nodules[
            draw_index(weights * (self._solid + 1e-6 if diameter_mm > 25 else 1), rng)
        ]

    def lung_place(self, rng: Generator, depth_mm: float = 1) -> tuple[Stored, Floats]:
        """A random point in a whole scan, that far inside the lung if the lung has room."""
        stored = self.scans[rng.integers(len(self.scans))]
        depths = stored.lung_depth_mm
        points_lps = depths.grid.to_lps(rng.uniform(0, depths.grid.shape, (400, 3)))
        return stored, points_lps[depths.nearest(points_lps).clip(max=depth_mm).argmax()]


@dataclass
class FalseMarks:
    """Candidates on background, each drawn in proportion to how badly it fools the network."""

    # A row: case, x, y, z, diameter in mm, spacing in mm, weight.
    rows: Floats = field(default_factory=lambda: np.empty((0, 7)))

    @classmethod
    def kept_in(cls, work: Path, mined: Callable[[], Self]) -> Self:
        """They are mined only if they are not already in the work folder."""
        path = work / "false-marks.npy"
        if not path.exists():
            np.save(work / "partial.npy", mined().rows)
            (work / "partial.npy").rename(path)
        return cls(np.load(path))

    def mine(
        self,
        detector: Detector,
        examples: Examples,
        most: tuple[int, int],
        device: torch.device,
        rng: Generator,
    ) -> None:
        """Adds the marks on mirror images of `most` scans and crops, and lets the
        older ones fade.
        """
        frozen, rows = for_inference(detector, device), []
        order = rng.permutation(len(examples.cases))
        is_crop = np.array([bool(examples.cases[number].case.crop_of) for number in order])
        for number in track(
            [*order[~is_crop][: most[0]], *order[is_crop][: most[1]]], "Mining false marks"
        ):
            stored = examples.cases[number]
            flip = rng.choice([-1.0, 1.0], 3)
            lungs = stored.lungs
            if lungs:
                lungs = Lungs(_mirrored(lungs.labels, flip), ())
            with training_precision(device):
                found = find_candidates(frozen, _mirrored(stored.hu, flip), lungs, device)
            false = [c for c in found if stored.is_background(c.centre_lps * flip)]
            for c in false[: FALSE_MARKS_A_CROP if stored.case.crop_of else FALSE_MARKS_A_SCAN]:
                weight = 1 / (1 + np.exp(-c.logit))
                rows.append((number, *(c.centre_lps * flip), c.diameter_mm, c.spacing_mm, weight))
        self.rows[:, -1] *= 0.5
        self.rows = np.concatenate([self.rows, np.reshape(rows, (-1, 7))])

    def draw(self, examples: Examples, rng: Generator) -> tuple[int | None, Stored, Candidate]:
        """A false mark and its row; a random place in a lung while there are none."""
        if not len(self.rows):
            stored, centre_lps = examples.lung_place(rng)
            return None, stored, Candidate(centre_lps, 6.0, 0.0, 1.0)
        row = draw_index(self.rows[:, -1], rng)
        number, x, y, z, diameter_mm, spacing_mm, _ = self.rows[row]
        return (
            row,
            examples.cases[int(number)],
            Candidate(np.array([x, y, z]), diameter_mm, 0.0, spacing_mm),
        )


def draw_index(weights: Floats, rng: Generator) -> int:
    total = np.cumsum(weights)
    return int(np.searchsorted(total, rng.random() * total[-1]))


def _mirrored(volume: Volume, flip: Floats) -> Volume:
    grid = volume.grid
    return Volume(volume.voxels, Grid(grid.shape, np.diag([*flip, 1]) @ grid.affine))
