"""From a CT volume to measured, typed nodules."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from cadnode.analysis.device import choose_device, describe_device
from cadnode.analysis.layers import for_inference
from cadnode.analysis.lungs import LEFT, RIGHT, SIDES, Lungs, find_lungs
from cadnode.analysis.nodules.candidates import Candidate, find_candidates
from cadnode.analysis.nodules.model import Model
from cadnode.analysis.nodules.networks import TEXTURES
from cadnode.analysis.nodules.refine import Closeup, judge, outline
from cadnode.analysis.task import Options
from cadnode.domain.findings import OWN_SCHEME, Finding, Mark, Search, Term, Trait
from cadnode.domain.measure import measure
from cadnode.domain.volume import Floats, Mask, Volume
from cadnode.errors import NotAnalysableError

MAX_CANDIDATES = 300
# A candidate that one look puts below this probability does not get the other looks.
SECOND_LOOK = 0.02
# A type is given only from this probability on.
SURE = 0.7
# An outline that lies this much within another is the same lesion.
SAME_LESION = 0.3
THICK_SLICE_MM = 3.0
PLAUSIBLE_LUNGS_ML = (1000, 11000)

TEXTURE = Term("112010", "DCM", "Texture Descriptor")
CALCIFICATION = Term("112030", "DCM", "Calcification Descriptor")
CALCIFIED = {
    True: Term("237897009", "SCT", "Calcified"),
    False: Term("17589002", "SCT", "Non-calcified"),
}


@dataclass(frozen=True, eq=False)
class Judged:
    candidate: Candidate
    refiner_logit: float
    score: float


class NoduleFinder:
    def __init__(self, model: Model, options: Options) -> None:
        self.device = choose_device(options.device)
        self.detector = for_inference(model.detector, self.device)
        self.refiner = for_inference(model.refiner, self.device)
        self.scoring, self.version, self.options = model.scoring, model.version, options

    @property
    def description(self) -> str:
        return f"model {self.version} on {describe_device(self.device)}"

    def find(self, volume: Volume) -> Search:
        lungs = find_lungs(volume, self.device) if self.options.organ_mask else None
        candidates = find_candidates(self.detector, volume, lungs, self.device)
        min_score = (
            self.scoring.threshold if self.options.min_score is None else self.options.min_score
        )
        likely = [each for each in self.judged(volume, candidates) if each.score >= min_score]
        findings = self._findings(volume, likely, lungs)

        limitations = []
        if (step_mm := volume.grid.spacing_mm.max()) > THICK_SLICE_MM:
            limitations.append(
                f"The slices are {step_mm:.3g} mm apart: small nodules may be missed, and sizes are rough."
            )
        if lungs and (doubt := _doubt(lungs)):
            if not findings:
                raise NotAnalysableError(f"The lungs could not be outlined reliably. {doubt}")
            limitations.append(f"{doubt} Lung that is not aerated was not searched.")
        if len(findings) > self.options.max_findings or len(likely) > MAX_CANDIDATES / 2:
            findings = findings[: self.options.max_findings]
            limitations.append(f"There are more nodules than the {len(findings)} that are listed.")
        marks = tuple(Mark(c.centre_lps, float(expit(c.logit))) for c in candidates)
        organ, partial = (lungs.labels, _partial(lungs)) if lungs else (None, None)
        return Search(self.version, tuple(findings), marks, tuple(limitations), organ, partial)

    def judged(self, volume: Volume, candidates: list[Candidate]) -> list[Judged]:
        """The strongest candidates with their final scores, the best first."""
        candidates = candidates[:MAX_CANDIDATES]
        first = np.array([candidate.logit for candidate in candidates])
        second = judge(self.refiner, volume, candidates, 1, self.device)
        again = np.flatnonzero(self.scoring.probability(first, second) > SECOND_LOOK)
        second[again] = judge(self.refiner, volume, [candidates[i] for i in again], 4, self.device)
        scores = self.scoring.probability(first, second)
        return [
            Judged(candidates[i], second[i], float(scores[i]))
            for i in np.argsort(-scores, kind="stable")
        ]

    def _findings(self, volume: Volume, likely: list[Judged], lungs: Lungs | None) -> list[Finding]:
        """One finding for each lesion, the largest first."""
        lesions: list[tuple[float, Closeup]] = []
        # The large ones go first, so that a mass takes in the marks on its own surface.
        for each in sorted(likely, key=lambda each: -each.candidate.diameter_mm):
            centre_lps = each.candidate.centre_lps
            same = next(
                (i for i, (_, c) in enumerate(lesions) if _covers(c.mask, centre_lps[None]).any()),
                None,
            )
            if same is None:
                closeup = outline(
                    self.refiner, volume, centre_lps, each.candidate.diameter_mm, self.device
                )
                same = _take_apart(closeup.mask, [c.mask for _, c in lesions])
            if same is None:
                lesions.append((each.score, closeup))
            else:
                lesions[same] = (max(lesions[same][0], each.score), lesions[same][1])
        findings = []
        for score, closeup in lesions:
            measurements = measure(closeup.mask, volume)
            side = lungs.side(measurements.centre_lps) if lungs else None
            findings.append(
                Finding(score, closeup.mask, measurements, side, tuple(traits(closeup)))
            )
        return sorted(findings, key=lambda finding: -finding.measurements.mean_diameter_mm)


def traits(closeup: Closeup) -> Iterator[Trait]:
    if closeup.texture_probabilities.max() >= SURE:
        texture = TEXTURES[closeup.texture_probabilities.argmax()]
        yield Trait(
            "texture", texture, TEXTURE, Term(texture.upper(), OWN_SCHEME, texture.capitalize())
        )
    if max(closeup.calcified_probability, 1 - closeup.calcified_probability) >= SURE:
        calcified = closeup.calcified_probability > 0.5
        yield Trait("calcified", calcified, CALCIFICATION, CALCIFIED[calcified])


def _covers(mask: Volume, points_lps: Floats) -> Mask:
    return np.asarray(mask.grid.holds(points_lps) & mask.nearest(points_lps))


def _take_apart(mask: Volume, others: list[Volume]) -> int | None:
    """Takes the others' voxels out of the mask, unless it is one of them: then says which."""
    index = np.argwhere(mask.voxels)
    points_lps = mask.grid.to_lps(index)
    for i, other in enumerate(others):
        shared = _covers(other, points_lps)
        mask.voxels[tuple(index[shared].T)] = False
        if shared.mean() >= SAME_LESION or not mask.voxels.any():
            return i
    return None


def _partial(lungs: Lungs) -> str | None:
    if not lungs.cut_off:
        return None
    return f"Only part of the lungs is in the images: they are cut off at the {' and '.join(lungs.cut_off)}."


def _doubt(lungs: Lungs) -> str | None:
    """Why the mask may not be the lungs, if it should have shown the whole of them."""
    if "top" in lungs.cut_off or "edge" in lungs.cut_off:
        return None
    volumes_ml = {side: lungs.volume_ml(side) for side in (LEFT, RIGHT)}
    total_ml, smaller = sum(volumes_ml.values()), min(volumes_ml, key=volumes_ml.__getitem__)
    if volumes_ml[smaller] < 0.15 * total_ml:
        return f"Little or no aerated {SIDES[smaller]} lung was found."
    if not lungs.cut_off and not PLAUSIBLE_LUNGS_ML[0] <= total_ml <= PLAUSIBLE_LUNGS_ML[1]:
        return f"The aerated lung measures {total_ml:.0f} mL, which is implausible for an adult."
    return None
