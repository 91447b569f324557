"""Adding labelled scans to a data set on disk, one at a time."""

import csv
import io
import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cadnode.domain.volume import Volume
from cadnode.durable import write_durably
from cadnode.errors import CadnodeError, describe
from cadnode.imaging.files import write_volume
from cadnode.imaging.identity import digest
from cadnode.training.dataset import (
    NOT_CALCIFIED,
    TEXTURE_OF_RATING,
    Nodule,
    Sphere,
    patient_fraction,
    read_table,
)
from cadnode.training.progress import track

log = logging.getLogger(__name__)
SPHERES = ("seriesuid", "coordX", "coordY", "coordZ", "diameter_mm")
# The table of scans comes last: a case counts as imported once it is listed there.
COLUMNS = {
    "nodules.csv": (
        "seriesuid",
        "x",
        "y",
        "z",
        "diameter_mm",
        "readers",
        "texture",
        "calcification",
    ),
    "annotations.csv": SPHERES,
    "annotations_excluded.csv": SPHERES,
    "scans.csv": ("seriesuid", "scan", "patient", "split", "slice_step_mm", "panel"),
}
RATING_OF_TEXTURE = {texture: rating for rating, texture in TEXTURE_OF_RATING.items()}


@dataclass(frozen=True)
class Labelled:
    patient: str
    ct: Volume
    # On the CT's grid: one bit for each reader whose outline holds the voxel.
    readers: Volume
    panel: int
    nodules: Sequence[Nodule]
    reference: Sequence[Sphere]
    excluded: Sequence[Sphere] = ()


# Each case's series UID or other unique name, with the function that reads it.
Sources = Mapping[str, Callable[[], Labelled]]


def import_cases(sources: Sources, root: Path, validation_share: float) -> tuple[int, int]:
    """Returns how many cases the data set now has, and how many were skipped as broken."""
    tables = {name: list(read_table(root / name, dict)) for name in COLUMNS}
    if any(tuple(rows[0]) != COLUMNS[name] for name, rows in tables.items() if rows):
        raise CadnodeError(
            f"{root} holds tables that `cadnode import` did not write; choose another --out."
        )
    done = {row["seriesuid"] for row in tables["scans.csv"]}
    splits = {row["patient"]: row["split"] for row in tables["scans.csv"]}
    tables = {
        name: [row for row in rows if row["seriesuid"] in done] for name, rows in tables.items()
    }
    (root / "scans").mkdir(parents=True, exist_ok=True)
    broken = 0
    for uid in track([uid for uid in sources if uid not in done], "Importing"):
        try:
            case = sources[uid]()
        except Exception as error:  # Named and skipped: one bad case must not end a long import.
            log.warning("Skipped %s: %s", uid, describe(error))
            broken += 1
            continue
        scan = f"{re.sub(r'[^A-Za-z0-9-]', '_', case.patient)[:40]}_{digest([uid])[:8]}"
        write_volume(case.ct, root / "scans" / f"{scan}.nii")
        write_volume(case.readers, root / "scans" / f"{scan}_readers.nii.gz")
        split = splits.setdefault(
            case.patient,
            "val" if patient_fraction(case.patient, "split") < validation_share else "train",
        )
        new: tuple[Iterable[tuple[object, ...]], ...] = (
            [(*_sphere(n), n.readers, *_ratings(n)) for n in case.nodules],
            map(_sphere, case.reference),
            map(_sphere, case.excluded),
            [(scan, case.patient, split, round(float(case.ct.grid.spacing_mm[0]), 3), case.panel)],
        )
        for (name, columns), rows in zip(COLUMNS.items(), new, strict=True):
            tables[name] += [dict(zip(columns, map(str, (uid, *row)), strict=True)) for row in rows]
            writer = csv.DictWriter(text := io.StringIO(), columns)
            writer.writeheader()
            writer.writerows(tables[name])
            write_durably(root / name, text.getvalue().encode())
    return len(tables["scans.csv"]), broken


def _sphere(sphere: Sphere) -> tuple[float, ...]:
    return *sphere.centre_lps.round(2).tolist(), round(sphere.diameter_mm, 2)


def _ratings(nodule: Nodule) -> tuple[str, str]:
    return (
        " ".join(str(RATING_OF_TEXTURE[texture]) for texture in nodule.textures),
        " ".join(str(3 if calcified else NOT_CALCIFIED) for calcified in nodule.calcified),
    )
