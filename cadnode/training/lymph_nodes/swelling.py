"""Real nodes of normal size, enlarged by a warp that pushes their neighbours aside."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from cadnode.domain.volume import Floats, Volume
from cadnode.training.lymph_nodes.dataset import Node

# A warp beyond this leaves a node too blurred to learn from.
MAX_FACTOR = 2.2
ENLARGED_TO_MM = (8, 17)


@dataclass(frozen=True, eq=False)
class Swelling:
    centre_lps: Floats
    # Of the part that grows.
    radius_mm: float
    factor: float

    def source_offsets(self, offsets_mm: Floats) -> Floats:
        """Where the tissue at these offsets from the centre lay before, in two or three dimensions.

        The tissue around the node keeps its area or volume.
        """
        power, grown_mm = offsets_mm.shape[-1], self.factor * self.radius_mm
        away_mm = np.linalg.norm(offsets_mm, axis=-1, keepdims=True).clip(min=grown_mm)
        shrink = (1 - (grown_mm**power - self.radius_mm**power) / away_mm**power) ** (1 / power)
        return np.asarray(offsets_mm * shrink)

    def applied_to(self, hu: Volume) -> Volume:
        offsets_mm = (hu.grid.points_lps() - self.centre_lps).astype(np.float32)
        index = hu.grid.to_index(self.centre_lps + self.source_offsets(offsets_mm))
        voxels = ndimage.map_coordinates(hu.voxels, np.moveaxis(index, -1, 0), order=1)
        return Volume(voxels, hu.grid)


def draw_swelling(node: Node, rng: Generator) -> Swelling:
    wanted_mm = np.exp(rng.uniform(*np.log(ENLARGED_TO_MM)))
    factor = np.clip(wanted_mm / node.short_mm, 1, MAX_FACTOR)
    return Swelling(node.centre_lps, node.diameter_mm / 2, float(factor))
