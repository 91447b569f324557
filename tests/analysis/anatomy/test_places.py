"""The rules that name a place, on label maps drawn for the purpose."""

from types import SimpleNamespace

import numpy as np
import pytest

from cadnode.analysis.anatomy.labels import Structure
from cadnode.analysis.anatomy.places import is_normal_structure, locate_in_lung
from cadnode.analysis.anatomy.stations import locate_node
from cadnode.analysis.anatomy.view import Span, View
from cadnode.domain.location import Lobe
from cadnode.domain.volume import UPRIGHT, Grid, Volume

GRID = Grid.around([0, 0, 0], (110, 80, 120), UPRIGHT * 2)
X, Y, Z = np.moveaxis(GRID.points_lps(), -1, 0)


def ball(centre_lps, radius_mm=4):
    grid = Grid.around(centre_lps, [2 * radius_mm + 1] * 3, UPRIGHT)
    return Volume(np.linalg.norm(grid.points_lps() - centre_lps, axis=-1) <= radius_mm, grid)


def column(x, y, radius_mm, low_mm, high_mm):
    return (np.hypot(X - x, Y - y) < radius_mm) & (low_mm < Z) & (high_mm > Z)


def drawn(parts):
    return Volume(np.select(list(parts.values()), list(parts)).astype(np.uint8), GRID)


def chest(sure=True, carina_lps=(0, 0, 0)):
    """The carina is at the origin, and the arch passes to its left from 14 to 42 mm above it."""
    right, left = (X < -50) & (X > -100), (X > 70) & (X < 110)
    lobes = drawn(
        {
            Lobe.RLL: right & (Z < Y),
            Lobe.RML: right & (Z < 0),
            Lobe.RUL: right,
            Lobe.LLL: left & (Z < Y),
            Lobe.LUL: left,
        }
    )
    arch = (np.hypot(X - 26 - 0.2 * Y, Z - 28) < 14) & (np.abs(Y) < 45)
    structures = drawn(
        {
            Structure.TRACHEA: column(0, 0, 9, 0, 110),
            Structure.AORTA: column(10, -45, 16, -50, 35) | arch | column(30, 40, 13, -110, 30),
            Structure.SYSTEMIC_VEIN: column(-22, -30, 10, -40, 80),
            Structure.PULMONARY_ARTERY: (np.hypot(X - 32, Z + 10) < 10) & (Y > -45) & (Y < 10),
            Structure.OESOPHAGUS: column(4, 22, 6, -110, 110),
            Structure.HEART: (np.hypot(X, Y + 30) < 48) & (Z < -50),
        }
    )
    view = View(Span(-110, 100, True), None, carina_lps and np.array(carina_lps))
    sure_of_lobe = Volume((lobes.voxels > 0) & sure, GRID)
    return SimpleNamespace(lobes=lobes, sure_of_lobe=sure_of_lobe, structures=structures, view=view)


CHEST = chest()


@pytest.mark.parametrize(
    ("centre_lps", "lobe", "phrase"),
    [
        ((-70, -20, 40), Lobe.RUL, "in the right upper lobe"),
        ((-70, -60, -20), Lobe.RML, "in the right middle lobe"),
        ((90, 30, -30), Lobe.LLL, "in the left lower lobe"),
        ((-104, 30, -30), Lobe.RLL, "in the right lower lobe"),
        ((-70, -50, 3), Lobe.RUL, "in the right upper lobe, at the horizontal fissure"),
        ((-70, -50, 0), None, "at the right horizontal fissure"),
        ((-30, 60, 60), None, "in the right lung"),
    ],
)
def test_lobes(centre_lps, lobe, phrase):
    location = locate_in_lung(CHEST, ball(centre_lps), "left" if centre_lps[0] > 0 else "right")
    assert (location.lobe, location.phrase) == (lobe, phrase)
    assert location.at_fissure == ("fissure" in phrase)


def test_an_unsure_lobe_is_not_named():
    location = locate_in_lung(chest(sure=False), ball((-70, -20, 40)), "right")
    assert (location.lobe, location.phrase) == (None, "in the right lung")


def test_the_aorta_is_no_lesion_but_what_leans_on_it_is():
    assert is_normal_structure(CHEST, ball((30, 40, -20), 10))
    assert not is_normal_structure(CHEST, ball((43, 40, -20), 10))
    assert is_normal_structure(CHEST, ball((43, 40, -20), 10), doubtful=True)


@pytest.mark.parametrize(
    ("centre_lps", "station", "side"),
    [
        ((-18, -5, 95), "1R", "right"),
        ((-14, -10, 60), "2R", "right"),
        ((16, -5, 60), "2L", "left"),
        ((-22, -55, 50), "3A", None),
        ((-8, 18, 50), "3P", None),
        ((-10, -15, 15), "4R", "right"),
        ((-3, -18, -5), "4R", "right"),
        ((17, -3, 6), "4L", "left"),
        ((42, -15, 7), "5", None),
        ((42, -30, 28), "6", None),
        ((0, 3, -18), "7", None),
        ((-8, 26, -80), "8", None),
        ((-32, -5, -8), "10R", "right"),
        ((60, 5, -30), "11L", "left"),
    ],
)
def test_stations(centre_lps, station, side):
    location, found_side = locate_node(CHEST, ball(centre_lps))
    assert (location.station, found_side) == (station, side)


@pytest.mark.parametrize(
    ("anatomy", "centre_lps", "phrase"),
    [
        (chest(carina_lps=None), (-10, -15, 15), "in the mediastinum"),
        (CHEST, (-38.3, 0, -14), "at the right hilum"),
        (CHEST, (0, -70, -90), "in the mediastinum"),
    ],
)
def test_the_region_stands_in_for_an_unsure_station(anatomy, centre_lps, phrase):
    location, _ = locate_node(anatomy, ball(centre_lps, 10))
    assert (location.station, location.phrase) == (None, phrase)
