"""What the anatomy says of a place: that it is a node, a named structure, lung or fluid."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.special import logit

from cadnode.analysis.anatomy.finder import Anatomy
from cadnode.analysis.anatomy.labels import Structure
from cadnode.analysis.anatomy.overview import AERATED_HU
from cadnode.analysis.lymph_nodes.candidates import CANDIDATES, Candidate, Heatmap, find_candidates
from cadnode.analysis.lymph_nodes.settings import Settings
from cadnode.analysis.masks import IN_PLANE, dilated
from cadnode.analysis.nn.peaks import distinct, find_peaks
from cadnode.domain.volume import Floats, Volume

# Points within a ball of radius one.
BALL = np.array([each for each in np.argwhere(np.ones((5, 5, 5))) / 2 - 1 if each @ each <= 1])
# The radius of a candidate's core, as a share of its diameter and within these limits.
CORE_SHARE, CORE_MM = 0.25, (2.5, 7)
# The anatomy's own proposals: at most so many, from this chance on, once it is blurred.
PROPOSALS, LEAST_CHANCE, BLUR_MM = 12, 0.2, 3.0
# The anatomy is never taken to be surer of a node, or of none, than this.
SUREST = 0.98
# From these chances on, a candidate's core or a whole outline is a vessel, the heart, the
# oesophagus or an airway.
NAMED_CORE, NAMED_OUTLINE = 0.75, 0.6
# A lump is the lung's, and no hilar node, with this share in the lung's mask or with this share
# of its surroundings aerated.
IN_LUNG, IN_AIR = 0.5, 0.55
# A lump as dark as fluid, with this share of its surroundings in the pericardium's contents, is
# one of the pericardium's recesses.
FLUID_HU, AGAINST_HEART = 20, 0.25
IN_PERICARDIUM = (Structure.AORTA, Structure.PULMONARY_ARTERY, Structure.HEART)


def candidates_in(
    anatomy: Anatomy, searched: Volume, heatmap: Heatmap, settings: Settings
) -> list[Candidate]:
    """The detector's peaks and the anatomy's own, less what it can name; the strongest first."""
    # Vessels take up many of the detector's places.
    found = find_candidates(heatmap, settings, searched, 2 * CANDIDATES)
    found += [heatmap.at(centre_lps) for centre_lps in _proposed_lps(anatomy, searched)]
    kept = []
    for each in found:
        core_lps = each.centre_lps + BALL * np.clip(CORE_SHARE * each.diameter_mm, *CORE_MM)
        if _mean(anatomy.normal_chance, core_lps) < NAMED_CORE:
            chance = np.clip(_mean(anatomy.node_chance, core_lps), 1 - SUREST, SUREST)
            kept.append(replace(each, context=settings.anatomy_weight * float(logit(chance))))
    return sorted(kept, key=lambda each: -each.logit - each.context)[:CANDIDATES]


def is_no_node(mask: Volume, ct: Volume, anatomy: Anatomy | None) -> bool:
    if anatomy and (is_named_structure(mask, anatomy) or is_pericardial_recess(mask, ct, anatomy)):
        return True
    return is_lung_lesion(mask, ct, anatomy)


def is_named_structure(mask: Volume, anatomy: Anatomy) -> bool:
    return _mean(anatomy.normal_chance, _inside_lps(mask)) >= NAMED_OUTLINE


def is_lung_lesion(mask: Volume, ct: Volume, anatomy: Anatomy | None) -> bool:
    if anatomy and np.mean(anatomy.lobes.at(_inside_lps(mask)) > 0) >= IN_LUNG:
        return True
    return bool(np.mean(ct.nearest(_around_lps(mask)) < AERATED_HU) > IN_AIR)


def is_pericardial_recess(mask: Volume, ct: Volume, anatomy: Anatomy) -> bool:
    # The rim is part fat.
    core = ndimage.binary_erosion(mask.voxels, IN_PLANE, iterations=2)
    hu = ct.nearest(_inside_lps(Volume(core, mask.grid) if core.any() else mask))
    against = np.isin(anatomy.structures.at(_around_lps(mask)), IN_PERICARDIUM)
    return bool(np.median(hu) < FLUID_HU and against.mean() >= AGAINST_HEART)


def _proposed_lps(anatomy: Anatomy, searched: Volume) -> Floats:
    """Where the anatomy sees a node. In its own slice, a mass may look like none."""
    chance = anatomy.node_chance
    chance = chance.part(chance.grid.box_around(searched.grid.corners_lps))
    grid, values = chance.grid, chance.voxels.astype(np.float32)
    blurred = Volume(ndimage.gaussian_filter(values, BLUR_MM / grid.spacing_mm, truncate=2), grid)
    centres_lps = find_peaks(blurred, LEAST_CHANCE, (1, 1, 1)).centres_lps
    centres_lps = centres_lps[searched.at(centres_lps) > 0]
    return centres_lps[distinct(centres_lps, np.full(len(centres_lps), 4 * BLUR_MM), PROPOSALS)]


def _mean(chance: Volume, points_lps: Floats) -> float:
    return float(chance.at(points_lps).mean(dtype=float))


def _inside_lps(mask: Volume) -> Floats:
    return mask.grid.to_lps(np.argwhere(mask.voxels))


def _around_lps(mask: Volume) -> Floats:
    near = dilated(np.pad(mask.voxels, 3), 2)
    return mask.grid.padded(3).to_lps(np.argwhere(dilated(near, 1) & ~near))
