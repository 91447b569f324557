"""Simulated lymph nodes, grown into real fat, and sham edits that are made the same way."""

from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cadnode.domain.volume import Floats, Volume
from cadnode.training.lymph_nodes.dataset import MEDIAN_RATIO, Label, Node

# Log-normal fits to the 983 short axes of Roth et al. (2014), and to long over short axis in
# DeepLesion's nodes.
MEDIAN_SHORT_MM, SHORT_SPREAD = 13.3, 0.32
RATIO_SPREAD = 0.24
# Tissue is pushed aside out to this many radii.
REACH = 1.8
# A node that loses more of its volume than this to its neighbours does not fit there.
MOST_LOST = 0.4
# A node is distinct if this much of its rim differs from it by this much. Nine in ten of the
# radiologists' nodes in the training slices are.
DISTINCT_SHARE, DISTINCT_HU = 0.5, 30


class Kind(Enum):
    NODE = auto()
    # The shams. None of them is an enlarged node, but each leaves the traces that one does.
    SMALL = auto()
    TUBE = auto()
    VESSEL = auto()
    FAT = auto()


@dataclass(frozen=True, eq=False)
class Lump:
    """An edit, drawn apart from applying it."""

    kind: Kind
    centre_lps: Floats
    # As columns, the three semi-axes.
    axes_mm: Floats
    # Each row is a wave that makes lobes: its vector, in radians a radius, and its phase.
    waves: Floats
    lobulation: float
    # How much of the room is made by pushing tissue aside, and not by replacing fat.
    push: float
    # Low values leave a line of fat against a neighbour; high ones merge with it.
    contact: float
    # 0 is the darkest node that this scan's contrast makes likely, 1 the brightest.
    enhancement: float
    # A necrotic centre or a fatty hilum: how much darker, and where, in radii.
    core_hu: float
    core_at: Floats
    mottle_hu: float
    blur_mm: float
    grain_mm: float
    seed: int


def draw_lump(kind: Kind, centre_lps: Floats, rng: Generator, least_mm: float = 8) -> Lump:
    while (short_mm := rng.lognormal(np.log(MEDIAN_SHORT_MM), SHORT_SPREAD)) < least_mm:
        pass
    if rng.random() < 0.05:
        short_mm = rng.uniform(22, 38)
    ratio = np.clip(rng.lognormal(np.log(MEDIAN_RATIO), RATIO_SPREAD), 1, 2.6)
    height, tilt = rng.uniform(1, 2.1), 0.2
    if kind is Kind.SMALL:
        short_mm = rng.uniform(3, 6)
    elif kind in (Kind.TUBE, Kind.VESSEL):
        short_mm, ratio = rng.uniform(6, 17), rng.uniform(1, 1.5)
        height, tilt = 160 / short_mm, rng.choice([0.15, 0.7])
    turn = Rotation.from_euler("zxy", [rng.uniform(0, np.pi), *rng.normal(0, tilt, 2)])
    hilum, necrosis = rng.random(2) < (0.07, 0.12)
    return Lump(
        kind,
        centre_lps,
        turn.as_matrix() * [ratio, 1, height] * short_mm / 2,
        np.column_stack([rng.normal(0, 2.2, (5, 3)), rng.uniform(0, 2 * np.pi, 5)]),
        lobulation=rng.uniform(0.015, 0.075),
        push=rng.uniform(0, 0.9) ** 0.7,
        contact=rng.uniform(0.3, 1.05),
        enhancement=rng.beta(2.1, 1.9),
        core_hu=rng.uniform(40, 110) if hilum else rng.uniform(15, 45) * necrosis,
        core_at=rng.normal(0, 0.3 if hilum else 0.1, 3),
        mottle_hu=rng.uniform(0, 4) ** 2,
        blur_mm=rng.uniform(0.25, 0.6),
        grain_mm=rng.uniform(0.35, 0.9),
        seed=int(rng.integers(2**31)),
    )


