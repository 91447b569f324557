"""What the first stage is taught: on single slices, real nodes and simulated ones together."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from cadnode.analysis.lymph_nodes.networks import Detector
from cadnode.analysis.nn.device import training_precision
from cadnode.domain.volume import UPRIGHT, Floats, Grid, Volume
from cadnode.training.lymph_nodes.augmentation import augment
from cadnode.training.lymph_nodes.cache import CachedCase
from cadnode.training.lymph_nodes.dataset import Node
from cadnode.training.lymph_nodes.examples import FAT_HU, Examples, add_neighbours, ellipse_radius
from cadnode.training.lymph_nodes.simulation import Kind, as_node, draw_lump, insert
from cadnode.training.lymph_nodes.swelling import Swelling, draw_swelling

BATCH, SIDE = 12, 128
FROM_SLICES, ANYWHERE = 0.36, 0.1
# Each patch's worst background pixels carry the loss, which mines oesophagus, veins and bowel.
WORST = 12
# In a slice with one marked node, what looks like another often is one.
UNMARKED_WEIGHT = 0.7
# So many patches of scans are clipped as the slices are.
CLIPPED_SHARE = 0.1
# By whether a patch is clipped. A darker node would teach that plain fat may be one.
VISIBLE_HU = {False: -10, True: 12}
SHAMS = (Kind.SMALL, Kind.SMALL, Kind.VESSEL, Kind.FAT)


@dataclass(frozen=True, eq=False)
class Patch:
    hu: Floats
    # At the detector's stride. Each node's weights add up to one.
    node_weight: Floats
    background_weight: Floats
    log_diameter: Floats


@dataclass
class DetectorObjective:
    examples: Examples
    device: torch.device

    def loss(self, network: Detector, step: int, rng: Generator) -> Tensor:
        patches = [draw_patch(self.examples, rng) for _ in range(BATCH)]
        hu, node, background, log_diameter = (
            torch.from_numpy(np.stack(each)).float().to(self.device)
            for each in zip(*(vars(patch).values() for patch in patches), strict=True)
        )
        with training_precision(self.device):
            logits, sizes = network(hu).unbind(1)
        found = node * (functional.softplus(-logits) + 0.5 * (sizes - log_diameter).abs())
        false = (background * functional.softplus(logits)).flatten(1)
        worst = false.topk(WORST, dim=1).values.mean(dim=1)
        total: Tensor = found.sum() + worst.sum() + 10 * false.mean(dim=1).sum()
        return total / BATCH


def draw_patch(examples: Examples, rng: Generator) -> Patch:
    from_slice = bool(examples.slices) and rng.random() < FROM_SLICES
    cached, centre_lps, swelling = _place(examples, from_slice, rng)
    hu, source_lps, scale = _cut(cached, centre_lps, swelling, rng)
    if from_slice:
        hu.voxels[hu.voxels < 1] = FAT_HU
    simulated = _simulate(cached, hu, source_lps, from_slice, rng)
    clipped = from_slice or rng.random() < CLIPPED_SHARE
    pixels = augment(hu.voxels[0], rng).clip(0 if clipped else None, 255)
    # A slice that was clipped before it was resampled has softer edges.
    pixels = ndimage.gaussian_filter(pixels, rng.uniform(0, 0.55))

    coarse_lps = source_lps[::2, ::2] / 2 + source_lps[1::2, 1::2] / 2
    shape = coarse_lps.shape[:2]
    node_weight, log_diameter, background = np.zeros(shape), np.zeros(shape), np.ones(shape)

    def teach(radius: Floats, diameter_mm: float, weight: float) -> None:
        background[radius < 1 + 4 / diameter_mm] = 0
        core = (0.6 - radius).clip(0)
        if weight and core.any() and pixels[::2, ::2][radius < 0.9].mean() > VISIBLE_HU[clipped]:
            node_weight[...] += weight * core / core.sum()
            log_diameter[core > 0] = np.log(diameter_mm)

    for node in cached.case.nodes:
        # The slices of a scan that hold only a node's cap are left out.
        central = abs(node.centre_lps[2] - source_lps[0, 0, 2]) < max(node.short_mm / 3, 2.6)
        factor = swelling.factor if swelling and node.holds(swelling.centre_lps) else 1
        weight = central * (node in cached.examples) * min(factor * node.short_mm / 10, 1) ** 3
        teach(ellipse_radius(node, coarse_lps), factor * node.diameter_mm / scale, weight)
        if from_slice:
            near = np.linalg.norm(coarse_lps - node.centre_lps, axis=-1) < 40
            background[near] = np.minimum(background[near], UNMARKED_WEIGHT)

    patch_lps = hu.grid.coarsened((1, 2, 2)).points_lps()[0]
    for node, taught in simulated:
        teach(ellipse_radius(node, patch_lps), node.diameter_mm, 0.7 * taught)
    return Patch(pixels, node_weight, background, log_diameter)


def _place(
    examples: Examples, from_slice: bool, rng: Generator
) -> tuple[CachedCase, Floats, Swelling | None]:
    cached, chance = examples.slice(rng) if from_slice else examples.scan(rng), rng.random()
    swelling = None
    if chance < ANYWHERE:
        # Anywhere in the body, for what is searched without regions.
        hu = cached.hu
        points_lps = hu.grid.to_lps(rng.uniform(0, 1, (60, 3)) * (np.array(hu.grid.shape) - 1))
        return cached, points_lps[np.argmax(hu.nearest(points_lps) > 20)], None
    if from_slice:
        centre_lps = cached.case.measured[rng.integers(len(cached.case.measured))].centre_lps
    elif chance < ANYWHERE + 0.6 * examples.real_share:
        cached, node = examples.scan_node(rng)
        centre_lps = node.centre_lps + rng.normal(0, (0, 0, node.short_mm / 6))
        swelling = draw_swelling(node, rng)
    elif chance > 0.75 and (regions := cached.regions):
        points_lps = regions.grid.to_lps(rng.uniform(0, 1, (200, 3)) * regions.grid.shape)
        centre_lps = points_lps[np.argmax(regions.at(points_lps) > 0)]
    else:
        centre_lps = rng.choice(cached.sites_lps)
    return cached, centre_lps + rng.normal(0, 15, 3).clip(-40, 40) * (1, 1, 0), swelling


def _cut(
    cached: CachedCase, centre_lps: Floats, swelling: Swelling | None, rng: Generator
) -> tuple[Volume, Floats, float]:
    """A turned, stretched and bent patch on a grid of its own; its pixels' sources; its scale."""
    source = cached.hu
    z, *centre_yx = source.grid.to_index(centre_lps)
    z = int(np.clip(round(z), 0, len(source.voxels) - 1))
    thick = source.grid.spacing_mm[0] < 3 and rng.random() < 0.5
    plane = source.voxels[z : z + 1 + thick].mean(axis=0, dtype=np.float32)
    angle, scale = rng.normal(0, 0.2), np.exp(rng.normal(0, 0.11))
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    # Left and right differ, as with the cava, so most patches keep their sides.
    stretch = scale * np.exp(rng.normal(0, 0.07, 2)) * (1, -1 if rng.random() < 0.25 else 1)
    offsets = np.moveaxis(np.indices((SIDE, SIDE)), 0, -1) - (SIDE - 1) / 2
    bend = functional.interpolate(
        torch.from_numpy(rng.normal(0, 2, (1, 2, 6, 6))), size=SIDE, mode="bicubic"
    )
    yx = offsets @ (turn * stretch).T + centre_yx + bend[0].permute(1, 2, 0).numpy()
    if swelling:
        node_yx, pixel_mm = source.grid.to_index(swelling.centre_lps)[1:], source.grid.spacing_mm[1]
        yx = node_yx + swelling.source_offsets((yx - node_yx) * pixel_mm) / pixel_mm
    pixels = ndimage.map_coordinates(plane, np.moveaxis(yx, -1, 0), order=1, cval=plane.min())
    slice_mm = source.grid.spacing_mm[0] * (1 + thick)
    grid = Grid.of((1, SIDE, SIDE), UPRIGHT * [slice_mm, 1, 1], np.zeros(3))
    source_lps = source.grid.to_lps(np.dstack([np.full((SIDE, SIDE), z), yx]))
    return Volume(pixels[None], grid), source_lps, float(scale)


