"""From a map of logits to distinct places."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cadnode.domain.volume import Floats, Volume


class Peaks(NamedTuple):
    """The strongest first."""

    index_zyx: NDArray[np.intp]
    # Between voxels, drawn towards the stronger neighbours.
    centres_lps: Floats
    logits: Floats


def find_peaks(
    logits: Volume, floor: float, reach_zyx: tuple[int, int, int], temperature: float = 1
) -> Peaks:
    """The voxels above `floor` that none within `reach_zyx` exceeds."""
    reach = np.array(reach_zyx)
    offsets = np.argwhere(np.ones(2 * reach + 1)) - reach
    padded = np.pad(logits.voxels, np.column_stack([reach, reach]), constant_values=-np.inf)
    index = np.argwhere(logits.voxels > floor)
    around = padded[tuple(np.moveaxis(index[:, None] + reach + offsets, -1, 0))]
    heights = around[:, len(offsets) // 2]
    peaks = np.flatnonzero(heights >= around.max(axis=1))
    peaks = peaks[np.argsort(-heights[peaks], kind="stable")]
    weights = np.exp((around[peaks] - heights[peaks, None]) / temperature)
    shifts = weights @ offsets / weights.sum(axis=1, keepdims=True)
    return Peaks(index[peaks], logits.grid.to_lps(index[peaks] + shifts), heights[peaks])


def distinct(centres: Floats, radii: Floats, most: int | None = None) -> list[int]:
    """Which places to keep, given the strongest first: those not within a kept one's radius."""
    kept: list[int] = []
    free = np.ones(len(centres), bool)
    while free.any() and len(kept) != most:
        kept.append(best := int(free.argmax()))
        free &= np.linalg.norm(centres - centres[best], axis=1) > radii[best]
    return kept
