"""Where lymph nodes are looked for."""

from dataclasses import replace

import numpy as np
import pytest

from cadnode.analysis.anatomy.view import View
from cadnode.analysis.lymph_nodes.regions import LABELS, find_regions
from cadnode.analysis.lymph_nodes.spec import ABDOMEN, MEDIASTINUM, SPEC
from cadnode.errors import NotAnalysableError
from tests.support.anatomies import drawn_anatomy

ANATOMY = drawn_anatomy()


@pytest.fixture(scope="module")
def regions():
    return find_regions(ANATOMY)


@pytest.mark.parametrize(
    ("point_lps", "expected"),
    [
        pytest.param((-14, -18, 40), MEDIASTINUM, id="beside the trachea"),
        pytest.param((-8, 24, -60), ABDOMEN, id="beside the aorta"),
        pytest.param((-14, -18, 70), None, id="at the thoracic inlet"),
        pytest.param((46, 24, 40), None, id="in a lung"),
        pytest.param((44, 24, -60), None, id="in a kidney"),
        pytest.param((0, -40, -60), None, id="in the mesentery"),
        pytest.param((-8, 24, -98), None, id="in the last slices"),
    ],
)
def test_only_the_surroundings_of_airways_and_vessels_are_searched(regions, point_lps, expected):
    assert regions.labels.at(point_lps) == LABELS.get(expected, 0)


def test_coverage_is_the_anatomys_view(regions):
    assert {region: each.whole for region, each in regions.coverage.items()} == {
        MEDIASTINUM: True,
        ABDOMEN: False,
    }
    assert [regions.of(np.array([140, 0, z])) for z in (-30, 40, 95)] == [
        ABDOMEN,
        *2 * [MEDIASTINUM],
    ]


def test_a_region_that_is_not_wanted_is_not_searched():
    regions = find_regions(ANATOMY, [MEDIASTINUM])
    assert list(regions.coverage) == [MEDIASTINUM] and not regions.labels.at((-8, 24, -60))


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ([MEDIASTINUM], "The mediastinum is not"),
        (SPEC.regions, "Neither the mediastinum nor the abdomen"),
    ],
)
def test_what_is_out_of_view_is_named(wanted, message):
    with pytest.raises(NotAnalysableError, match=message):
        find_regions(replace(ANATOMY, view=View(None, None, None)), wanted)
