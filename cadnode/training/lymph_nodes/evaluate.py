"""`cadnode evaluate` for lymph nodes: runs a model over slices, slabs and scans, and scores it."""

import logging
from dataclasses import asdict
from typing import Any

import numpy as np

from cadnode.analysis.lymph_nodes.finder import NodeFinder
from cadnode.analysis.lymph_nodes.model import Model
from cadnode.analysis.task import Options
from cadnode.errors import CadnodeError, NotAnalysableError
from cadnode.training.common.progress import track
from cadnode.training.lymph_nodes.dataset import DataSet
from cadnode.training.lymph_nodes.scan_scores import ScanScores
from cadnode.training.lymph_nodes.slice_scores import see_slabs, see_slices, slice_table

log = logging.getLogger(__name__)


def evaluate(model: Model, data: DataSet, device: str, seed: int) -> dict[str, Any]:
    low_threshold_finder = NodeFinder(
        model, Options(None, device, 0, max_findings=100, min_size_mm=0)
    )
    seen, scores = see_slices(low_threshold_finder, data.slices), ScanScores(low_threshold_finder)
    for number, case in enumerate(track(data.scans, "Scoring scans")):
        try:
            scores.observe(case, np.random.default_rng([seed, number]))
        except NotAnalysableError as error:
            log.warning("Left out %s: %s", case.name, error)
    if not seen and not scores.marks:
        raise CadnodeError("That split has no scans and no slices with enlarged nodes to score.")
    tables = {"Real slices: nodes of 10 mm and more": slice_table(seen)} if seen else {}
    marks = {
        name: [
            {"score": each.score, "centre_lps_mm": each.measurements.centre_lps.tolist()}
            for each in findings
        ]
        for name, findings in scores.marks.items()
    }
    return {
        "model": model.version,
        "tables": tables | (scores.tables() if scores.marks else {}),
        "slabs": see_slabs(low_threshold_finder, data.slabs),
        "slices": [asdict(each) for each in seen],
        "marks": marks,
    }
