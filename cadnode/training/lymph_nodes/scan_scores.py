"""Figures from whole scans. Radiologists', model-labelled and simulated nodes are kept apart."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from cadnode.analysis.anatomy.finder import load_anatomy
from cadnode.analysis.lymph_nodes.finder import NodeFinder
from cadnode.analysis.lymph_nodes.regions import find_regions
from cadnode.analysis.lymph_nodes.spec import ENLARGED_MM, is_enlarged
from cadnode.domain.findings import Detections, Finding
from cadnode.domain.measure import measure
from cadnode.domain.volume import Floats, Volume
from cadnode.training.common.figures import Table, mean_of
from cadnode.training.common.froc import MISSED, sensitivities, threshold_at
from cadnode.training.lymph_nodes.dataset import Case, Label, Node
from cadnode.training.lymph_nodes.simulation import Kind, draw_lump, insert, is_distinct
from cadnode.training.lymph_nodes.sites import sites_in_scan

RATES = (1, 3, 6)
# The paper's collection has five or six nodes a patient.
NODES_A_COPY, COPIES = 6, 4
APART_MM = 30
SHAMS = (Kind.TUBE, Kind.VESSEL, Kind.FAT)


@dataclass(frozen=True)
class Outcome:
    """What became of one node."""

    node: Node
    candidate: bool
    # Of the best finding on it, whatever its size.
    score: float
    short_mm: float

    @property
    def reported_score(self) -> float:
        return self.score if is_enlarged(self.short_mm) else MISSED


@dataclass
class ScanScores:
    """`low_threshold_finder` is a finder that lists every candidate that it can outline."""

    low_threshold_finder: NodeFinder
    outcomes: dict[Label, list[Outcome]] = field(default_factory=lambda: defaultdict(list))
    # These are of the unaltered scans, by name.
    marks: dict[str, list[Finding]] = field(default_factory=dict)
    false_scores: list[float] = field(default_factory=list)
    shams_marked: list[bool] = field(default_factory=list)

    def observe(self, case: Case, rng: Generator) -> None:
        ct = case.read_hu()
        anatomy = load_anatomy(device=str(self.low_threshold_finder.device))
        detections = self.low_threshold_finder.analyse(ct, found := anatomy.find(ct))
        self.marks[case.name] = [
            each for each in detections.findings if self.low_threshold_finder.shows(each)
        ]
        self._score(detections, case.nodes)
        self.false_scores += [
            each.score
            for each in detections.findings
            if is_enlarged(each.measurements.short_axis_mm)
            and not any(node.holds(each.measurements.centre_lps) for node in case.nodes)
            # Where one region was read in full, nothing is known of the other.
            and each.region
            and case.region in ("", each.region.name)
        ]
        if case.region:
            return
        regions = find_regions(found)
        sites_lps = sites_in_scan(ct, regions)
        for _ in range(COPIES if len(sites_lps) else 0):
            copy, nodes, shams_lps = with_simulated(ct, sites_lps, case.nodes, rng)
            detections = self.low_threshold_finder.analyse(copy, anatomy.find(copy))
            self._score(
                detections, [replace(n, region=regions.of(n.centre_lps).name) for n in nodes]
            )
            shown = [each for each in detections.findings if self.low_threshold_finder.shows(each)]
            self.shams_marked += [any(f.mask.at(place) for f in shown) for place in shams_lps]

    def tables(self) -> dict[str, Table]:
        scans, threshold = len(self.marks), self.low_threshold_finder.model.scoring.threshold
        false = np.array(self.false_scores)
        unaltered = {
            "marks a scan": mean_of([len(marks) for marks in self.marks.values()]),
            "on no labelled node": {"value": np.sum(false >= threshold) / scans, "n": scans},
        }
        for rate in RATES:
            least = max(threshold_at(rate, false, scans), 0)
            unaltered[f"min_score for {rate} of those a scan"] = {"value": least, "n": scans}
        tables = {"Unaltered scans": unaltered}

        def found(some: Sequence[Outcome], rate: float) -> dict[str, float]:
            scores = np.array([each.reported_score for each in some])
            return {"value": sensitivities(scores, false, scans, [rate])[0], "n": len(some)}

        for label, every in self.outcomes.items():
            table = {
                "among the candidates": mean_of([each.candidate for each in every]),
                **{f"reported at {rate} false marks a scan": found(every, rate) for rate in RATES},
                "reported at the threshold": mean_of(
                    [e.reported_score >= threshold for e in every]
                ),
                "above it, but measured under 10 mm": mean_of(
                    [each.score >= threshold > each.reported_score for each in every]
                ),
            }
            groups = defaultdict(list)
            for each in every:
                groups[each.node.region].append(each)
                if label is Label.SIMULATED:
                    groups["distinct" if each.node.distinct else "indistinct"].append(each)
            for name in sorted(groups.keys() - {""}):
                table[f"{name}: reported at 3 false marks a scan"] = found(groups[name], 3)
            if errors_mm := [abs(e.short_mm - e.node.short_mm) for e in every if e.short_mm]:
                error = {"value": float(np.median(errors_mm)), "n": len(errors_mm)}
                table["short axis: median error in mm"] = error
            if label is Label.SIMULATED and self.shams_marked:
                table["sham edits that were marked"] = mean_of(self.shams_marked)
            tables[f"Nodes of 10 mm and more in scans: {label}"] = table
        return tables

    def _score(self, detections: Detections, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.short_mm >= ENLARGED_MM and node.label is not Label.UNSURE:
                on_it = [f for f in detections.findings if node.holds(f.measurements.centre_lps)]
                best = max(on_it, key=lambda finding: finding.score, default=None)
                candidate = any(node.holds(mark.centre_lps) for mark in detections.candidates)
                sized = (best.score, best.measurements.short_axis_mm) if best else (MISSED, 0)
                self.outcomes[node.label].append(Outcome(node, candidate, *sized))


def with_simulated(
    ct: Volume, sites_lps: Floats, real: Sequence[Node], rng: Generator
) -> tuple[Volume, list[Node], list[Floats]]:
    """A copy with enlarged nodes and shams, clear of each other; the nodes; the shams' places."""
    copy, taken_lps = Volume(ct.voxels.copy(), ct.grid), [node.centre_lps for node in real]
    nodes, shams_lps = [], []
    # Shams go first, since a long one could run through a node.
    for kind in (*SHAMS, *[Kind.NODE] * NODES_A_COPY):
        for site_lps in rng.choice(sites_lps, 60):
            if any(np.linalg.norm(site_lps - other) < APART_MM for other in taken_lps):
                continue
            if mask := insert(copy, draw_lump(kind, site_lps, rng, ENLARGED_MM)):
                taken_lps.append(site_lps)
                if kind is Kind.NODE:
                    sizes = measure(mask, copy, by_short_axis=True)
                    axes_lps = np.concatenate([sizes.long_axis_lps, sizes.short_axis_lps])
                    node = Node(
                        sizes.centre_lps, sizes.short_axis_mm, Label.SIMULATED, "", axes_lps
                    )
                    nodes.append(replace(node, distinct=is_distinct(copy, mask)))
                else:
                    shams_lps.append(site_lps)
                break
    return copy, nodes, shams_lps
