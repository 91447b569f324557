"""`cadnode evaluate` for lymph nodes: gathers the figures, and writes tables, JSON and a plot."""

import json
import logging
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cadnode.analysis.lymph_nodes.finder import NodeFinder
from cadnode.analysis.lymph_nodes.model import Model
from cadnode.analysis.task import Options
from cadnode.errors import CadnodeError, NotAnalysableError
from cadnode.training.lymph_nodes.dataset import DataSet
from cadnode.training.lymph_nodes.experiment import CURVE_RATES
from cadnode.training.lymph_nodes.scan_scores import ScanScores
from cadnode.training.lymph_nodes.slice_scores import see_slabs, see_slices, slice_table
from cadnode.training.progress import track
from cadnode.training.scorecard import markdown_table, value_tables

log = logging.getLogger(__name__)


def evaluate(model: Model, data: DataSet, device: str, seed: int) -> dict[str, Any]:
    keen = NodeFinder(model, Options(None, device, 0, max_findings=100, min_size_mm=0))
    seen, scores = see_slices(keen, data.slices), ScanScores(keen)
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
        "slabs": see_slabs(keen, data.slabs),
        "slices": [asdict(each) for each in seen],
        "marks": marks,
    }


def write_figures(figures: dict[str, Any], out: Path) -> str:
    """Returns the tables."""
    tables = "\n".join(_tables(figures))
    (out / "figures.json").write_text(json.dumps(figures, indent=2) + "\n")
    (out / "tables.md").write_text(tables)
    if regions := figures.get("experiment"):
        figure = Figure(figsize=(6 * len(regions), 4.6), layout="constrained")
        for axes, name in zip(
            figure.subplots(1, len(regions), squeeze=False)[0], regions, strict=True
        ):
            for label, each in regions[name]["models"].items():
                style = {"first": ":", "joint": "--"}.get(label[:5], "-")
                legend = f"{label}: AUC {each['auc']:.3f}"
                axes.step(CURVE_RATES, each["curve"], style, where="post", label=legend)
            axes.set(title=name, ylim=(0, 1.02), xlabel="False marks a scan", ylabel="Sensitivity")
            axes.legend(loc="lower right", fontsize=7)
        figure.savefig(out / "froc.png", dpi=110)
    return tables


def _tables(figures: dict[str, Any]) -> Iterator[str]:
    yield from value_tables(figures.get("tables", {}))
    if slabs := figures.get("slabs"):
        yield markdown_table(list(slabs[0]), (row.values() for row in slabs))
    for name, region in figures.get("experiment", {}).items():
        title = "{}: {scans} scans, {nodes} nodes, {false_candidates} false".format(name, **region)
        yield markdown_table(
            (title, "AUC", "At 3 false marks", "At 6", "Fisher's p against the first stage"),
            (
                (
                    label,
                    *(f"{each[key]:.3f}" for key in ("auc", "at_3", "at_6")),
                    "" if each["p"] is None else f"{each['p']:.2g}",
                )
                for label, each in region["models"].items()
            ),
        )
