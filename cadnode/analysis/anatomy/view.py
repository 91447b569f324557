"""Which parts of the trunk a scan shows, and between which levels."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from cadnode.analysis.anatomy.grids import heights_mm
from cadnode.analysis.anatomy.labels import Structure
from cadnode.analysis.anatomy.lungs import Lungs
from cadnode.analysis.anatomy.structures import points_lps
from cadnode.domain.volume import Floats, Grid, Volume

# A sliver at the end of a scan does not count as in view.
LEAST_MM = 15
# From the floor of the heart to about the aortic bifurcation, and to about the promontory.
WHOLE_ABDOMEN_MM, ABDOMEN_MM = 200, 300
# A slice with less of a structure than this does not count as showing it.
LEAST_MM2 = 200
WIDEST_CARINA_MM = 25
MEDIASTINAL = (Structure.HEART, Structure.PULMONARY_ARTERY, Structure.TRACHEA)
BELOW_DIAPHRAGM = (Structure.LIVER, Structure.KIDNEY, Structure.BOWEL)


@dataclass(frozen=True)
class Span:
    """Between two heights in LPS."""

    low_mm: float
    high_mm: float
    whole: bool


@dataclass(frozen=True, eq=False)
class View:
    """None is out of view."""

    # From the floor of the heart to the lungs' apex, which is taken as the neck's limit.
    mediastinum: Span | None
    abdomen: Span | None
    carina_lps: Floats | None


def view_of(structures: Volume, lungs: Lungs | None, scan: Grid) -> View:
    bottom_mm, top_mm = np.sort(scan.to_lps(_ends(scan))[:, 2])[[0, -1]].tolist()
    chest_mm, organs_mm, aorta_mm = (
        _levels_mm(structures, *each) for each in (MEDIASTINAL, BELOW_DIAPHRAGM, [Structure.AORTA])
    )
    mediastinum, floor_mm = None, top_mm
    if lungs and len(chest_mm):
        heart_mm = _levels_mm(structures, Structure.HEART)
        floor_mm = float(heart_mm[0]) if len(heart_mm) else bottom_mm
        apex_mm = min(float(np.concatenate(lungs.corners_lps())[:, 2].max()), top_mm)
        whole = "top" not in lungs.cut_off and floor_mm > bottom_mm + 5
        mediastinum = _span(floor_mm, apex_mm, whole)
    abdomen = None
    if len(organs_mm) and len(aorta_mm):
        low_mm = max(bottom_mm, floor_mm - ABDOMEN_MM)
        abdomen = _span(low_mm, floor_mm, bool(lungs) and floor_mm - low_mm >= WHOLE_ABDOMEN_MM)
    return View(mediastinum, abdomen, _carina_lps(structures))


def _levels_mm(structures: Volume, *wanted: Structure) -> Floats:
    """The heights of the slices that show any of these, from the lowest up."""
    shown = sum(np.count_nonzero(structures.voxels == each, axis=(1, 2)) for each in wanted)
    levels = np.flatnonzero(shown * structures.grid.spacing_mm[1] ** 2 >= LEAST_MM2)
    return heights_mm(structures.grid)[levels]


def _ends(scan: Grid) -> Floats:
    """The middle of each face."""
    across = np.diag(scan.shape)
    return np.asarray((np.array(scan.shape) - 1 + np.concatenate([across, -across])) / 2)


def _span(low_mm: float, high_mm: float, whole: bool) -> Span | None:
    return Span(low_mm, high_mm, whole) if high_mm - low_mm >= LEAST_MM else None


def _carina_lps(structures: Volume) -> Floats | None:
    """The ridge between the main bronchi, where they are closest."""
    right, left = (
        points_lps(structures, each) for each in (Structure.RIGHT_BRONCHUS, Structure.LEFT_BRONCHUS)
    )
    if not len(right) or not len(left):
        return None
    gaps_mm, nearest = map(np.asarray, KDTree(right).query(left))
    closest = gaps_mm < gaps_mm.min() + 3
    middle_lps = (left[closest] + right[nearest[closest]]).mean(axis=0) / 2
    return np.asarray(middle_lps) if gaps_mm.min() < WIDEST_CARINA_MM else None
