"""A generated chest with lesions of known place and size, for the demo, tests and pictures."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from cadnode.domain.volume import UPRIGHT, Floats, Grid, Volume

EXTENT_MM = np.array([300, 340, 340])
AIR, LUNG, FAT, MUSCLE, NODE, BLOOD, BONE = -1000, -860, -100, 45, 60, 190, 500
# Each is a centre in LPS and a diameter.
NODULES = (((78.0, 34.0, 41.0), 14.0), ((-92.0, -18.0, -22.0), 7.5))
# Each is a centre in LPS and its three axes. This one lies in front of the trachea.
NODES = (((-5.0, -20.0, 58.0), (19.0, 14.0, 22.0)),)


def chest(
    nodules: Sequence[tuple[Sequence[float], float]] = NODULES,
    spacing_zyx_mm: Sequence[float] = (1.5, 0.9, 0.9),
    nodes: Sequence[tuple[Sequence[float], Sequence[float]]] = NODES,
) -> Volume:
    grid = Grid.around([0, 0, 0], EXTENT_MM // spacing_zyx_mm, UPRIGHT * spacing_zyx_mm)
    hu, lungs = _organs(grid, nodes)
    rng = np.random.default_rng(0)
    for side in (-1, 1):
        for heading in (
            [0.4, 0, 1],
            [1, 0.7, 0.4],
            [0.8, -0.9, 0.2],
            [0.8, 0.1, -0.6],
            [0.4, 0.8, -0.9],
        ):
            for start, end, radius_mm in _vessels(
                np.array([30.0 * side, 8, 15]), np.multiply(heading, [side, 1, 1]), 3.4, rng
            ):
                _draw(hu, lungs, grid, start, end, radius_mm)
    for centre_lps, diameter_mm in nodules:
        _draw(hu, lungs, grid, np.array(centre_lps), np.array(centre_lps), diameter_mm / 2)
    hu = ndimage.gaussian_filter(hu, 0.55 / np.array(spacing_zyx_mm), truncate=2)
    hu += 14 * rng.standard_normal(hu.shape, np.float32)
    return Volume(hu.clip(min=-1024).round().astype(np.int16), grid)


def _axes(grid: Grid) -> list[Floats]:
    """x, y and z, shaped to broadcast."""
    origin_zyx = grid.affine[2::-1, 3]
    index = np.ogrid[tuple(slice(n) for n in grid.shape)]
    return [
        (o + i * mm).astype(np.float32)
        for o, i, mm in zip(origin_zyx, index, grid.spacing_mm, strict=True)
    ][::-1]


def _organs(
    grid: Grid, nodes: Sequence[tuple[Sequence[float], Sequence[float]]]
) -> tuple[Floats, NDArray[np.bool_]]:
    x, y, z = _axes(grid)

    def inside(centre: Sequence[float], radii: Sequence[float]) -> Any:
        """An ellipsoid, or with two radii a column from head to foot."""
        return (
            sum(((axis - c) / r) ** 2 for axis, c, r in zip((x, y, z), centre, radii, strict=False))
            < 1
        )

    hu = np.full(grid.shape, AIR, np.float32)
    lungs = (inside((62, 6, -60), (72, 88, 190)) | inside((-62, 6, -60), (72, 88, 190))) & inside(
        (0, 4), (134, 96)
    )
    for organ in (
        ((0, 0), (24, 120)),
        ((0, 62), (34, 40)),
        ((22, -34, -44), (58, 48, 56)),
        ((-60, -6, -150), (95, 110, 72)),
        ((62, -6, -158), (95, 110, 68)),
    ):
        lungs &= ~inside(*organ)
    lungs &= z > -132
    ribs = inside((0, 4), (146, 108)) & ~inside((0, 4), (139, 101)) & ((z - 0.35 * y) % 27 < 11)
    for part, value in (
        (inside((0, 4), (165, 124)), FAT),
        (inside((0, 4), (153, 114)), MUSCLE),
        (ribs, BONE),
        (inside((0, -25), (27, 72)) & (z > -90), FAT),
        (inside((20, -34, -44), (54, 45, 53)), BLOOD - 50),
        (inside((0, 62), (19, 17)) & (z % 26 < 21), BONE / 2),
        (inside((0, 88), (17, 17)), BONE),
        (inside((0, 87), (9, 9)), MUSCLE),
        (inside((14, 30), (12, 12)) & (z < 70), BLOOD),
        (inside((4, -46), (15, 15)) & (z > -20) & (z < 85), BLOOD),
        *(
            (inside(centre_lps, np.divide(axes_mm, 2).tolist()), NODE)
            for centre_lps, axes_mm in nodes
        ),
        (lungs, LUNG),
        (inside((0, -2), (8, 9)) & (z > 35), AIR),
    ):
        np.copyto(hu, value, where=part)
    return hu, lungs


def _vessels(
    start: Floats, heading: Floats, radius_mm: float, rng: Generator
) -> Iterator[tuple[Floats, Floats, float]]:
    heading = heading / np.linalg.norm(heading)
    end = start + heading * (9 + 6 * radius_mm) * rng.uniform(0.8, 1.2)
    yield start, end, radius_mm
    if radius_mm > 0.6:
        spread = np.cross(heading, rng.normal(size=3))
        spread *= 0.5 / np.linalg.norm(spread)
        for sign in (-1, 1):
            yield from _vessels(
                end, heading + sign * spread, radius_mm * rng.uniform(0.62, 0.78), rng
            )


def _draw(
    hu: Floats, lungs: NDArray[np.bool_], grid: Grid, start: Floats, end: Floats, radius_mm: float
) -> None:
    """Soft tissue within the radius of a line, where that is in the lungs."""
    ends = np.array([start, end])
    box = grid.box_around(np.concatenate([ends - radius_mm - 1, ends + radius_mm + 1]))
    offsets = grid.part(box).points_lps() - start
    along = (offsets @ (end - start) / max(np.sum((end - start) ** 2), 1e-6)).clip(0, 1)
    distance_mm = np.linalg.norm(offsets - along[..., None] * (end - start), axis=-1)
    share = (
        (0.5 + (radius_mm - distance_mm) / grid.spacing_mm.mean()).clip(0, 1)
        * min(1, radius_mm)
        * lungs[box]
    )
    hu[box] = np.maximum(hu[box], np.where(share > 0, LUNG + share * (MUSCLE - LUNG), AIR))
