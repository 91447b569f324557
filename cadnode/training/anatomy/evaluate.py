"""Scoring the anatomy stage, as the node runs it, against a data set's labels."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from cadnode.analysis.anatomy.finder import Anatomy, AnatomyFinder
from cadnode.analysis.anatomy.labels import ABDOMINAL, Structure
from cadnode.analysis.anatomy.overview import AERATED_HU
from cadnode.domain.location import Lobe
from cadnode.domain.volume import Floats, Mask, Volume
from cadnode.errors import NotAnalysableError
from cadnode.training.anatomy.dataset import STRUCTURES, Case, Trace
from cadnode.training.anatomy.fissure_labels import along
from cadnode.training.anatomy.shape_labels import (
    SOFT_TISSUE_HU,
    DrawnSlice,
    drawn_slices,
)
from cadnode.training.common.figures import dice
from cadnode.training.common.progress import track

log = logging.getLogger(__name__)
OFFSETS_MM = (10, 20)
# How far the shapes may be from the true edge.
TOLERANCE_MM = 2


@dataclass
class Scores:
    """By scan."""

    lung_dice: dict[str, float] = field(default_factory=dict)
    # For each point beside a seen fissure: whether its lobe is right, and whether it is sure.
    lobes: dict[str, tuple[Mask, Mask]] = field(default_factory=dict)
    # For each structure: twice the overlap and the sum of sizes; then the same without the rim.
    structures: dict[str, dict[Structure, Floats]] = field(default_factory=dict)


def evaluate(finder: AnatomyFinder, cases: list[Case]) -> Scores:
    scores = Scores()
    for case in track(cases, "Scoring scans"):
        try:
            hu = case.read_hu()
        except NotAnalysableError as error:
            log.warning("Left out %s: %s", case.name, error)
            continue
        score_case(scores, case, hu, finder.find(hu))
    return scores


def score_case(scores: Scores, case: Case, hu: Volume, anatomy: Anatomy) -> None:
    if theirs := case.read_lungs():
        depth = theirs.grid.shape[0]
        planes = (
            theirs.grid.part((slice(z, z + 1), slice(None), slice(None))) for z in range(depth)
        )
        ours = np.concatenate([anatomy.lobes.on(plane) > 0 for plane in planes])
        scores.lung_dice[case.name] = dice(ours, theirs.voxels)
    if beside := list(_beside_fissures(case.traces)):
        points_lps = np.array([point_lps for point_lps, _ in beside])
        found = anatomy.lobes.at(points_lps)
        right = np.array([lobe in lobes for lobe, (_, lobes) in zip(found, beside, strict=True)])
        # A point past the lung's edge is in no lobe.
        in_lung = (found > 0) & (hu.nearest(points_lps) < AERATED_HU)
        scores.lobes[case.name] = right[in_lung], anatomy.sure_of_lobe.at(points_lps)[in_lung] > 0
    sums: dict[Structure, Floats] = defaultdict(lambda: np.zeros(4))
    for drawn in drawn_slices(case.shapes):
        for structure, counts in _overlaps(drawn, hu, anatomy):
            sums[structure] += counts
    scores.structures[case.name] = dict(sums)


def _beside_fissures(traces: tuple[Trace, ...]) -> Iterator[tuple[Floats, set[Lobe]]]:
    """Points 10 and 20 mm to either side of the seen traces, and the lobes that each may be in.

    A point is left out if it is nearer to another fissure of its slice than 10 mm, or past one.
    """
    for trace in (each for each in traces if each.seen):
        others = [
            along(each, 1)
            for each in traces
            if each.horizontal != trace.horizontal
            and each.points_lps[0, 0] == trace.points_lps[0, 0]
        ]
        other = KDTree(np.concatenate(others)) if others else None
        if trace.left:
            above, below = {Lobe.LUL}, {Lobe.LLL}
        elif trace.horizontal:
            above, below = {Lobe.RUL}, {Lobe.RML}
        else:
            above, below = {Lobe.RUL, Lobe.RML}, {Lobe.RLL}
        for start, end in pairwise(along(trace, 5)):
            # Traces run from back to front, so this points up and forward.
            normal = np.cross(end - start, [1, 0, 0]) / np.linalg.norm(end - start)
            for offset_mm in (*OFFSETS_MM, *np.negative(OFFSETS_MM)):
                path_lps = (start + end) / 2 + np.linspace(0, offset_mm, 21)[:, None] * normal
                if other:
                    clear_mm = np.asarray(other.query(path_lps)[0])
                    if clear_mm.min() < 1.5 or clear_mm[-1] < min(OFFSETS_MM):
                        continue
                yield path_lps[-1], above if offset_mm > 0 else below


def _overlaps(
    drawn: DrawnSlice, hu: Volume, anatomy: Anatomy
) -> Iterator[tuple[Structure, Floats]]:
    """In the scan's own pixels: soft tissue, but neither unsure nor in two structures' shapes."""
    level = round(hu.grid.to_index([*drawn.shapes[0].field_xy, drawn.z_mm])[0])
    if not 0 <= level < hu.grid.shape[0]:
        return
    plane = hu.part((slice(level, level + 1), slice(None), slice(None)))
    points_lps, values = plane.grid.points_lps()[0], plane.voxels[0]
    in_field = drawn.past_field_mm(points_lps[..., :2]) < 0
    has_organs = bool(drawn.structures & {*ABDOMINAL.values()})
    kept = (values > SOFT_TISSUE_HU) & (in_field | has_organs)
    points_lps, in_field = points_lps[kept], in_field[kept]
    found, sure = anatomy.structures.at(points_lps), ~drawn.unsure(points_lps[:, :2])
    distances_mm = {
        each: drawn.distance_mm(each, points_lps[:, :2]) for each in STRUCTURES.values()
    }
    organs = set(ABDOMINAL.values())
    for group, scored in ((distances_mm.keys() - organs, in_field), (organs, has_organs)):
        single = sum(distances_mm[each] < 0 for each in group) < 2
        for structure in group:
            counted = scored & sure & single
            ours, theirs = (found == structure)[counted], distances_mm[structure][counted] < 0
            clear = np.abs(distances_mm[structure][counted]) > TOLERANCE_MM
            both, either = 2 * (ours & theirs), ours.astype(int) + theirs
            yield (
                structure,
                np.array([both.sum(), either.sum(), both[clear].sum(), either[clear].sum()]),
            )
