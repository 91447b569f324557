"""Lung labels to train on, by thresholding, with what is doubtful left undecided."""

import numpy as np

from cadnode.analysis.anatomy.lungs import GAS_HU, LEFT, MIN_LUNG_ML, RIGHT, VOXEL_ML
from cadnode.analysis.anatomy.overview import AERATED_HU, SPACING_MM, Overview
from cadnode.analysis.masks import IN_PLANE, components, dilated, eroded, largest
from cadnode.domain.volume import Floats, Mask, Volume

# Aerated, but hanging on to a lung by a thread or not at all: a recess, or bowel.
DOUBTFUL = 3


def lung_labels(overview: Overview, outline: Volume | None) -> Volume:
    """LEFT, RIGHT, DOUBTFUL or 0. `outline` is the collection's own mask."""
    grid, hu, body = overview.grid, overview.hu, overview.body
    labels = np.zeros(grid.shape, np.uint8)
    air = _between(body) & (hu <= AERATED_HU) & overview.imaged
    if outline:
        # An outline may lack part of a lung, so it rules out only what lies well above or below it.
        air &= dilated(np.asarray(outline.on(grid).any(axis=(1, 2), keepdims=True)), 12)
    aerated = _lung_like(air, hu)
    if aerated.sum() * VOXEL_ML < MIN_LUNG_ML:
        return Volume(labels, grid)
    level_with_lungs = body[aerated.any(axis=(1, 2))].sum(axis=(0, 1))
    midline = float(np.average(np.arange(grid.shape[2]), weights=level_with_lungs))
    lungs = _without_specks(aerated & ~_airways(aerated, hu, midline))
    for side, lung in _sides(lungs, midline).items():
        sure = _core(lung)
        for _ in range(10):
            sure = dilated(sure, 1) & lung
        labels[_closed(sure) & (labels == 0)] = side
        labels[lung] = DOUBTFUL
        labels[sure] = side
    return Volume(labels, grid)


def _core(lung: Mask) -> Mask:
    return largest(eroded(lung, 2))


def _without_specks(mask: Mask) -> Mask:
    labels, sizes = components(mask)
    return np.asarray((sizes * VOXEL_ML > 5)[labels])


def _between(body: Mask) -> Mask:
    """What has body on both sides.

    Unlike hole filling, it keeps a lung that the image edge cuts.
    """
    between = np.zeros_like(body)
    for axis in (1, 2):
        before = np.logical_or.accumulate(body, axis)
        after = np.flip(np.logical_or.accumulate(np.flip(body, axis), axis), axis)
        between |= before & after
    return between


def _lung_like(air: Mask, hu: Floats) -> Mask:
    """The parts with lung tissue inside, as against bowel gas and air between arm and chest."""
    labels, sizes = components(air)
    inside = eroded(air, 2)
    depth = np.bincount(labels[inside], minlength=len(sizes))
    tissue = np.bincount(labels[inside & (hu > GAS_HU)], minlength=len(sizes))
    lung_like = (tissue > 0.3 * depth) & (tissue * VOXEL_ML > 5)
    lung_like &= tissue > 0.03 * tissue[lung_like].max(initial=0)
    return np.asarray(lung_like[labels])


def _airways(aerated: Mask, hu: Floats, midline: float) -> Mask:
    """The trachea and main bronchi: small, central islands of free gas in the axial slices."""
    labels, sizes = components(aerated, IN_PLANE)
    small = (sizes * SPACING_MM**2 < 900)[labels] & aerated
    islands, x = labels[small], np.nonzero(small)[2]
    offset_mm = (np.bincount(islands, x, len(sizes)) / sizes.clip(min=1) - midline) * SPACING_MM
    gas = np.bincount(islands, hu[small] < -920, len(sizes))
    return np.asarray(((np.abs(offset_mm) < 40) & (gas > 0.15 * sizes))[labels])


def _sides(lungs: Mask, midline: float) -> dict[int, Mask]:
    """Erodes until no part straddles the midline, then grows the parts back."""
    left_half = np.arange(lungs.shape[2]) > midline
    cores, left = lungs, lungs & left_half
    for depth in range(8):
        labels, sizes = components(cores)
        on_left = np.bincount(labels[cores & left_half], minlength=len(sizes))
        if (np.minimum(on_left, sizes - on_left) <= 0.2 * sizes).all():
            left = (on_left > sizes / 2)[labels]
            right = cores & ~left
            for _ in range(4 * depth):
                left |= dilated(left, 1) & lungs & ~right
                right |= dilated(right, 1) & lungs & ~left
            left |= lungs & ~right & left_half
            break
        cores = eroded(cores, 1)
    return {LEFT: left, RIGHT: lungs & ~left}


def _closed(lung: Mask) -> Mask:
    """Takes in the vessels and small nodules, which are too dense to count as aerated."""
    margin = 3
    closed = eroded(dilated(np.pad(lung, margin), margin), margin)
    return closed[(slice(margin, -margin),) * 3]
