"""The entry point of the lymph node task."""

import math

from cadnode.analysis.task import Finder, Options
from cadnode.domain.findings import Region, Subject, Term

# RECIST 1.1: a node is enlarged from this short axis on, and a measurable target from 15 mm.
ENLARGED_MM = 10.0

SUBJECT = Subject(
    task="lymph-nodes",
    title="Enlarged lymph nodes",
    noun="lymph node",
    finding=Term("59441001", "SCT", "Lymph node"),
    # For a search without regions.
    site=Term("22943007", "SCT", "Trunk"),
    window_hu=(50, 400),
    size_bands=(
        (ENLARGED_MM, "under 10 mm"),
        (15, "10 to under 15 mm"),
        (math.inf, "15 mm and over"),
    ),
    grows_by_short_axis=True,
    in_soft_tissue=True,
    regions=(
        Region("mediastinum", Term("72410000", "SCT", "Mediastinum"), "CHEST"),
        Region("abdomen", Term("818981001", "SCT", "Abdomen"), "ABDOMEN"),
    ),
)


def is_enlarged(short_axis_mm: float, least_mm: float | None = None) -> bool:
    """Rounded as it is printed."""
    return round(short_axis_mm, 1) >= (ENLARGED_MM if least_mm is None else least_mm)


def load(options: Options) -> Finder:
    from cadnode.analysis.lymph_nodes.finder import NodeFinder
    from cadnode.analysis.lymph_nodes.model import BUNDLED, load_model

    return NodeFinder(load_model(options.model or BUNDLED), options)
