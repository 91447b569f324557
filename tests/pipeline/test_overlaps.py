from dataclasses import replace

import pytest

from cadnode.config import Config
from cadnode.pipeline.models import load_tasks
from cadnode.pipeline.run import analyse_volume
from tests.plugins.probe_tasks import PROBE, SECOND, SECOND_HU
from tests.support import scans


class Greedy:
    """Marks the first probe's balls as well as its own."""

    def analyse(self, task, options, volume, anatomy):
        own, theirs = (each.analyse(volume, None) for each in (SECOND, PROBE))
        return replace(own, findings=own.findings + theirs.findings)


@pytest.mark.parametrize(("yields_to", "heights"), [((), [-6, 4]), (("probe",), [-6])])
def test_a_lesion_is_not_marked_again_by_a_task_that_yields(yields_to, heights):
    first, second = load_tasks(Config(tasks=scans.BOTH_PROBES))
    second = replace(second, spec=replace(second.spec, yields_to=yields_to), models=Greedy())
    volume = scans.volume([scans.BALL, ((-12, 10, -6), 8, SECOND_HU)])
    nodules, nodes = analyse_volume(volume, [first, second]).tasks
    assert len(nodules.findings) == 1
    assert [round(each.measurements.centre_lps[2]) for each in nodes.findings] == heights
