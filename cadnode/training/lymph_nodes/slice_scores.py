"""Figures from radiologists' marks on single slices and in slabs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cadnode.analysis.lymph_nodes.candidates import Candidate, find_candidates, heatmap_of
from cadnode.analysis.lymph_nodes.finder import NodeFinder
from cadnode.analysis.lymph_nodes.outlines import outline
from cadnode.analysis.lymph_nodes.slices import axial_slices
from cadnode.analysis.lymph_nodes.spec import ENLARGED_MM
from cadnode.domain.measure import measure
from cadnode.training.common.figures import Table, mean_of
from cadnode.training.common.progress import track
from cadnode.training.lymph_nodes.dataset import Case
from cadnode.training.lymph_nodes.examples import ellipse_radius

TOP = 3


@dataclass(frozen=True)
class Seen:
    """What became of one mark."""

    image: str
    patient: str
    region: str
    # Of the first candidate within the radiologist's ellipse, counted from 1.
    rank: int | None
    # Ours less the radiologist's. Without a candidate there, we outline at the mark's own centre.
    short_error_mm: float


def see_slices(finder: NodeFinder, cases: Sequence[Case]) -> list[Seen]:
    """The whole slice is searched, since in this window no region can be made out."""
    seen, settings = [], finder.model.settings
    for case in track(cases, "Scoring slices"):
        ct = case.read_hu()
        slices = axial_slices(ct, settings, None, finder.device)
        heatmap = heatmap_of(finder.detector, slices, finder.device)
        candidates = find_candidates(heatmap, settings, None)
        for node in (node for node in case.measured if node.short_mm >= ENLARGED_MM):
            hits = (
                i for i, c in enumerate(candidates, 1) if ellipse_radius(node, c.centre_lps) < 1
            )
            rank = next(hits, None)
            start: Candidate = candidates[rank - 1] if rank else heatmap.at(node.centre_lps)
            mask = outline(finder.outliner, settings, slices, start, ct.grid, finder.device)
            short_mm = measure(mask, ct).short_axis_mm if mask else 0
            seen.append(Seen(case.name, case.patient, node.region, rank, short_mm - node.short_mm))
    return seen


def slice_table(seen: Sequence[Seen]) -> Table:
    def top(some: Sequence[Seen], most: int = TOP) -> list[bool]:
        return [each.rank is not None and each.rank <= most for each in some]

    def by_patient(some: Sequence[Seen]) -> list[float]:
        grouped = defaultdict(list)
        for each in some:
            grouped[each.patient].append(each)
        return [float(np.mean(top(own))) for own in grouped.values()]

    table = {
        f"in the top {TOP}, by mark": mean_of(top(seen)),
        f"in the top {TOP}, by patient": mean_of(by_patient(seen)),
        **{f"in the top {most}, by mark": mean_of(top(seen, most)) for most in (1, 10)},
    }
    for region in sorted({each.region for each in seen}):
        own = [each for each in seen if each.region == region]
        table[f"{region}: in the top {TOP}, by mark"] = mean_of(top(own))
        table[f"{region}: in the top {TOP}, by patient"] = mean_of(by_patient(own))
    errors_mm = np.array([each.short_error_mm for each in seen])
    for name, values in (("error", np.abs(errors_mm)), ("bias", errors_mm)):
        table[f"short axis: median {name} in mm"] = {"value": np.median(values), "n": len(seen)}
    return table | {"short axis: within 2 mm": mean_of(np.abs(errors_mm) <= 2)}


def see_slabs(finder: NodeFinder, cases: Sequence[Case]) -> list[dict[str, Any]]:
    """For each mark, what the whole pipeline says at its place, however faintly."""
    rows = []
    for case in cases:
        detections = finder.analyse(case.read_hu(), None)
        shown = [finding for finding in detections.findings if finder.shows(finding)]
        for node in case.nodes:
            on_it = [f for f in detections.findings if node.holds(f.measurements.centre_lps)]
            best = max(on_it, key=lambda finding: finding.score, default=None)
            ranks = (i for i, c in enumerate(detections.candidates, 1) if node.holds(c.centre_lps))
            rows.append(
                {
                    "slab": case.name,
                    "short axis": node.short_mm,
                    "candidate": next(ranks, None),
                    "score": best and round(best.score, 2),
                    "our short axis": best and round(best.measurements.short_axis_mm, 1),
                    "reported": any(finding in shown for finding in on_it),
                    "all marks in the slab": len(shown),
                }
            )
    return rows
