from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cadnode.analysis.lymph_nodes.regions import find_regions
from cadnode.domain.measure import measure
from cadnode.domain.volume import UPRIGHT, Grid, Volume
from cadnode.training.lymph_nodes.dataset import Label, Node
from cadnode.training.lymph_nodes.examples import ellipse_radius
from cadnode.training.lymph_nodes.simulation import Kind, as_node, draw_lump, insert, is_distinct
from cadnode.training.lymph_nodes.sites import sites_in_scan
from cadnode.training.lymph_nodes.swelling import Swelling
from tests.support.anatomies import FLOOR_MM, TRACHEA_XY, drawn_anatomy

SEEDS, CENTRE = st.integers(0, 2**31), np.zeros(3)


def fat(slice_mm=2.0, hu=-90):
    grid = Grid.around(CENTRE, (100 // slice_mm, 130, 130), UPRIGHT * (slice_mm, 1, 1))
    return Volume(np.full(grid.shape, hu, np.float32), grid)


def test_sizes_follow_the_collections():
    rng = np.random.default_rng(0)
    axes_mm = [
        np.linalg.norm(draw_lump(Kind.NODE, CENTRE, rng).axes_mm, axis=0) for _ in range(2000)
    ]
    long_mm, short_mm, _ = 2 * np.transpose(axes_mm)
    assert np.percentile(short_mm, [5, 50, 95]) == pytest.approx([9, 13.5, 26], rel=0.08)
    assert np.median(long_mm / short_mm) == pytest.approx(1.46, rel=0.04)


@given(SEEDS, st.sampled_from([1.0, 2.5, 5.0]))
def test_a_node_in_plain_fat_is_where_and_as_large_as_its_mask_says(seed, slice_mm):
    ct, lump = fat(slice_mm), draw_lump(Kind.NODE, CENTRE, np.random.default_rng(seed))
    mask = insert(ct, replace(lump, core_hu=0, mottle_hu=0, contact=1))
    measured, node = measure(mask, ct, by_short_axis=True), as_node(mask)
    assert 0 < measured.mean_hu < 135 and measured.distance_mm(CENTRE) < 0.25 * node.short_mm
    assert node.short_mm == pytest.approx(measured.short_axis_mm, rel=0.2)
    bright = ct.voxels > (measured.mean_hu - 90) / 2
    assert (bright ^ mask.on(ct.grid)).sum() < 0.2 * mask.voxels.sum()


@given(SEEDS)
def test_a_node_does_not_grow_inside_an_organ(seed):
    ct = fat(hu=100)
    lump = replace(draw_lump(Kind.NODE, CENTRE, np.random.default_rng(seed)), contact=0.9)
    assert insert(ct, lump) is None and (ct.voxels == 100).all()


@given(SEEDS)
def test_no_sham_is_an_enlarged_node(seed):
    sizes = {}
    for kind in (Kind.SMALL, Kind.TUBE, Kind.VESSEL, Kind.FAT):
        ct, lump = fat(1.0), draw_lump(kind, CENTRE, np.random.default_rng(seed))
        mask = insert(ct, replace(lump, contact=1))
        points_lps = mask.grid.to_lps(np.argwhere(mask.voxels))
        sizes[kind] = as_node(mask).short_mm, np.ptp(points_lps, 0).max(), ct.at(points_lps).mean()
    assert sizes[Kind.SMALL][0] < 8 and sizes[Kind.FAT][2] < -40
    assert min(sizes[Kind.TUBE][1], sizes[Kind.VESSEL][1]) > 80


def test_a_marks_ellipse_runs_through_the_ends_of_its_axes():
    ends_lps = np.array([[-6, 0, 0], [14, 0, 0], [0, -4, 0], [0, 7, 0]]) @ [
        [0.6, 0.8, 0],
        [-0.8, 0.6, 0],
        [0, 0, 1],
    ]
    node = Node(ends_lps.mean(axis=0), 11, Label.RADIOLOGIST, axes_lps=ends_lps)
    assert ellipse_radius(node, np.array([*ends_lps, CENTRE])) == pytest.approx([1, 1, 1, 1, 0])


@pytest.mark.parametrize(("around_hu", "expected"), [(-90, True), (170, True), (40, False)])
def test_a_node_is_distinct_in_fat_and_in_blood_but_not_in_its_like(around_hu, expected):
    ct = fat(hu=around_hu)
    ball = Volume(np.linalg.norm(ct.grid.points_lps(), axis=-1) < 7, ct.grid)
    ct.voxels[ball.voxels] = 55
    assert is_distinct(ct, ball) is expected


def test_sites_lie_in_fat_and_most_of_them_by_the_trachea():
    anatomy = drawn_anatomy()
    scan = Volume(anatomy.overview.hu, anatomy.overview.grid)
    sites_lps = sites_in_scan(scan, anatomy, find_regions(anatomy))
    assert set(scan.at(sites_lps)) == {-90} and (sites_lps[:, 2] < FLOOR_MM).any()
    assert np.median(np.linalg.norm(sites_lps[:, :2] - TRACHEA_XY, axis=1)) < 25


@pytest.mark.parametrize("factor", [1, 2])
def test_swelling_enlarges_a_node_and_pushes_its_neighbour_aside(factor):
    grid = Grid.around(CENTRE, (50, 50, 50), UPRIGHT)
    node, vessel = (np.linalg.norm(grid.points_lps() - at, axis=-1) < 4 for at in (0, (11, 0, 0)))
    swollen = [
        Swelling(CENTRE, 5, factor).applied_to(Volume(each.astype(np.float32), grid)).voxels
        for each in (node, vessel)
    ]
    assert swollen[0].sum() == pytest.approx(factor**3 * node.sum(), rel=0.1)
    assert swollen[1].sum() == pytest.approx(vessel.sum(), rel=0.1)
