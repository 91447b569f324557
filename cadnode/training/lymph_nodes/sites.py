"""Where simulated nodes are put: in fat, at the places where real nodes lie."""

import numpy as np
from scipy import ndimage

from cadnode.analysis.anatomy.overview import SPACING_MM
from cadnode.analysis.lymph_nodes.regions import ABDOMEN, MEDIASTINUM, Regions, depth_mm
from cadnode.analysis.nn.sampling import resample
from cadnode.domain.volume import Floats, Volume
from cadnode.training.lymph_nodes.dataset import Node

SITES = 4000


def sites_in_scan(slices: Volume, regions: Regions) -> Floats:
    """Points drawn from around the airways and the great vessels, and around the aorta."""
    labels, grid = regions.labels.voxels, regions.labels.grid
    hu = resample(slices, grid).numpy()
    z, y, x = np.ogrid[tuple(slice(n) for n in grid.shape)]
    forward_mm = (regions.canal_yx[:, :1, None] - y) * SPACING_MM
    aside_mm = (x - regions.canal_yx[:, 1:, None]) * SPACING_MM
    by_air = ndimage.minimum_filter(hu, 3) < -300
    deep = ndimage.minimum_filter(hu, (1, 11, 11)) > -300
    by_tissue = ndimage.maximum_filter(hu, (1, 5, 5)) > 30
    from_end_mm = np.minimum(z, len(hu) - 1 - z) * SPACING_MM
    fat = (hu > -160) & (hu < -20) & (forward_mm > 32) & (from_end_mm >= 10)
    # There is more room under the skin than anywhere else, but no node of these regions.
    fat &= (depth_mm(hu > -300) > 32) & (np.abs(aside_mm) < 55)

    def bell(values: np.ndarray, middle: float, spread: float) -> Floats:
        return np.asarray(np.exp(-(((values - middle) / spread) ** 2) / 2))

    chest = np.flatnonzero((labels == MEDIASTINUM).any(axis=(1, 2)))
    below_apex_mm = (chest.max(initial=0) - z) * SPACING_MM
    stations = bell(below_apex_mm, 80, 38) + 0.03 if regions.whole.get(MEDIASTINUM) else 0.05
    # Where tissue meets air it passes for fat. Nodes there stand for hilar and tracheal ones.
    in_chest = np.where(by_air, 0.22 * bell(below_apex_mm, 95, 25), stations)
    in_chest = in_chest * bell(forward_mm, 66, 21) * bell(aside_mm, 0, 28)
    in_abdomen = bell(forward_mm, 56, 15) * bell(aside_mm, 5, 20) * 0.6
    in_abdomen = in_abdomen + 0.12 * bell(forward_mm, 85, 22) * bell(aside_mm, 0, 26)
    weights = np.select([labels == MEDIASTINUM, labels == ABDOMEN], [in_chest, in_abdomen * deep])
    return _drawn(Volume(weights * fat * np.where(by_tissue, 1, 0.3), grid))


def sites_in_slice(picture: Volume, nodes: tuple[Node, ...]) -> Floats:
    """In this window fat and air look alike, so the marked nodes show where others may lie."""
    points_lps = picture.grid.points_lps()
    near = sum(
        np.exp(-(np.linalg.norm(points_lps - node.centre_lps, axis=-1) ** 2) / (2 * 24**2))
        for node in nodes
    )
    around = ndimage.uniform_filter((picture.voxels > 15).astype(np.float32), (1, 21, 21))
    return _drawn(Volume(near * (picture.voxels < 5) * around.clip(0, 0.5) ** 2, picture.grid))


def _drawn(weights: Volume) -> Floats:
    flat = weights.voxels.ravel().astype(float)
    if not flat.any():
        return np.empty((0, 3))
    chosen = np.random.default_rng(0).choice(len(flat), SITES, p=flat / flat.sum())
    return weights.grid.to_lps(np.column_stack(np.unravel_index(chosen, weights.grid.shape)))
