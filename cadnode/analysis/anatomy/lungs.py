"""The lung mask: left and right, with the signs that it is partial or has failed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree

from cadnode.analysis.anatomy.overview import AERATED_HU, SPACING_MM, Overview, overview_of
from cadnode.analysis.masks import IN_PLANE, bounding_box, components, dilated, eroded, open_to_edge
from cadnode.domain.volume import Box, Floats, Grid, Mask, Volume
from cadnode.errors import NotAnalysableError

LEFT, RIGHT = 1, 2
SIDES = {LEFT: "left", RIGHT: "right"}
VOXEL_ML = SPACING_MM**3 / 1000
# Free gas is about -1000 HU throughout. Even emphysema has vessels that lift it above this.
GAS_HU = -960
MIN_LUNG_ML = 50


@dataclass(frozen=True, eq=False)
class Lungs:
    labels: Volume
    # Where the lungs run out of the images: any of "top", "base" and "edge".
    cut_off: tuple[str, ...]

    def volume_ml(self, side: int) -> float:
        return float(np.count_nonzero(self.labels.voxels == side) * VOXEL_ML)

    def corners_lps(self) -> list[Floats]:
        """The corners of each lung's bounding box."""
        boxes = ndimage.find_objects(self.labels.voxels)
        return [self.labels.grid.part(box).corners_lps for box in boxes if box]

    def distance_mm(self, point_lps: Floats) -> float:
        return self._nearest(point_lps)[0]

    def side(self, point_lps: Floats) -> str:
        return SIDES[self._nearest(point_lps)[1]]

    def _nearest(self, point_lps: Floats) -> tuple[float, int]:
        grid = self.labels.grid
        if grid.holds(point_lps) and (side := int(self.labels.nearest(point_lps))):
            return 0.0, side
        distance_mm, index = self._surface.query(point_lps)
        return float(distance_mm), int(self.labels.nearest(self._surface.data[index]))

    @cached_property
    def _surface(self) -> KDTree:
        mask = self.labels.voxels > 0
        points_lps = self.labels.grid.to_lps(np.argwhere(mask & ~eroded(mask, 1)))
        return KDTree(points_lps, balanced_tree=False)


def find_lungs(volume: Volume, device: torch.device | None = None) -> Lungs:
    return lungs_in(overview_of(volume, device))


def lungs_in(overview: Overview) -> Lungs:
    grid, hu, imaged, body = overview.grid, overview.hu, overview.imaged, overview.body
    aerated = _lung_like(_between(body) & (hu <= AERATED_HU) & imaged, hu)
    if aerated.sum() * VOXEL_ML < MIN_LUNG_ML:
        raise NotAnalysableError("No lungs are in view.")

    box = bounding_box(aerated, margin=4)
    level_with_lungs = body[box[0]].sum(axis=(0, 1))
    midline = np.average(np.arange(grid.shape[2]), weights=level_with_lungs) - box[2].start
    lungs = aerated[box] & ~_airways(aerated[box], hu[box], midline)
    labels = np.zeros(lungs.shape, np.uint8)
    for side, lung in _sides(_without_specks(lungs), midline).items():
        labels[_closed(lung) & (labels == 0)] = side
        labels[lung] = side
    if not labels.any():
        raise NotAnalysableError("No lungs are in view.")
    # Free gas and padding.
    open_air = open_to_edge(hu < GAS_HU)[box] | ~imaged[box]
    return Lungs(Volume(labels, grid.part(box)), _cut_off(labels > 0, open_air, box, grid))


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


def _cut_off(lungs: Mask, open_air: Mask, box: Box, grid: Grid) -> tuple[str, ...]:
    def face(axis: int, end: int) -> int:
        at_edge = box[axis].stop == grid.shape[axis] if end else box[axis].start == 0
        return int(lungs.take(end, axis).sum()) if at_edge else 0

    sideways = sum(face(axis, end) for axis in (1, 2) for end in (0, -1))
    exposed = int((dilated(open_air, 1) & lungs).sum())
    areas = {"top": face(0, -1), "base": face(0, 0), "edge": (sideways + exposed) / 4}
    return tuple(name for name, voxels in areas.items() if voxels * SPACING_MM**2 > 500)
