"""The anatomy stage, warm: seconds and added memory for each scan. Fails if over its limits.

python -m benchmarks.anatomy DICOM_FOLDER... [--device cuda] [--model FOLDER]
"""

import argparse
import os
import sys
from pathlib import Path

from benchmarks.measuring import memory_samples, resident_mb, seconds
from cadnode.analysis.anatomy.finder import load_anatomy
from cadnode.analysis.nn.device import describe_device
from cadnode.imaging.pixels import decode
from cadnode.training.common.series import read_stack

# For 300 slices, on two cores.
MOST_SECONDS, MOST_MB, SLICES = 2.5, 1000, 300
REPEATS = 5
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folders", nargs="+", type=Path)
parser.add_argument("--device", default="cpu")
parser.add_argument("--model", type=Path)
options = parser.parse_args()

finder = load_anatomy(options.model, options.device)
print(f"model {finder.version} on {describe_device(finder.device)}")
volumes = {
    folder.name: decode(read_stack(path for path in folder.rglob("*") if path.is_file()))
    for folder in options.folders
}
# Taken once, as a process keeps memory that an earlier scan has freed.
idle_mb = resident_mb(os.getpid())


def within_limits(name, volume):
    with memory_samples(os.getpid()) as samples:
        first = seconds(lambda: finder.find(volume))
    warm, added_mb = seconds(lambda: finder.find(volume), REPEATS), max(samples) - idle_mb
    slices = len(volume.voxels)
    print(f"{name}: {slices} slices, {warm:.2f} s (first {first:.2f} s), {added_mb:.0f} MB more")
    return warm <= MOST_SECONDS * max(1, slices / SLICES) and added_mb <= MOST_MB


results = [within_limits(*each) for each in volumes.items()]
sys.exit(not all(results))
