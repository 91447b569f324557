"""The lymph node task, warm: Roth's classifier alone, the search, and from files to objects.

python -m benchmarks.lymph_nodes DICOM_FOLDER... [--device cuda]
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.measuring import seconds
from cadnode.analysis.lymph_nodes.slices import axial_slices
from cadnode.analysis.nn.random_views import VIEWS, view_probabilities
from cadnode.config import Config
from cadnode.pipeline.models import load_tasks
from cadnode.pipeline.run import analyse_input
from cadnode.results.objects import build_objects

CANDIDATES, REPEATS = 40, 3
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folders", nargs="+", type=Path)
parser.add_argument("--device", default="cpu")
options = parser.parse_args()

config = Config().overridden(["lymph-nodes"], None, options.device)
(task,) = load_tasks(config)
finder = task.models.finder(task.spec.task, task.options)
print(finder.description)


def measure(folder):
    report = analyse_input(folder, [task])
    analysis = report.analyses[0]
    slices = axial_slices(analysis.volume, finder.model.settings, analysis.detections.organ)
    centres_lps = np.resize(
        [mark.centre_lps for mark in analysis.detections.candidates], (CANDIDATES, 3)
    )
    views, search, whole = (
        seconds(step, REPEATS)
        for step in (
            lambda: view_probabilities(finder.views, slices, list(centres_lps), finder.device),
            lambda: task.analyse(analysis.volume),
            lambda: build_objects(analyse_input(folder, [task]), config.kinds, 9000),
        )
    )
    return (
        f"{folder.name}: {' + '.join(str(len(a.volume.voxels)) for a in report.analyses)} slices, "
        f"{len(report.entries)} findings; {CANDIDATES} candidates at N = {VIEWS} {views:.1f} s, "
        f"one search, given the anatomy, {search:.1f} s, files to objects {whole:.1f} s"
    )


for each in options.folders:
    print(measure(each), flush=True)