def beside(lump: Lump, kind: Kind, rng: Generator) -> Lump:
    """A neighbour that touches the lump, or nearly, as nodes in a cluster do."""
    other = draw_lump(kind, lump.centre_lps, rng)
    centre_lps = _apart(lump, other, rng.normal(0, (1, 1, 0.35)), rng.uniform(1, 1.4))
    return replace(other, centre_lps=centre_lps, push=0)


def matted_with(lump: Lump, rng: Generator) -> Lump:
    """A node of the same tissue that merges with the lump, most often above or below it."""
    other = draw_lump(Kind.NODE, lump.centre_lps, rng)
    sizes_mm = [np.linalg.norm(each.axes_mm, axis=0).min() for each in (lump, other)]
    other = replace(other, axes_mm=other.axes_mm * rng.uniform(0.5, 1) * sizes_mm[0] / sizes_mm[1])
    centre_lps = _apart(lump, other, rng.normal(0, (1, 1, 1.6)), rng.uniform(0.55, 0.95))
    return replace(other, centre_lps=centre_lps, push=0, contact=1, enhancement=lump.enhancement)


def _apart(lump: Lump, other: Lump, direction: Floats, share: float) -> Floats:
    """The other's centre, at this share of the distance at which the two would touch."""
    radii = sum(1 / np.linalg.norm(np.linalg.solve(e.axes_mm, direction)) for e in (lump, other))
    return np.asarray(lump.centre_lps + direction * radii * share)


def insert(ct: Volume, lump: Lump) -> Volume | None:
    """Edits the CT, whose first axis must be its slices, and returns the lump's mask.

    Where the lump does not fit, nothing is changed.
    """
    extent_mm = np.linalg.norm(lump.axes_mm, axis=1)
    extent_mm += np.minimum((REACH - 1) * extent_mm, 14)
    part = ct.part(ct.grid.box_around(lump.centre_lps + np.array([-extent_mm, extent_mm])))
    grid, hu = part.grid, part.voxels.astype(np.float32)
    if min(grid.shape[1:]) < 4:
        return None
    index = np.indices(grid.shape, np.float32)
    from_centre = index - grid.to_index(lump.centre_lps).astype(np.float32)[:, None, None, None]
    to_unit = np.linalg.solve(lump.axes_mm, grid.steps_lps).astype(np.float32)
    unit = np.tensordot(to_unit, from_centre, 1)
    waves = lump.waves.astype(np.float32)
    lobes = np.sin(np.tensordot(waves[:, :3], unit, 1) + waves[:, 3, None, None, None]).sum(axis=0)
    length = np.sqrt((unit**2).sum(axis=0)) + 1e-6
    radius = length * (1 + np.float32(lump.lobulation) * lobes)

    # The edge is as wide as the scanner's blur, and wider where it runs aslant through a slice.
    slope = np.tensordot(to_unit.T, unit, 1) / length
    widths = np.hypot(lump.blur_mm / grid.spacing_mm, [0.17, 0, 0]).astype(np.float32)
    softness = np.sqrt(np.tensordot(widths**2, slope**2, 1)) + 1e-6
    shape = 0.5 + 0.5 * np.tanh((1 - radius) / (2 * softness))
    if (whole := np.count_nonzero(shape > 0.5)) < 4:
        return None

    # Slices hardly slide over each other, so tissue gives way within its own, keeping its area.
    in_slice = np.maximum(1 - (to_unit[:, 0] @ to_unit[:, 0]) * from_centre[0] ** 2, 0)
    if lump.kind in (Kind.TUBE, Kind.VESSEL):
        in_slice = np.zeros_like(in_slice)
    fade = ((REACH - length) / (REACH - 1)).clip(0, 1)
    taken = lump.push**2 * in_slice * fade / np.maximum(length**2 - (1 - in_slice), 1e-3)
    shrink = np.sqrt(1 - taken.clip(0, 1)) - 1
    index[1:] += from_centre[1:] * shrink
    pushed = ndimage.map_coordinates(hu, index, order=1, mode="nearest")

    def blurred(values: Floats, sigma_mm: float) -> Floats:
        sigma = sigma_mm / grid.spacing_mm
        return np.asarray(ndimage.gaussian_filter(values, sigma * (sigma > 0.3), truncate=2.5))

    node_hu, noise_hu = _attenuation(hu, lump)
    # Organs and vessels hold their ground, and the node moulds to them. Thin strands are engulfed.
    firm = blurred((blurred(pushed, 0.8) > 5).astype(np.float32), 1.3)
    share = shape * ((lump.contact - firm) / 0.25 + 0.5).clip(0, 1)
    if np.count_nonzero(share > 0.5) < (1 - MOST_LOST) * whole:
        return None

    rng = np.random.default_rng(lump.seed)
    grain, mottle = (
        (field := blurred(rng.standard_normal(grid.shape, np.float32), mm)) / field.std()
        for mm in (lump.grain_mm, 1.8)
    )
    from_core = ((unit - lump.core_at.astype(np.float32)[:, None, None, None]) ** 2).sum(axis=0)
    tissue = node_hu + noise_hu * grain + lump.mottle_hu * mottle
    tissue -= lump.core_hu * np.exp(-from_core / 0.25)
    part.voxels[...] = pushed + share * (tissue - pushed)
    return Volume(share > 0.5, grid)


