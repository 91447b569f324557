"""The anatomy stage's scores as figures and tables."""

from pathlib import Path

import numpy as np

from cadnode.analysis.anatomy.labels import Structure
from cadnode.training.anatomy.evaluate import TOLERANCE_MM, Scores
from cadnode.training.common.figures import Table, mean_of, value_tables, write_figures


def figures_of(scores: Scores) -> dict[str, Table]:
    tables = {
        "Lungs: Dice": {name: mean_of(each) for name, each in scores.lung_dice.items()},
        "Lobes: share of points 10 and 20 mm from a seen fissure": _lobes(scores),
        "Structures: Dice over all labelled slices": _structures(scores, 0),
        f"The same, without {TOLERANCE_MM} mm on either side of a label's edge": _structures(
            scores, 2
        ),
    }
    return {title: table for title, table in tables.items() if table}


def write_scorecard(scores: Scores, out: Path) -> str:
    figures = figures_of(scores)
    return write_figures(figures, value_tables(figures), out)


def _lobes(scores: Scores) -> Table:
    by_scan = {name: each for name, each in scores.lobes.items() if len(each[0])}
    if not by_scan:
        return {}
    right, sure = (np.concatenate(each) for each in zip(*by_scan.values(), strict=True))
    return {
        "in the right lobe": mean_of(right),
        "sure enough to be named": mean_of(sure),
        **{f"in the right lobe, {name}": mean_of(each[0]) for name, each in by_scan.items()},
    }


def _structures(scores: Scores, first: int) -> Table:
    """Pooled over the scans; "n" is how many have the structure, labelled or found."""
    table = {}
    for structure in Structure:
        sums = [each[structure][first:] for each in scores.structures.values() if structure in each]
        if sums := [each for each in sums if each[1]]:
            both, either = np.sum(sums, axis=0)[:2]
            table[structure.words] = {"value": float(both / either), "n": len(sums)}
    return table
