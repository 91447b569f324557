"""Where lymph nodes are looked for: the mediastinum and the abdomen, found from the images."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal

from cadnode.analysis.anatomy.finder import Anatomy
from cadnode.analysis.anatomy.lungs import LEFT, RIGHT
from cadnode.analysis.anatomy.overview import SPACING_MM, Overview
from cadnode.analysis.lymph_nodes.spec import SPEC
from cadnode.analysis.masks import eroded, open_to_edge
from cadnode.domain.coverage import Coverage, Region
from cadnode.domain.volume import Floats, Grid, Mask, Volume
from cadnode.errors import NotAnalysableError

MEDIASTINUM, ABDOMEN = 1, 2
REGIONS = dict(zip((MEDIASTINUM, ABDOMEN), SPEC.regions, strict=True))
# The diaphragm's level is where less lung than this lies in front of the spine.
DOME_MM2 = 2500
# From the diaphragm, the abdomen is searched to about the promontory. It counts as whole if it
# is in view to about the aortic bifurcation.
ABDOMEN_MM, WHOLE_ABDOMEN_MM = 320, 220
# This takes in the hila of the lungs and of the kidneys.
HALF_WIDTH_MM = 70
# The abdomen's section is an ellipse around the aorta, with the porta hepatis and the root of the
# mesentery. Beyond it is mostly small bowel, whose loops pass for nodes.
AORTA_MM, HALF_DEPTH_MM = 55, 75
# What the last slices cut through has no shape to judge it by.
END_SLICES = 2
# From the spinal canal to the middle of a vertebral body. Behind it are muscles and kidneys.
BEHIND_MM = 20
# Even a thin patient's front wall is thicker.
WALL_MM = 12
# A head or a neck has a spine too, but is narrower.
MIN_TRUNK_WIDTH_MM = 210
# A sliver of a region at the end of a scan is too little to judge nodes in.
MIN_HEIGHT_MM = 15
# How much more bony than its inside the ring around the spinal canal is, at least.
MIN_RING = 0.15


@dataclass(frozen=True, eq=False)
class Regions:
    labels: Volume
    # For each slice of the labels: the spinal canal's (y, x) index.
    canal_yx: Floats
    # Each region that is in view, and whether all of it is.
    whole: dict[int, bool]

    @property
    def coverage(self) -> dict[Region, Coverage]:
        ml = np.bincount(self.labels.voxels.ravel()) * self.labels.grid.voxel_mm3 / 1000
        return {REGIONS[n]: Coverage.of(whole, float(ml[n])) for n, whole in self.whole.items()}

    def of(self, point_lps: Floats) -> Region:
        """By its level alone, so that a node which bulges out of a region still has one."""
        levels = self.labels.voxels.max(axis=(1, 2))
        searched = np.flatnonzero(levels)
        z = self.labels.grid.to_index(point_lps)[0]
        return REGIONS[int(levels[searched[np.abs(searched - z).argmin()]])]


def find_regions(anatomy: Anatomy) -> Regions:
    overview, lungs = anatomy.overview, anatomy.lungs
    lung = _lung_on(overview.grid, lungs.labels) if lungs else np.zeros_like(overview.body)
    canal_yx, has_spine = _spinal_canal(overview)
    z, y, x = np.ogrid[tuple(slice(n) for n in overview.grid.shape)]
    forward_mm = (canal_yx[:, :1, None] - y) * SPACING_MM
    aside = np.abs(x - canal_yx[:, 1:, None]) * SPACING_MM / HALF_WIDTH_MM
    under_skin = depth_mm(overview.body) > WALL_MM
    tissue = (
        overview.imaged & under_skin & (aside < 1) & (forward_mm > BEHIND_MM) & ~eroded(lung, 2)
    )
    tissue &= (z >= END_SLICES) & (z < len(lung) - END_SLICES)

    in_front = (lung & (forward_mm > 30)).sum(axis=(1, 2)) * SPACING_MM**2 > DOME_MM2
    dome = int(in_front.argmax()) if in_front.any() else len(lung)
    labels, whole = np.zeros(lung.shape, np.uint8), {}
    if lungs and in_front.any():
        apex = np.flatnonzero(lung.any(axis=(1, 2)))[-1]
        # The front of the lungs marks the back of the sternum. At the apices they fall short of it.
        reach_mm = np.where(lung.any(axis=2, keepdims=True), forward_mm, 0).max(1, keepdims=True)
        inside = forward_mm < np.maximum(ndimage.maximum_filter1d(reach_mm, 9, axis=0), 75)
        labels[tissue & inside & (z >= dome) & (z <= apex)] = MEDIASTINUM
        whole[MEDIASTINUM] = dome > 0 and "top" not in lungs.cut_off

    width_mm = overview.body.any(axis=1).sum(axis=1) * SPACING_MM
    trunk = (has_spine & (width_mm > MIN_TRUNK_WIDTH_MM))[:, None, None]
    # Without lungs in view nothing says how far down the scan starts, so all of it is searched.
    lowest = dome - ABDOMEN_MM / SPACING_MM if lungs else 0
    central = ((forward_mm - AORTA_MM) / HALF_DEPTH_MM) ** 2 < 1 - aside**2
    below = trunk & (z < dome) & (z >= lowest) & central
    labels[tissue & overview.body & below] = ABDOMEN

    heights_mm = {r: (labels == r).any(axis=(1, 2)).sum() * SPACING_MM for r in REGIONS}
    whole[ABDOMEN] = bool(lungs and heights_mm[ABDOMEN] >= WHOLE_ABDOMEN_MM)
    for region, height_mm in heights_mm.items():
        if height_mm < MIN_HEIGHT_MM:
            labels[labels == region] = 0
            whole.pop(region, None)
    if not whole:
        raise NotAnalysableError("Neither the mediastinum nor the abdomen is in view.")
    return Regions(Volume(labels, overview.grid), canal_yx, whole)


def depth_mm(body: Mask) -> Floats:
    """How far behind the skin of the front each voxel of an overview lies."""
    return np.asarray(np.logical_or.accumulate(body, axis=1).cumsum(1, np.int16) * SPACING_MM)


def _lung_on(grid: Grid, sides: Volume) -> Mask:
    """What one lung surrounds is a nodule or a vessel, and no part of a hilum."""
    lung = ~open_to_edge(sides.voxels != LEFT) | ~open_to_edge(sides.voxels != RIGHT)
    start = np.rint(grid.to_index(sides.grid.to_lps([0, 0, 0]))).astype(int)
    return np.pad(lung, np.column_stack([start, grid.shape - start - lung.shape]))


def _spinal_canal(overview: Overview) -> tuple[Floats, bool]:
    """A dark disc in a ring of bone, near the midline. Its track, and whether it was seen."""
    body = overview.body
    y, x = np.arange(body.shape[1]), np.arange(body.shape[2])
    middle_x = np.average(x, weights=body.sum(axis=(0, 1)) + 1e-9)
    central = slice(*np.clip(np.add(middle_x, (-32, 32)), 0, None).astype(int))
    rows = body[..., central].sum(axis=2) + 1e-9
    middle_y = (rows * y).sum(axis=1) / rows.sum(axis=1)
    # Averaged over a vertebra's height, so that the ring is closed at the discs too.
    bone = ((overview.hu[..., central] - 100) / 150).clip(0, 1) * body[..., central]
    bone = ndimage.uniform_filter1d(bone, 11, axis=0)
    dy, dx = np.mgrid[-8:9, -8:9] * SPACING_MM
    radius_mm = np.hypot(dy, dx)

    def mean_in(area: Mask) -> Floats:
        kernel = (area / area.sum()).astype(np.float32)[None, ::-1, ::-1]
        return np.asarray(signal.fftconvolve(bone, kernel, "same", axes=(1, 2)))

    # Its weakest side counts: the gap between a bright aorta and the spine is open at the sides.
    band, turn = (radius_mm > 8) & (radius_mm < 19), np.arctan2(dy, dx) / (np.pi / 2)
    sides = [mean_in(band & (np.rint(turn) % 4 == side)) for side in range(4)]
    ring = (np.min(sides, axis=0) + np.mean(sides, axis=0)) / 2 - 1.5 * mean_in(radius_mm < 6)
    ring[y < middle_y[:, None] - 12] = 0
    flat = ring.reshape(len(ring), -1)
    track = np.column_stack(np.unravel_index(flat.argmax(axis=1), ring.shape[1:])).astype(float)
    track[:, 1] += central.start
    clear = ndimage.median_filter(flat.max(axis=1), 21, mode="reflect") > MIN_RING
    if clear.mean() < 0.3:
        # A field of view that leaves the spine out is searched to its back edge.
        return np.tile([len(y), middle_x], (len(body), 1)), False
    track = ndimage.median_filter(track[clear], (21, 1), mode="reflect")
    z = np.arange(len(body))
    return np.column_stack([np.interp(z, z[clear], axis) for axis in track.T]), True
