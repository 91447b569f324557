"""The entry point of the lung nodule task."""

import math

from cadnode.analysis.task import Finder, Options
from cadnode.domain.findings import Subject, Term

SUBJECT = Subject(
    task="nodules",
    title="Lung nodules",
    noun="nodule",
    finding=Term("27925004", "SCT", "Nodule"),
    site=Term("39607008", "SCT", "Lung"),
    window_hu=(-600, 1500),
    # Lung-RADS 2022's bands for solid nodules; past 30 mm a lesion is called a mass.
    size_bands=(
        (6, "under 6 mm"),
        (8, "6 to under 8 mm"),
        (15, "8 to under 15 mm"),
        (30.05, "15 to 30 mm"),
        (math.inf, "a mass, over 30 mm"),
    ),
)


def load(options: Options) -> Finder:
    from cadnode.analysis.nodules.finder import NoduleFinder
    from cadnode.analysis.nodules.model import BUNDLED, load_model

    return NoduleFinder(load_model(options.model or BUNDLED), options)
