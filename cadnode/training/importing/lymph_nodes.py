"""TCIA's CT Lymph Nodes collection (Roth et al. 2014), and plain CT to simulate nodes in."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cadnode.analysis.lymph_nodes.spec import ENLARGED_MM
from cadnode.domain.volume import Floats, Volume
from cadnode.errors import CadnodeError
from cadnode.imaging.files import read_volume
from cadnode.imaging.frames import read_headers
from cadnode.imaging.identity import text
from cadnode.imaging.pixels import decode
from cadnode.training.common.series import index_series, read_stack, runs_in
from cadnode.training.importing.writing import Sources
from cadnode.training.lymph_nodes.dataset import Label, Node

# The table of scans comes last, as `import_cases` needs.
COLUMNS = {
    "node_marks.csv": ("seriesuid", "x", "y", "z", "short_mm", "label"),
    "node_candidates.csv": ("seriesuid", "x", "y", "z"),
    "node_scans.csv": ("seriesuid", "scan", "patient", "split", "region"),
}
POINTS = "_lymphnodes_physicalPoints.txt"
REGIONS = {"MED": "mediastinum", "ABD": "abdomen"}


@dataclass(frozen=True)
class Marked:
    patient: str
    ct: Volume
    region: str = ""
    nodes: Sequence[Node] = ()
    false_lps: Sequence[Floats] = ()
    outlines: Volume | None = None

    @property
    def volumes(self) -> dict[str, Volume]:
        return {".nii": self.ct} | ({"_nodes.nii.gz": self.outlines} if self.outlines else {})

    def rows(self, scan: str, split: str) -> Iterable[Iterable[tuple[object, ...]]]:
        return (
            [(*n.centre_lps.round(2).tolist(), n.short_mm, n.label.value) for n in self.nodes],
            [tuple(point.round(2).tolist()) for point in self.false_lps],
            [(scan, self.patient, split, self.region)],
        )


def unlabelled_sources(root: Path) -> Sources:
    """One case for each run of a series. The longest goes by the series' UID."""

    def read(paths: list[Path]) -> Marked:
        stack = read_stack(paths)
        if not (patient := text(stack.header, "PatientID")):
            raise CadnodeError("It has no patient ID, by which the splits are made.")
        return Marked(patient, decode(stack))

    return {
        f"{uid}/{number + 1}" if number else uid: partial(read, run)
        for uid, paths in index_series(root)["CT"].items()
        for number, run in enumerate(runs_in(paths))
    }


def sources(root: Path) -> Sources:
    """One case for each patient with annotations. Files are found by name, at any depth."""
    files = {path.name: path for pattern in ("*.txt", "*.nii.gz") for path in root.rglob(pattern)}
    patients = sorted(name.removesuffix(POINTS) for name in files if name.endswith(POINTS))
    images: dict[str, list[Path]] = {}
    for paths in sorted(index_series(root)["CT"].values(), key=len) if patients else []:
        images |= {text(header, "PatientID"): paths for header in read_headers(paths[:1])[0]}
    return {
        patient: partial(read_case, patient, images.get(patient), files) for patient in patients
    }


def read_case(patient: str, images: list[Path] | None, files: Mapping[str, Path]) -> Marked:
    if not images:
        raise CadnodeError("No CT series has this patient ID.")
    if patient[:3] not in REGIONS:
        raise CadnodeError("Its name starts with neither MED nor ABD, so its region is unknown.")
    (nodes, false_lps), ct = read_marks(patient, files), decode(read_stack(images))
    if not all(ct.grid.holds(node.centre_lps) for node in nodes):
        raise CadnodeError("One of its nodes lies outside the scan; are all its images there?")
    outlines = read_volume(mask) if (mask := files.get(f"{patient}_mask.nii.gz")) else None
    false_lps = [point for point in false_lps if ct.grid.holds(point)]
    return Marked(patient, ct, REGIONS[patient[:3]], nodes, false_lps, outlines)


def read_marks(patient: str, files: Mapping[str, Path]) -> tuple[list[Node], list[Floats]]:
    """The radiologists' nodes, and the false candidates of the authors' first stage."""

    def rows(ending: str, columns: int) -> list[Floats]:
        if not (path := files.get(patient + ending)):
            raise CadnodeError(f"There is no {patient}{ending}.")
        lines = filter(None, map(str.split, path.read_text("utf-8-sig").splitlines()))
        try:
            return [np.asarray_chkfinite(line[:columns], float).reshape(columns) for line in lines]
        except ValueError as error:
            raise CadnodeError(
                f"Each line of {path.name} must start with {columns} numbers."
            ) from error

    # The abdominal sizes have a second column, which is the same length in pixels.
    centres_lps, sizes_mm = rows(POINTS, 3), rows("_lymphnodes_sizes.txt", 1)
    if len(centres_lps) != len(sizes_mm):
        raise CadnodeError(f"It has {len(centres_lps)} nodes, but {len(sizes_mm)} sizes.")
    # One size is 0, for a node that was marked as enlarged like the others.
    nodes = [
        Node(centre_lps, float(size_mm[0]) or ENLARGED_MM, Label.RADIOLOGIST)
        for centre_lps, size_mm in zip(centres_lps, sizes_mm, strict=True)
    ]
    return nodes, rows("_negCADe_physicalPoints.txt", 3)
