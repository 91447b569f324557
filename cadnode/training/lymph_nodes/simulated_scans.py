"""Copies of whole scans with simulated nodes and shams, to score a model on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from cadnode.analysis.lymph_nodes.spec import ENLARGED_MM
from cadnode.domain.measure import measure
from cadnode.domain.volume import Floats, Volume
from cadnode.training.lymph_nodes.dataset import Label, Node
from cadnode.training.lymph_nodes.simulation import Kind, draw_lump, insert, is_distinct

# The paper's collection has five or six nodes a patient.
NODES_A_COPY = 6
APART_MM = 30
SHAMS = (Kind.TUBE, Kind.VESSEL, Kind.FAT)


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
