import numpy as np
import pytest

from cadnode.domain.change import doubling_days, trend_of
from cadnode.domain.findings import Finding
from cadnode.domain.measure import Measurements
from tests.plugins.probe_tasks import PROBE, SECOND


def lesion(volume_mm3=100, short_mm=10):
    axis = np.array([[0, 0, 0], [short_mm, 0, 0]])
    return Finding(1, None, Measurements(np.zeros(3), axis, axis, volume_mm3, 0))


@pytest.mark.parametrize(
    ("volume_mm3", "trend"), [(124, "stable"), (125, "grown"), (76, "stable"), (75, "shrunk")]
)
def test_a_nodule_changes_from_a_quarter_of_its_volume(volume_mm3, trend):
    assert trend_of(PROBE.SPEC.growth, lesion(), lesion(volume_mm3, 20), (1, 1)) == trend


def test_a_change_that_the_slices_could_explain_is_not_called():
    assert trend_of(PROBE.SPEC.growth, lesion(), lesion(130), (1, 5)) == "not comparable"
    assert trend_of(PROBE.SPEC.growth, lesion(), lesion(400), (1, 5)) == "grown"


@pytest.mark.parametrize(("short_mm", "trend"), [(11.9, "stable"), (12, "grown"), (8, "shrunk")])
def test_a_lymph_node_goes_by_its_short_axis(short_mm, trend):
    assert trend_of(SECOND.SPEC.growth, lesion(), lesion(500, short_mm), (1, 1)) == trend


def test_doubling_time_only_where_it_means_something():
    assert doubling_days(lesion(), lesion(400), 180, (1, 1.25)) == pytest.approx(90)
    for volume_mm3, days, slices_mm in (
        (400, 180, (1, 2.5)),
        (400, None, (1, 1)),
        (400, 0, (1, 1)),
        (110, 180, (1, 1)),
    ):
        assert doubling_days(lesion(), lesion(volume_mm3), days, slices_mm) is None
