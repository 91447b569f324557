"""The CSV tables and scan files of a data set."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np

from cadnode.domain.volume import Floats
from cadnode.errors import CadnodeError

Row = Mapping[str, str]
Parsed = TypeVar("Parsed")
# For the figures on scans without a chest. No table of the public data has its split.
HELD_OUT_ABDOMEN = "HCC-TACE-Seg_HCC_015_s103"


def read_table(path: Path, parse: Callable[[Row], Parsed]) -> Iterator[Parsed]:
    """The parsed rows of a CSV file; none if there is no such file."""
    if not path.exists():
        return
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file, restval="", skipinitialspace=True)
        for row in reader:
            try:
                if any(row.values()):
                    yield parse(row)
            except KeyError as error:
                raise CadnodeError(
                    f"{path} needs a column named {error}, in a comma-separated first line."
                ) from error
            except ValueError as error:
                raise CadnodeError(f"{path}, line {reader.line_num}: {error}") from error


def by_series(path: Path, parse: Callable[[Row], Parsed]) -> dict[str, list[Parsed]]:
    grouped = defaultdict(list)
    for uid, parsed in read_table(path, lambda row: (row["seriesuid"], parse(row))):
        grouped[uid].append(parsed)
    return grouped


def point_of(row: Row, *columns: str) -> Floats:
    return np.array([float(row[column]) for column in columns])


def scan_path(folder: Path, name: str) -> Path:
    plain = folder / f"{name}.nii"
    return plain if plain.exists() else folder / f"{name}.nii.gz"


def listed_splits(root: Path) -> dict[str, str]:
    """The split of each scan that a table lists, by the scan's name."""
    return {HELD_OUT_ABDOMEN: "val"} | {
        name: split
        for table in ("scans.csv", "chests.csv")
        for name, split in read_table(
            root / table, lambda row: (row.get("scan") or row["patient"], row["split"])
        )
    }
