"""`cadnode analyze`: one input's report, written into a folder."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cadnode.config import Config
from cadnode.errors import CadnodeError
from cadnode.imaging.files import volume_name, write_volume
from cadnode.pipeline.report import Report
from cadnode.results.listing import listing
from cadnode.results.objects import TITLES, build_objects

OWN_FILES = (
    "findings.json",
    "labels.nii.gz",
    "labels-[0-9].nii.gz",
    *(f"[0-9]*-{kind}-[0-9]*.dcm" for kind in TITLES),
)


def output_names(inputs: Sequence[Path]) -> list[str]:
    names = [volume_name(path) or Path(os.path.abspath(path)).name for path in inputs]
    if clashes := [name for name, count in Counter(names).items() if count > 1]:
        raise CadnodeError(
            f"Two inputs would both be written to {clashes[0]}; rename one, or run them apart."
        )
    return names


def write_report(report: Report, folder: Path, config: Config, *, candidates: bool) -> None:
    objects = (
        build_objects(report, config.kinds, config.results.first_series_number)
        if report.header
        else []
    )
    folder.mkdir(parents=True, exist_ok=True)
    # An earlier run's SEG must not lie beside this run's "none found".
    for stale in (file for pattern in OWN_FILES for file in folder.glob(pattern)):
        stale.unlink()
    for each in objects:
        (folder / each.label.file_name).write_bytes(each.content)
    for number, analysis in enumerate(report.analyses, 1):
        write_volume(
            report.labels(analysis),
            folder / ("labels.nii.gz" if number == 1 else f"labels-{number}.nii.gz"),
        )
    (folder / "findings.json").write_text(
        json.dumps(listing(report, candidates=candidates), indent=2) + "\n"
    )
