"""Trachea and main bronchi to train on, by following their air down from the neck."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from cadnode.analysis.anatomy.labels import Structure
from cadnode.analysis.masks import IN_PLANE, components, dilated, eroded
from cadnode.domain.volume import Floats, Mask, Volume

LUMEN_HU, WALL_HU = -700, -450
# From the carina to the upper lobe's bronchus, in steps along the axes.
BRONCHUS_MM = {Structure.RIGHT_BRONCHUS: 22, Structure.LEFT_BRONCHUS: 50}
# The air in a slice of the trachea, less its rim. More is a leak into a lung.
LEAST_MM2, MOST_MM2 = 25, 900
LEAST_LENGTH_MM = 50


def airway_labels(hu: Volume, start_lps: Floats) -> dict[Structure, Mask]:
    """The airways that could be followed from near `start_lps`, on an upright, isotropic grid."""
    spacing_mm = hu.grid.spacing_mm[0]
    air = hu.voxels < LUMEN_HU
    # Without its rim, the lumen no longer touches the lung through a thin wall.
    lumen = ndimage.binary_erosion(air, IN_PLANE)
    islands, sizes = components(lumen, IN_PLANE)
    fits = sizes * spacing_mm**2 < MOST_MM2
    start = hu.grid.to_index(start_lps)
    level = int(np.clip(start[0], 0, len(air) - 1))
    near = np.hypot(*(np.indices(air.shape[1:]) - start[1:, None, None])) * spacing_mm < 40
    found = np.unique(islands[level][near])
    found = found[fits[found] & (sizes[found] * spacing_mm**2 > LEAST_MM2)]

    def follow(first: int, step: int) -> Iterator[tuple[int, list[int]]]:
        current = [first]
        for z in range(level + step, len(air) if step > 0 else -1, step):
            touched = np.unique(islands[z][np.isin(islands[z - step], current)])
            current = [each for each in touched if sizes[each] > 2 and fits[each]]
            if not current:
                return
            yield z, current

    # A tip of a lung can look the same in one slice, but does not stay narrow for long.
    lengths = {int(each): len([*follow(each, 1), *follow(each, -1)]) for each in found}
    if max(lengths.values(), default=0) * spacing_mm < LEAST_LENGTH_MM:
        return {}
    first = max(lengths, key=lengths.__getitem__)
    trachea = [first, *(each for _, current in follow(first, 1) for each in current)]
    cores: dict[Structure, Mask] = {}
    for z, current in follow(first, -1):
        columns = [np.nonzero(islands[z] == each)[1].mean() for each in current]
        if np.ptp(columns) * spacing_mm > 12:
            below = (eroded(air, 1) | lumen & fits[islands]) & ~np.isin(islands, trachea)
            for bronchus, end in zip(BRONCHUS_MM, (np.argmin, np.argmax), strict=True):
                core = islands == current[end(columns)]
                for _ in range(round(BRONCHUS_MM[bronchus] / spacing_mm) - 3):
                    core = dilated(core, 1) & below
                cores[bronchus] = core
            break
        trachea += current
    cores[Structure.TRACHEA] = np.isin(islands, trachea)
    return {name: dilated(core, 2) & (hu.voxels < WALL_HU) for name, core in cores.items()}