def is_distinct(ct: Volume, mask: Volume) -> bool:
    """Whether it stands out in its largest slice."""
    z = int(mask.voxels.sum(axis=(1, 2)).argmax())
    inside, pixel_mm = mask.voxels[z], mask.grid.spacing_mm[1:]
    hu = ct.on(mask.grid)[z].astype(np.float32)
    away_mm = ndimage.distance_transform_edt(~inside, pixel_mm)
    rim = ndimage.gaussian_filter(hu, 0.8 / pixel_mm)[(away_mm > 1) & (away_mm <= 3)]
    return bool(
        np.sum(np.abs(rim - np.median(hu[inside])) > DISTINCT_HU) >= DISTINCT_SHARE * len(rim)
    )


def as_node(mask: Volume) -> Node:
    """Sized by the second moments of its largest slice, which is quick enough for training."""
    index = np.argwhere(mask.voxels)
    widest = mask.grid.to_lps(index[index[:, 0] == np.bincount(index[:, 0]).argmax()])
    variances, directions = np.linalg.eigh(np.cov(widest.T, bias=True) + 0.05 * np.eye(3))
    long, short = (2 * variances[i] ** 0.5 * directions[:, i] for i in (2, 1))
    centre_lps = mask.grid.to_lps(index.mean(axis=0))
    axes_lps = centre_lps + np.array([long, -long, short, -short])
    return Node(centre_lps, float(4 * variances[1] ** 0.5), Label.SIMULATED, axes_lps=axes_lps)


def _attenuation(hu: Floats, lump: Lump) -> tuple[float, float]:
    """The lump's mean and its noise, to suit the contrast and the noise around it."""
    solid = (hu[..., 1:] > 10) & (hu[..., :-1] > 10)
    if solid.sum() < 20:
        bright_hu, noise_hu = 120.0, 12.0
    else:
        bright_hu = float(np.percentile(hu[..., 1:][solid], 80))
        noise_hu = float(np.percentile(np.abs(np.diff(hu)[solid]), 30)) * 1.7
    brightest_hu = np.clip(0.55 * bright_hu + 30, 60, 135)
    node_hu = 14 + lump.enhancement * (brightest_hu - 14)
    if lump.kind is Kind.VESSEL:
        node_hu = max(bright_hu, 170) + 80 * lump.enhancement
    elif lump.kind is Kind.FAT:
        node_hu = -100 + 40 * lump.enhancement
    return float(node_hu), float(np.clip(noise_hu, 3, 30))
