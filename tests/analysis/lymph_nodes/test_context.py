"""What the anatomy adds to the candidates, and what it rejects."""

from dataclasses import replace

import numpy as np
import pytest

from cadnode.analysis.anatomy.labels import Structure
from cadnode.analysis.lymph_nodes.candidates import Heatmap
from cadnode.analysis.lymph_nodes.context import (
    candidates_in,
    is_lung_lesion,
    is_named_structure,
    is_pericardial_recess,
)
from cadnode.analysis.lymph_nodes.regions import find_regions
from cadnode.analysis.lymph_nodes.settings import Settings
from cadnode.domain.volume import Volume
from tests.support.anatomies import AORTA_XY, GRID, drawn_anatomy

NODE, AORTA, FAT, LUNG = (-14, -24, 40), (*AORTA_XY, 40), (-8, 20, 50), (60, 0, 40)
ANATOMY = drawn_anatomy(NODE)


def ball(centre_lps):
    return Volume(np.linalg.norm(GRID.points_lps() - centre_lps, axis=-1) < 7, GRID)


def test_a_vessel_is_no_candidate_and_a_node_is_one_without_a_peak():
    bumps = [2 - 0.2 * ((GRID.points_lps() - peak) ** 2).sum(axis=-1) for peak in (AORTA, FAT)]
    logits = np.max(bumps, axis=0).clip(min=-8)
    heatmap = Heatmap(Volume(logits, GRID), Volume(np.full(GRID.shape, 14.0), GRID))
    searched = find_regions(ANATOMY).labels
    fat, node = candidates_in(ANATOMY, searched, heatmap, Settings(anatomy_weight=1))
    assert np.array([fat.centre_lps, node.centre_lps]) == pytest.approx(
        np.array([FAT, NODE]), abs=1
    )
    assert fat.context < -3 and node.context > 2


def test_an_outline_on_a_vessel_is_that_vessel():
    assert is_named_structure(ball(AORTA), ANATOMY) and not is_named_structure(ball(NODE), ANATOMY)


@pytest.mark.parametrize(
    ("centre_lps", "hu", "expected"),
    [((0, 24, 40), 5, True), ((0, 24, 40), 40, False), (NODE, 5, False)],
    ids=["fluid against the aorta", "tissue against the aorta", "a dark node in fat"],
)
def test_fluid_against_the_aorta_is_a_pericardial_recess(centre_lps, hu, expected):
    ct = Volume(np.full(GRID.shape, hu), GRID)
    wide_aorta = Volume((GRID.points_lps()[..., 0] > 2) * Structure.AORTA, GRID)
    anatomy = replace(ANATOMY, structures=wide_aorta)
    assert is_pericardial_recess(ball(centre_lps), ct, anatomy) is expected


def test_a_lump_in_the_lung_is_no_node_even_where_that_lung_is_dense():
    aerated, dense = Volume(ANATOMY.overview.hu, GRID), Volume(np.full(GRID.shape, 30), GRID)
    assert is_lung_lesion(ball(LUNG), aerated, None) and is_lung_lesion(ball(LUNG), dense, ANATOMY)
    assert not is_lung_lesion(ball(NODE), aerated, ANATOMY)
