"""The vessels, heart, oesophagus and airways, laid over the survey's organs."""

from dataclasses import dataclass

import numpy as np
import torch

from cadnode.analysis.anatomy.labels import ABDOMINAL, AIRWAYS, Organ, Structure
from cadnode.analysis.anatomy.networks import MULTIPLE, MediastinumNet
from cadnode.analysis.anatomy.overview import imaged_on
from cadnode.analysis.anatomy.running import likeliest, logits_by_slab, subdivided, widened
from cadnode.analysis.anatomy.survey import Survey
from cadnode.analysis.masks import bounding_box, dilated, main_parts, paste
from cadnode.analysis.nn.sampling import resample
from cadnode.domain.volume import Floats, Grid, Mask, Volume

# Nothing was labelled further up the neck than this above the lungs' apex.
NECK_MM = 20
# In the survey's voxels: room for the nodes beside the vessels.
MARGIN = 4
# These come in one piece, or few. A part under this share of the largest is a mistake.
LEAST_SHARES = {
    Structure.AORTA: 0.03,
    Structure.HEART: 0.1,
    Structure.TRACHEA: 0.5,
    Structure.RIGHT_BRONCHUS: 1.0,
    Structure.LEFT_BRONCHUS: 1.0,
}


@dataclass(frozen=True, eq=False)
class Structures:
    labels: Volume
    # The probabilities of an enlarged node, and of any other central structure. Their grid is the
    # part of the labels' in which those were looked for.
    node: Volume
    normal: Volume


def find_structures(
    network: MediastinumNet, volume: Volume, survey: Survey, device: torch.device
) -> Structures:
    as_structures = np.array([ABDOMINAL.get(organ, Structure.NONE) for organ in Organ], np.uint8)
    organs = as_structures[survey.organs.voxels].repeat(2, 2).repeat(2, 1).repeat(2, 0)
    labels = Volume(organs, subdivided(survey.organs.grid))
    grid = _central_grid(survey)
    central = np.zeros(grid.shape, np.uint8)
    node, normal = np.zeros((2, *grid.shape), np.float16)
    for slab, logits in logits_by_slab(network, resample(volume, grid, device)):
        central[slab] = likeliest(logits)
        chances = logits.permute(3, 0, 1, 2).contiguous().softmax(0)
        node[slab] = chances[Structure.NODE].half().cpu()
        normal[slab] = (1 - chances[Structure.NONE] - chances[Structure.NODE]).half().cpu()
    central[~imaged_on(grid, volume.grid)] = Structure.NONE
    for structure, share in LEAST_SHARES.items():
        mask = central == structure
        central[mask & ~main_parts(mask, share)] = Structure.NONE
    paste(Volume(central, grid), labels)
    return Structures(labels, Volume(node, grid), Volume(normal, grid))


def airways_on(grid: Grid, structures: Volume) -> Mask:
    """The trachea and main bronchi with their walls, on a coarser grid."""
    airways = np.zeros(grid.shape, bool)
    found_lps = np.concatenate([points_lps(structures, each) for each in AIRWAYS])
    index = np.rint(grid.to_index(found_lps[grid.holds(found_lps)])).astype(int)
    airways[tuple(index.clip(0, np.subtract(grid.shape, 1)).T)] = True
    return dilated(airways, 1)


def points_lps(structures: Volume, structure: Structure) -> Floats:
    found = np.flatnonzero(structures.voxels.ravel() == structure)
    return structures.grid.to_lps(np.column_stack(np.unravel_index(found, structures.grid.shape)))


def _central_grid(survey: Survey) -> Grid:
    organs = survey.organs
    central = organs.voxels == Organ.CENTRAL
    if not central.any():
        return subdivided(widened(organs.grid, (slice(1),) * 3, MULTIPLE // 2))
    box = bounding_box(central, MARGIN)
    if survey.frames:
        apex_lps = next(iter(survey.frames.values())).high_lps
        top = int(organs.grid.to_index(np.add(apex_lps, [0, 0, NECK_MM]))[0]) + 1
        box = (slice(box[0].start, max(min(box[0].stop, top), box[0].start + 1)), *box[1:])
    return subdivided(widened(organs.grid, box, MULTIPLE // 2))
