"""A drawn anatomy, for rules that must not depend on what a network makes of a phantom."""

import numpy as np

from cadnode.analysis.anatomy.finder import Anatomy
from cadnode.analysis.anatomy.labels import Structure
from cadnode.analysis.anatomy.lungs import LEFT, RIGHT, Lungs
from cadnode.analysis.anatomy.overview import Overview
from cadnode.analysis.anatomy.view import Span, View
from cadnode.domain.volume import UPRIGHT, Grid, Volume

GRID = Grid.around([0, 0, 0], (100, 70, 90), UPRIGHT * 2)
AORTA_XY, TRACHEA_XY, KIDNEY_XY = (16, 24), (0, -10), (48, 24)
# The chest lies above this level, and the abdomen below.
FLOOR_MM, APEX_MM = -20, 80


def drawn_anatomy(node_lps=None):
    """An aorta from end to end; above, a trachea between two lungs; below, a kidney."""
    points = GRID.points_lps()
    x, z = points[..., 0], points[..., 2]

    def column(xy, radius_mm):
        return np.linalg.norm(points[..., :2] - xy, axis=-1) < radius_mm

    structures = np.select(
        [column(AORTA_XY, 12), column(TRACHEA_XY, 8) & (z > 20), column(KIDNEY_XY, 16) & (z < -40)],
        [Structure.AORTA, Structure.TRACHEA, Structure.KIDNEY],
    ).astype(np.uint8)
    sides = np.select([x > 36, x < -24], [LEFT, RIGHT]) * (z > FLOOR_MM) * (z < APEX_MM)
    lungs, everywhere = Volume(sides.astype(np.uint8), GRID), np.ones(GRID.shape, bool)
    node = np.linalg.norm(points - node_lps, axis=-1) < 7 if node_lps else ~everywhere
    hu = np.select(
        [sides > 0, structures == Structure.TRACHEA, structures > 0], [-850, -990, 50], -90
    )
    return Anatomy(
        overview=Overview(GRID, hu.astype(np.float32), everywhere),
        lungs=Lungs(lungs, ()),
        lobes=lungs,
        sure_of_lobe=lungs,
        structures=Volume(structures, GRID),
        node_chance=Volume(0.9 * node, GRID),
        normal_chance=Volume(np.isin(structures, (Structure.AORTA, Structure.TRACHEA)) * 1.0, GRID),
        view=View(
            Span(FLOOR_MM, APEX_MM, True), Span(-100, FLOOR_MM, False), np.array([0, -10, 20.0])
        ),
    )
