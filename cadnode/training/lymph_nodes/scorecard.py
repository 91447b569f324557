"""An evaluation's figures as Markdown tables, JSON and the experiment's FROC plot."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from cadnode.training.common.figures import markdown_table, value_tables, write_figures
from cadnode.training.lymph_nodes.experiment import CURVE_RATES


def write_scorecard(figures: dict[str, Any], out: Path) -> str:
    """Returns the tables."""
    tables = write_figures(figures, _tables(figures), out)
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
