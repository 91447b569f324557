"""LUNA16: MetaImage scans, with each nodule as a centre and a diameter."""

from functools import partial
from pathlib import Path

import numpy as np

from cadnode.domain.volume import Volume
from cadnode.errors import CadnodeError
from cadnode.imaging.files import read_ct
from cadnode.training.importing.writing import Labelled, Sources
from cadnode.training.nodules.dataset import Nodule, Sphere, read_spheres

LUNG_HU = -850


def sources(root: Path) -> Sources:
    def table(name: str) -> dict[str, list[Sphere]]:
        return read_spheres(
            min(root.rglob(name), key=lambda path: len(path.parts), default=root / name)
        )

    reference, excluded = table("annotations.csv"), table("annotations_excluded.csv")
    if not reference:
        raise CadnodeError(f"{root} has no annotations.csv with nodules in it.")
    # The lung masks have the same names as the scans.
    scans = [
        path
        for path in sorted(root.rglob("*.mhd"))
        if "seg-lungs" not in str(path.relative_to(root))
    ]
    return {
        path.stem: partial(read_case, path, reference[path.stem], excluded[path.stem])
        for path in scans
    }


def read_case(path: Path, reference: list[Sphere], excluded: list[Sphere]) -> Labelled:
    """LUNA16 has no outlines.

    These are rough: what is denser than halfway to lung, near each sphere.
    """
    ct = read_ct(path)
    outlines = np.zeros(ct.grid.shape, np.uint8)
    for sphere in reference:
        if not ct.grid.holds(sphere.centre_lps):
            raise CadnodeError("One of its nodules lies outside the scan.")
        box = ct.grid.box_around(sphere.centre_lps + np.array([[-0.7], [0.7]]) * sphere.diameter_mm)
        near = ct.part(box)
        radii = np.linalg.norm(near.grid.points_lps() - sphere.centre_lps, axis=-1) / (
            sphere.diameter_mm / 2
        )
        core_hu = np.median(near.voxels[radii <= max(0.5, radii.min())])
        outlines[box] |= (radii < 1.15) & (near.voxels > (min(core_hu, 50) + LUNG_HU) / 2)
    nodules = [Nodule(sphere.centre_lps, sphere.diameter_mm, 1, (), ()) for sphere in reference]
    return Labelled(path.stem, ct, Volume(outlines, ct.grid), 1, nodules, reference, excluded)
