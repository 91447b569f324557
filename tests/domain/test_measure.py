from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from cadnode.domain.measure import measure
from cadnode.domain.volume import UPRIGHT, Grid, Volume


def triples(low, high):
    return st.tuples(*[st.floats(low, high)] * 3).map(np.array)


@given(
    radii=triples(4, 12),
    angles=triples(0, 360),
    spacing=st.tuples(st.floats(0.6, 2), st.floats(0.5, 0.9), st.floats(0.5, 0.9)),
    signs=st.tuples(*[st.sampled_from([-1, 1])] * 3),
    order=st.permutations([0, 1, 2]),
    spin=st.floats(0, 90),
    centre=triples(-300, 300),
)
def test_an_ellipsoid_at_any_pose_on_any_grid(radii, angles, spacing, signs, order, spin, centre):
    steps = (Rotation.from_euler("z", spin, degrees=True).as_matrix() @ UPRIGHT * spacing * signs)[
        :, order
    ]
    grid = Grid.around(centre + 0.21, (28 / np.array(spacing))[order], steps)
    to_sphere = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() / radii[:, None]
    mask = np.linalg.norm((grid.points_lps() - centre) @ to_sphere.T, axis=-1) < 1
    measured = measure(Volume(mask, grid), Volume(np.where(mask, 35, -800), grid))

    # The widest axial section goes through the centre.
    short_mm, long_mm = 2 / np.linalg.svd(to_sphere[:, :2])[1]
    assert measured.long_axis_mm == pytest.approx(long_mm, abs=0.9)
    assert measured.short_axis_mm == pytest.approx(short_mm, abs=1, rel=0.12)
    assert measured.volume_mm3 == pytest.approx(4 / 3 * np.pi * radii.prod(), rel=0.05)
    assert measured.centre_lps == pytest.approx(centre, abs=0.3)
    assert measured.mean_hu == 35
    ends = np.concatenate([measured.long_axis_lps, measured.short_axis_lps])
    assert np.ptp(ends[:, 2]) < 1e-6 and abs((ends[0] - ends[1]) @ (ends[2] - ends[3])) < 1e-6


def test_a_single_voxel_has_its_own_size():
    mask = Volume(np.ones((1, 1, 1), bool), Grid.of((1, 1, 1), UPRIGHT * (2, 0.7, 0.7), (0, 0, 0)))
    measured = measure(mask, mask)
    assert (measured.long_axis_mm, measured.short_axis_mm, measured.volume_mm3) == pytest.approx(
        (0.7, 0.7, 0.98), abs=0.02
    )


def naive_axes(mask):
    """Every pair of pixel centres in every slice, with one pixel added for the
    pixels' own width.
    """
    pixel_mm = mask.grid.spacing_mm[1]
    pairs = [
        np.array(list(combinations(np.argwhere(plane), 2)))
        for plane in mask.voxels
        if plane.sum() > 1
    ]
    chords = [(each[:, 0] - each[:, 1]) * pixel_mm for each in pairs]
    widest = max(chords, key=lambda each: np.linalg.norm(each, axis=1).max())
    lengths = np.linalg.norm(widest, axis=1)
    across = np.abs(widest @ widest[lengths.argmax()]) / lengths.max() <= pixel_mm / 2
    return lengths.max() + pixel_mm, lengths[across].max(initial=0) + pixel_mm


def test_axes_of_the_radiologists_outlines(lidc):
    for bit in range(4):
        mask = Volume(lidc.readers.voxels >> bit & 1 > 0, lidc.readers.grid)
        mask = mask.part(mask.grid.box_around(np.array([[26, 56, -146], [86, 116, -86]])))
        measured = measure(mask, lidc.ct)
        assert (measured.long_axis_mm, measured.short_axis_mm) == pytest.approx(
            naive_axes(mask), abs=1
        )


def test_a_node_is_measured_where_its_short_axis_is_longest():
    voxels = np.zeros((2, 30, 30), bool)
    y, x = np.ogrid[-14.5:15, -14.5:15]
    voxels[0], voxels[1] = np.hypot(y / 3, x / 12) < 1, np.hypot(y / 6, x / 9) < 1
    mask = Volume(voxels, Grid.around([0, 0, 0], voxels.shape, UPRIGHT))
    lesion, node = (measure(mask, mask, by_short_axis=each) for each in (False, True))
    assert (lesion.long_axis_mm, lesion.short_axis_mm) == pytest.approx((24, 6), abs=0.6)
    assert (node.long_axis_mm, node.short_axis_mm) == pytest.approx((18, 12), abs=0.6)