def _simulate(
    cached: CachedCase, hu: Volume, source_lps: Floats, from_slice: bool, rng: Generator
) -> list[tuple[Node, bool]]:
    """Edits the patch. Returns the nodes that it now has, and whether each is large enough."""
    sites_lps = cached.sites_lps
    sites_lps = sites_lps[np.abs(sites_lps[:, 2] - source_lps[0, 0, 2]) < 1.5 + from_slice]
    # Levels where nodes are rare have few sites, and seldom get one.
    if rng.random() > len(sites_lps) / 25:
        return []
    kinds = [Kind.NODE] * rng.choice(3, p=(0.45, 0.45, 0.1) if from_slice else (0.1, 0.55, 0.35))
    kinds += [SHAMS[i] for i in rng.integers(len(SHAMS), size=rng.poisson(0.9))]
    made: list[tuple[Kind, Volume]] = []
    taken = np.zeros((SIDE, SIDE), bool)
    for kind in kinds:
        for site_lps in rng.choice(sites_lps, 4):
            away_mm = np.abs(source_lps[::2, ::2, :2] - site_lps[:2]).sum(axis=-1)
            y, x = 2 * np.array(np.unravel_index(away_mm.argmin(), away_mm.shape))
            if away_mm.min() > 4 or taken[y, x] or not cached.is_background(site_lps, 12):
                continue
            lump = draw_lump(kind, np.array([x, y, rng.normal(0, 1.5)]), rng)
            if mask := insert(hu, lump):
                made += [(kind, mask), *add_neighbours(hu, lump, rng)]
                taken[max(y - 26, 0) : y + 26, max(x - 26, 0) : x + 26] = True
                break
    nodes = [as_node(mask) for kind, mask in made if kind is Kind.NODE]
    return [(node, node.short_mm >= 8) for node in nodes]
