"""The detector's false marks on the training scans, as hard negatives."""

import numpy as np
import torch
from scipy.special import expit

from cadnode.analysis.lymph_nodes.candidates import find_candidates, heatmap_of
from cadnode.analysis.lymph_nodes.networks import Detector
from cadnode.analysis.lymph_nodes.slices import axial_slices
from cadnode.analysis.nn.device import training_precision
from cadnode.analysis.nn.layers import for_inference
from cadnode.training.common.hard_negatives import HardNegative, HardNegatives
from cadnode.training.common.progress import track
from cadnode.training.lymph_nodes.cache import SETTINGS
from cadnode.training.lymph_nodes.examples import Examples

MINED_A_SCAN = 150
# The anatomy rejects the vessels that it can name, so those count for less.
NAMED_DISCOUNT = 0.6


def mine(detector: Detector, examples: Examples, device: torch.device) -> HardNegatives:
    """The first stage's marks on background: recesses, thyroid, small veins, muscle, bowel."""
    frozen, mined = for_inference(detector, device), HardNegatives()
    for number in track(range(len(examples.scans)), "Mining hard negatives"):
        cached = examples.scans[number]
        if not (regions := cached.regions):
            continue
        with training_precision(device):
            heatmap = heatmap_of(frozen, axial_slices(cached.hu, SETTINGS, regions, device), device)
        found = find_candidates(heatmap, SETTINGS, regions, MINED_A_SCAN)
        false = [each for each in found if cached.is_background(each.centre_lps)]
        normal = cached.normal_chance.at(np.reshape([c.centre_lps for c in false], (-1, 3)))
        mined.add(
            [
                (
                    HardNegative(number, each.centre_lps, each.diameter_mm),
                    (0.03 + expit(each.logit + 1)) * (1 - NAMED_DISCOUNT * float(chance)),
                )
                for each, chance in zip(false, normal, strict=True)
            ]
        )
    return mined
