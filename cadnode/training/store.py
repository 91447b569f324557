"""Cases as memory-mapped arrays, so that training reads only the voxels of each patch."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
from scipy import ndimage

from cadnode.analysis.anatomy.lungs import Lungs, find_lungs
from cadnode.analysis.anatomy.overview import SPACING_MM
from cadnode.domain.volume import Floats, Grid, Volume
from cadnode.errors import NotAnalysableError
from cadnode.training.dataset import Case, Nodule
from cadnode.training.lymph_nodes.dataset import Case as NodeCase
from cadnode.training.progress import track

log = logging.getLogger(__name__)
AnyCase = TypeVar("AnyCase", Case, NodeCase)


@dataclass(frozen=True, eq=False)
class Arrays:
    """Named volumes in a folder."""

    folder: Path

    @property
    def exist(self) -> bool:
        return (self.folder / "affines.npz").exists()

    @cached_property
    def affines(self) -> dict[str, Floats]:
        with np.load(self.folder / "affines.npz") as affines:
            return dict(affines)

    def open(self, name: str) -> Volume:
        # Opened for each use: a mapping holds a file descriptor, and there are thousands of cases.
        voxels = np.load(self.folder / f"{name}.npy", mmap_mode="r")
        return Volume(voxels, Grid(voxels.shape, self.affines[name]))

    def save(self, volumes: dict[str, Volume]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, volume in volumes.items():
            np.save(self.folder / f"{name}.npy", volume.voxels)
        affines = {name: volume.grid.affine for name, volume in volumes.items()}
        np.savez(self.folder / "partial.npz", allow_pickle=False, **affines)
        (self.folder / "partial.npz").rename(self.folder / "affines.npz")


@dataclass(frozen=True, eq=False)
class Stored:
    case: Case
    arrays: Arrays

    @property
    def hu(self) -> Volume:
        return self.arrays.open("hu")

    @property
    def votes(self) -> Volume:
        return self.arrays.open("votes")

    @property
    def lungs(self) -> Lungs | None:
        """A crop has no lung mask: all of it is searched."""
        return None if self.case.crop_of else Lungs(self.arrays.open("lungs"), ())

    @property
    def lung_depth_mm(self) -> Volume:
        return self.arrays.open("depth")

    @cached_property
    def nodules(self) -> list[Nodule]:
        """The nodules that this case is the example of."""
        return [self.case.crop_of] if self.case.crop_of else list(self.case.nodules)

    @cached_property
    def labelled(self) -> tuple[Floats, Floats]:
        """The centres and radii of the places that must not be taught as background."""
        spheres = [*self.case.nodules, *self.case.excluded]
        radii_mm = [0.7 * nodule.diameter_mm + 2 for nodule in self.case.nodules]
        radii_mm += [sphere.diameter_mm / 2 for sphere in self.case.excluded]
        return np.reshape([sphere.centre_lps for sphere in spheres], (-1, 3)), np.array(radii_mm)

    def is_background(self, point_lps: Floats) -> bool:
        centres_lps, radii_mm = self.labelled
        return bool((np.linalg.norm(centres_lps - point_lps, axis=1) > radii_mm).all())


def store_cases(cases: list[Case], cache: Path) -> list[Stored]:
    return [Stored(*each) for each in unpacked(cases, cache, _unpack)]


def unpacked(
    cases: list[AnyCase], cache: Path, unpack: Callable[[AnyCase, Arrays], None]
) -> Iterator[tuple[AnyCase, Arrays]]:
    """Unpacks each case once. One that cannot be used is named and left out."""
    for case in track(cases, "Unpacking cases"):
        arrays = Arrays(cache / case.image.parent.name / case.name)
        try:
            if not arrays.exist:
                unpack(case, arrays)
            yield case, arrays
        except NotAnalysableError as error:
            log.warning("Left out %s: %s", case.name, error)


def _unpack(case: Case, arrays: Arrays) -> None:
    volumes = {"hu": case.read_hu(), "votes": case.read_votes()}
    if not case.crop_of:
        labels = volumes["lungs"] = find_lungs(volumes["hu"]).labels
        depth_mm = ndimage.distance_transform_edt(labels.voxels > 0, SPACING_MM)
        volumes["depth"] = Volume(depth_mm.astype(np.uint8), labels.grid)
    arrays.save(volumes)
