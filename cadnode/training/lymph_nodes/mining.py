"""The detector's false marks on the training scans, as hard negatives."""

import torch
from scipy.special import expit

from cadnode.analysis.lymph_nodes.candidates import find_candidates, heatmap_of
from cadnode.analysis.lymph_nodes.networks import Detector
from cadnode.analysis.lymph_nodes.slices import axial_slices
from cadnode.analysis.nn.layers import for_inference
from cadnode.training.common.hard_negatives import HardNegative, HardNegatives
from cadnode.training.common.progress import track
from cadnode.training.lymph_nodes.cache import SETTINGS
from cadnode.training.lymph_nodes.examples import Examples

MINED_A_SCAN = 250


def mine(detector: Detector, examples: Examples, device: torch.device) -> HardNegatives:
    """The first stage's marks on background: oesophagus, azygos vein, recesses, vessels, bowel."""
    frozen, mined = for_inference(detector, device), HardNegatives()
    for number in track(range(len(examples.scans)), "Mining hard negatives"):
        cached = examples.scans[number]
        heatmap = heatmap_of(
            frozen, axial_slices(cached.hu, SETTINGS, cached.regions, device), device
        )
        mined.add(
            [
                (
                    HardNegative(number, each.centre_lps, each.diameter_mm),
                    0.03 + expit(each.logit + 1),
                )
                for each in find_candidates(heatmap, SETTINGS, cached.regions, MINED_A_SCAN)
                if cached.is_background(each.centre_lps)
            ]
        )
    return mined
