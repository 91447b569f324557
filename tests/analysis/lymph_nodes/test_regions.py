"""Where lymph nodes are looked for, and the slices that the networks are given."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cadnode.analysis.lymph_nodes.regions import ABDOMEN, MEDIASTINUM, find_regions
from cadnode.analysis.lymph_nodes.settings import Settings
from cadnode.analysis.lymph_nodes.slices import axial_slices
from cadnode.domain.volume import UPRIGHT, Grid, Volume
from cadnode.errors import NotAnalysableError
from cadnode.imaging.phantom import NODES, NODULES, chest
from cadnode.imaging.pixels import decode
from cadnode.training.common.series import read_stack
from cadnode.training.lymph_nodes.dataset import read_dataset
from tests.support.analysis import anatomy_of

CHEST = chest(spacing_zyx_mm=(2.5, 2, 2))


def between(low_mm, high_mm):
    return CHEST.part(CHEST.grid.box_around(np.array([[-200, -200, low_mm], [200, 200, high_mm]])))


def test_the_mediastinum_lies_between_the_lungs_and_in_front_of_the_spine():
    regions = find_regions(anatomy_of(CHEST))
    assert regions.whole == {MEDIASTINUM: True, ABDOMEN: False}
    assert regions.labels.at(NODES[0][0]) == MEDIASTINUM
    assert regions.labels.at([0, 30, -135]) == ABDOMEN
    for lung_spine_or_wall in (NODULES[0][0], (0, 100, 40), (150, 0, 40), (0, -115, 40)):
        assert not regions.labels.at(lung_spine_or_wall)
    assert regions.of(np.array([140, 0, 40])).name == "mediastinum"


@pytest.mark.parametrize("ends_mm", [(-20, 150), (-150, 60)])
def test_a_mediastinum_that_is_cut_off_is_not_whole(ends_mm):
    assert find_regions(anatomy_of(between(*ends_mm))).whole[MEDIASTINUM] is False


def test_storage_order_does_not_change_the_regions():
    grid = Grid.around([0, 0, 0], CHEST.grid.shape, CHEST.grid.steps_lps * (-1, -1, 1))
    turned, upright = (
        find_regions(anatomy_of(Volume(CHEST.voxels[::-1, ::-1], grid))),
        find_regions(anatomy_of(CHEST)),
    )
    assert np.array_equal(turned.labels.voxels, upright.labels.voxels)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("SPIE-AAPM_LUNGx-CT004", {MEDIASTINUM: True, ABDOMEN: False}),
        ("HCC-TACE-Seg_HCC_015_s103", {ABDOMEN}),
        ("tilt_minus18_Philips_phantom", None),
    ],
)
def test_real_scans(ct_data, name, expected):
    scan = decode(read_stack(path for path in (ct_data / "dicom" / name).iterdir()))
    if not expected:
        with pytest.raises(NotAnalysableError, match="Neither the mediastinum nor the abdomen"):
            find_regions(anatomy_of(scan))
    elif isinstance(expected, set):
        regions = find_regions(anatomy_of(scan))
        assert expected <= regions.whole.keys() and not regions.whole.get(MEDIASTINUM)
    else:
        assert find_regions(anatomy_of(scan)).whole == expected


def test_the_regions_hold_every_model_labelled_node(ct_data):
    cases = [case for case in read_dataset(ct_data).scans if len(case.nodes) > 2]
    assert len(cases) >= 3
    for case in cases:
        labels = find_regions(anatomy_of(case.read_hu())).labels
        assert all(labels.at(node.centre_lps) for node in case.nodes), case.name


@pytest.mark.parametrize(
    "steps",
    [
        UPRIGHT * (0.7, 0.8, 0.8),
        UPRIGHT * (-5, 0.7, -0.9),
        UPRIGHT[:, [2, 0, 1]] * (1.5, -1, 1),
        UPRIGHT * (2, 1, 1) + np.outer([0, 0.6, 0], [1, 0, 0]),
        Rotation.from_euler("xz", [15, 20], degrees=True).as_matrix() @ UPRIGHT,
    ],
    ids=["thin", "thick and mirrored", "sagittal", "gantry tilt", "oblique"],
)
def test_axial_slices_keep_everything_in_place(steps):
    grid, slope = Grid.around([3, 4, 5], (40, 44, 48), steps), [10, -7, 13]
    slices = axial_slices(Volume(grid.points_lps() @ slope, grid), Settings())
    assert np.allclose(slices.grid.steps_lps, UPRIGHT * [slices.grid.spacing_mm[0], 1, 1])
    points_lps = slices.grid.points_lps()
    inner = np.linalg.norm(points_lps - [3, 4, 5], axis=-1) < 9
    assert slices.voxels[inner] == pytest.approx(points_lps[inner] @ slope, abs=0.6)


def test_thick_slices_are_not_interpolated():
    grid = Grid.around([0, 0, 1.3], (9, 30, 30), UPRIGHT * (5, 1, 1))
    striped = np.broadcast_to(np.arange(9)[:, None, None] % 2 * 100, grid.shape).astype(np.int16)
    searched = Volume(np.ones((1, 1, 1), bool), Grid.around([0, 0, 14], (1, 1, 1), UPRIGHT * 3))
    assert set(np.unique(axial_slices(Volume(striped, grid), Settings(), searched).voxels)) == {
        0,
        100,
    }
