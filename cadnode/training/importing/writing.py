"""Adding labelled scans to a data set on disk, one at a time."""

import csv
import io
import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cadnode.domain.identity import digest
from cadnode.domain.volume import Volume
from cadnode.durable import write_durably
from cadnode.errors import CadnodeError, describe
from cadnode.imaging.files import write_volume
from cadnode.training.common.progress import track
from cadnode.training.common.splits import patient_fraction
from cadnode.training.common.tables import read_table
from cadnode.training.nodules.dataset import NOT_CALCIFIED, TEXTURE_OF_RATING, Nodule, Sphere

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

    @property
    def volumes(self) -> dict[str, Volume]:
        return {".nii": self.ct, "_readers.nii.gz": self.readers}

    def rows(self, scan: str, split: str) -> Iterable[Iterable[tuple[object, ...]]]:
        step_mm = round(float(self.ct.grid.spacing_mm[0]), 3)
        return (
            [(*_sphere(n), n.readers, *_ratings(n)) for n in self.nodules],
            map(_sphere, self.reference),
            map(_sphere, self.excluded),
            [(scan, self.patient, split, step_mm, self.panel)],
        )


class Importable(Protocol):
    @property
    def patient(self) -> str: ...

    @property
    def volumes(self) -> dict[str, Volume]:
        """By the ending of their files' names."""

    def rows(self, scan: str, split: str) -> Iterable[Iterable[tuple[object, ...]]]:
        """Each table's new rows, without their first column."""


# Each case's series UID or other unique name, with the function that reads it.
Sources = Mapping[str, Callable[[], Importable]]


def import_cases(
    sources: Sources,
    root: Path,
    validation_share: float,
    layout: Mapping[str, tuple[str, ...]] = COLUMNS,
) -> tuple[int, int]:
    """Returns how many cases the data set now has, and how many were skipped as broken."""
    tables = {name: list(read_table(root / name, dict)) for name in layout}
    if any(tuple(rows[0]) != layout[name] for name, rows in tables.items() if rows):
        raise CadnodeError(
            f"{root} holds tables that `cadnode import` did not write; choose another --out."
        )
    *_, scans = layout
    done = {row["seriesuid"] for row in tables[scans]}
    # A patient keeps one split in the tables of both tasks.
    listed = (row for path in root.glob("*scans.csv") for row in read_table(path, dict))
    splits = {row["patient"]: row["split"] for row in listed}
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
        for ending, volume in case.volumes.items():
            write_volume(volume, root / "scans" / f"{scan}{ending}")
        split = splits.setdefault(
            case.patient,
            "val" if patient_fraction(case.patient, "split") < validation_share else "train",
        )
        for (name, columns), rows in zip(layout.items(), case.rows(scan, split), strict=True):
            tables[name] += [dict(zip(columns, map(str, (uid, *row)), strict=True)) for row in rows]
            writer = csv.DictWriter(text := io.StringIO(), columns)
            writer.writeheader()
            writer.writerows(tables[name])
            write_durably(root / name, text.getvalue().encode())
    return len(tables[scans]), broken


def _sphere(sphere: Sphere) -> tuple[float, ...]:
    return *sphere.centre_lps.round(2).tolist(), round(sphere.diameter_mm, 2)


def _ratings(nodule: Nodule) -> tuple[str, str]:
    return (
        " ".join(str(RATING_OF_TEXTURE[texture]) for texture in nodule.textures),
        " ".join(str(3 if calcified else NOT_CALCIFIED) for calcified in nodule.calcified),
    )
