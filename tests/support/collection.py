"""Generated patients in the layout of TCIA's CT Lymph Nodes."""

import numpy as np

from cadnode.domain.volume import UPRIGHT, Grid, Volume
from cadnode.imaging.files import write_volume
from tests.support import scans

# Nodes, and in the same fat, vessels that are the false candidates.
NODES_XY, VESSELS_XY = ((-24, -12), (20, -30)), ((-4, -34), (24, -4), (0, 0))


def trunk(seed):
    """A short belly with a spine. Returns it, its nodes' numbered outlines and their centres."""
    rng = np.random.default_rng(seed)
    grid = Grid.around([0, 0, -300], (20, 112, 128), UPRIGHT * (2.5, 2, 2))
    points = grid.points_lps()
    hu, outlines = np.full(grid.shape, -1000.0), np.zeros(grid.shape, np.uint8)
    hu[np.hypot(points[..., 0] / 120, points[..., 1] / 100) < 1] = -90
    columns = [((0, 30), 18, 250), ((0, 60), 18, 500), ((0, 60), 8, 30)]
    for centre, radius, value in columns + [(xy, 6, 170) for xy in VESSELS_XY]:
        hu[np.linalg.norm(points[..., :2] - centre, axis=-1) < radius] = value
    centres = np.array([(*xy, rng.integers(-305, -295)) for xy in NODES_XY], float)
    for number, centre in enumerate(centres, 1):
        outlines[np.linalg.norm(points - centre, axis=-1) < 7] = number
    hu = np.where(outlines, 55, hu) + rng.normal(0, 8, grid.shape)
    return Volume(hu.clip(min=-1024).astype(np.int16), grid), Volume(outlines, grid), centres


def write_patient(root, name, seed):
    ct, outlines, centres = trunk(seed)
    images = scans.ct_images(ct, PatientID=name)
    for image in images:
        del image.SliceThickness, image.PatientPosition
    scans.save(images, root / "CT Lymph Nodes" / name / "study" / "series")
    false = [(*xy, z) for xy in VESSELS_XY for z in (-310, -290)]
    for folder, ending, rows in (
        ("ANNOTATIONS", "lymphnodes_physicalPoints", centres),
        ("ANNOTATIONS", "lymphnodes_sizes", [(14, 7)] * len(centres)),
        ("CANDIDATES", "negCADe_physicalPoints", false),
    ):
        path = root / f"MED_ABD_LYMPH_{folder}" / name / f"{name}_{ending}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(path, rows, "%g", newline="\r\n")
    (masks := root / "MED_ABD_LYMPH_MASKS" / name).mkdir(parents=True)
    write_volume(outlines, masks / f"{name}_mask.nii.gz")
