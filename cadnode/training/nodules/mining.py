"""The detector's false marks on the training cases, as hard negatives."""

import numpy as np
import torch
from numpy.random import Generator
from scipy.special import expit

from cadnode.analysis.anatomy.lungs import Lungs
from cadnode.analysis.nn.device import training_precision
from cadnode.analysis.nn.layers import for_inference
from cadnode.analysis.nodules.candidates import find_candidates
from cadnode.analysis.nodules.networks import Detector
from cadnode.analysis.nodules.settings import Settings
from cadnode.domain.volume import Floats, Grid, Volume
from cadnode.training.common.hard_negatives import HardNegative, HardNegatives
from cadnode.training.common.progress import track
from cadnode.training.nodules.cache import CachedCase
from cadnode.training.nodules.examples import Examples

HARD_NEGATIVES_A_SCAN = 400
HARD_NEGATIVES_A_CROP = 6


def mine(
    detector: Detector,
    settings: Settings,
    examples: Examples,
    most: tuple[int, int],
    device: torch.device,
    rng: Generator,
) -> list[tuple[HardNegative, float]]:
    """The marks on mirror images of `most` scans and crops, each with its probability."""
    frozen = for_inference(detector, device)
    mined: list[tuple[HardNegative, float]] = []
    order = rng.permutation(len(examples.cases))
    is_crop = np.array([bool(examples.cases[number].case.crop_of) for number in order])
    chosen = [*order[~is_crop][: most[0]], *order[is_crop][: most[1]]]
    for number in track(chosen, "Mining hard negatives"):
        cached, flip = examples.cases[number], rng.choice([-1.0, 1.0], 3)
        lungs = cached.lungs
        if lungs:
            lungs = Lungs(_mirrored(lungs.labels, flip), ())
        with training_precision(device):
            found = find_candidates(frozen, settings, _mirrored(cached.hu, flip), lungs, device)
        false = [c for c in found if cached.is_background(c.centre_lps * flip)]
        mined += [
            (HardNegative(number, c.centre_lps * flip, c.diameter_mm, c.spacing_mm), expit(c.logit))
            for c in false[
                : HARD_NEGATIVES_A_CROP if cached.case.crop_of else HARD_NEGATIVES_A_SCAN
            ]
        ]
    return mined


def draw_negative(
    negatives: HardNegatives, examples: Examples, rng: Generator
) -> tuple[int | None, CachedCase, HardNegative]:
    """A hard negative with its index; a random place in a lung while there are none."""
    if not negatives.places:
        cached, centre_lps = examples.lung_place(rng)
        return None, cached, HardNegative(examples.cases.index(cached), centre_lps, 6.0)
    index = negatives.draw(rng)
    return index, examples.cases[negatives.places[index].case], negatives.places[index]


def _mirrored(volume: Volume, flip: Floats) -> Volume:
    grid = volume.grid
    return Volume(volume.voxels, Grid(grid.shape, np.diag([*flip, 1]) @ grid.affine))
