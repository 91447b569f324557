"""Masses, which the real labelled data all but lacks: validation nodules enlarged
into the validation scans.

python -m benchmarks.masses DATA
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.simulation import lung_places, paste
from cadnode.analysis.anatomy.finder import load_anatomy
from cadnode.analysis.nodules import task
from cadnode.analysis.task import Options
from cadnode.training.nodules.dataset import read_dataset

cases = [case for case in read_dataset(Path(sys.argv[1])) if case.split == "val"]
donors = [
    case
    for case in cases
    if case.crop_of
    and case.targets
    and case.crop_of.diameter_mm > 14
    and min(case.crop_of.textures) == 2
]
finder, rng = task.load(Options()), np.random.default_rng(0)
for case in (case for case in cases if not case.crop_of):
    scan, places, diameters_mm = (
        case.read_hu(),
        [],
        (rng.uniform(50, 70), rng.uniform(40, 50), rng.uniform(31, 40)),
    )
    for diameter_mm in diameters_mm:
        places += lung_places(
            scan, [0.45 * diameter_mm], [*places, *(n.centre_lps for n in case.nodules)], rng, 85
        )
        donor = rng.choice(donors)
        paste(scan, donor, places[-1], diameter_mm / donor.crop_of.diameter_mm)
    findings = finder.analyse(scan, load_anatomy().find(scan)).findings
    for place, diameter_mm in zip(places, diameters_mm, strict=True):
        on_it = [f for f in findings if f.measurements.distance_mm(place) < 0.6 * diameter_mm]
        sizes = [
            f"{np.cbrt(6 * f.measurements.volume_mm3 / np.pi):.0f} mm at {f.score:.2f}"
            for f in on_it
        ]
        print(f"{case.name}, {diameter_mm:.0f} mm: {len(on_it)} findings {sizes}", flush=True)
