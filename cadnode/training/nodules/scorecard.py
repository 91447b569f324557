"""An evaluation's figures as Markdown tables, JSON and a FROC plot."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from cadnode.training.common.figures import markdown_table, value_tables, write_figures
from cadnode.training.common.froc import CPM_RATES
from cadnode.training.nodules.detection_scores import CURVE_RATES


def write_scorecard(figures: dict[str, Any], out: Path) -> str:
    """Returns the tables."""
    tables = write_figures(figures, _tables(figures), out)
    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, each in {"as reported": figures["detection"], **figures.get("views", {})}.items():
        axes.step(
            CURVE_RATES,
            each["curve"],
            where="post",
            label=f"{name}: CPM {each['cpm']['value']:.3f}",
        )
    intervals = figures["detection"]["sensitivity_at_false_marks"].values()
    axes.fill_between(
        CPM_RATES,
        [each["low"] for each in intervals],
        [each["high"] for each in intervals],
        alpha=0.12,
    )
    axes.set(xscale="log", ylim=(0, 1), xlabel="False marks a scan", ylabel="Sensitivity")
    axes.set_xticks(CPM_RATES, [f"{rate:g}" for rate in CPM_RATES])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(out / "froc.png", dpi=110)
    return tables


def _tables(figures: dict[str, Any]) -> Iterator[str]:
    if counts := figures.get("counts"):
        yield markdown_table(
            ("Marks", "Count"), ((name.replace("_", " "), n) for name, n in counts.items())
        )
    found = figures["detection"]
    yield markdown_table(
        (
            f"Detection: {found['nodules']} nodules, {found['scans']} whole scans",
            "Value (95% interval)",
        ),
        [
            ("CPM", _interval(found["cpm"])),
            *(
                (f"Sensitivity at {rate} false marks a scan", _interval(each))
                for rate, each in found["sensitivity_at_false_marks"].items()
            ),
            *(
                (f"At the threshold: {name.replace('_', ' ')}", f"{value:.3f}")
                for name, value in found.get("at_the_threshold", {}).items()
            ),
        ],
    )
    if kinds := found["sensitivity_at_1_false_mark"]:
        yield markdown_table(
            ("Kind", "Nodules", "Sensitivity at 1 false mark"),
            ((kind, each["nodules"], _interval(each)) for kind, each in kinds.items()),
        )
    if views := figures.get("views"):
        yield markdown_table(
            ("Random views alone", "CPM"),
            ((name, _interval(each["cpm"])) for name, each in views.items()),
        )
    yield from value_tables(figures.get("tables", {}))


def _interval(figure: dict[str, float]) -> str:
    return "{value:.3f} ({low:.2f} to {high:.2f})".format(**figure)
