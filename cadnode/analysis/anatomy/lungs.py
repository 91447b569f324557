"""The lung mask: left and right, with the signs that it is partial or has failed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from cadnode.analysis.anatomy.overview import SPACING_MM, Overview
from cadnode.analysis.masks import bounding_box, dilated, eroded, open_to_edge
from cadnode.domain.volume import Box, Floats, Grid, Mask, Volume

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


def lungs_in(sides: NDArray[np.uint8], overview: Overview) -> Lungs | None:
    """From a map of LEFT and RIGHT on the overview's grid."""
    if np.count_nonzero(sides) * VOXEL_ML < MIN_LUNG_ML:
        return None
    grid, box = overview.grid, bounding_box(sides > 0, margin=4)
    # Free gas and padding.
    open_air = open_to_edge(overview.hu[box[0]] < GAS_HU)[:, *box[1:]] | ~overview.imaged[box]
    labels = Volume(sides[box].copy(), grid.part(box))
    return Lungs(labels, _cut_off(labels.voxels > 0, open_air, box, grid))


def _cut_off(lungs: Mask, open_air: Mask, box: Box, grid: Grid) -> tuple[str, ...]:
    def face(axis: int, end: int) -> int:
        at_edge = box[axis].stop == grid.shape[axis] if end else box[axis].start == 0
        return int(lungs.take(end, axis).sum()) if at_edge else 0

    sideways = sum(face(axis, end) for axis in (1, 2) for end in (0, -1))
    exposed = int((dilated(open_air, 1) & lungs).sum())
    areas = {"top": face(0, -1), "base": face(0, 0), "edge": (sideways + exposed) / 4}
    return tuple(name for name, voxels in areas.items() if voxels * SPACING_MM**2 > 500)
