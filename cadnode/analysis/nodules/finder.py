"""From a CT volume to measured, typed nodules."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import expit

from cadnode.analysis.anatomy.finder import Anatomy
from cadnode.analysis.anatomy.lungs import LEFT, RIGHT, SIDES, Lungs
from cadnode.analysis.masks import take_apart
from cadnode.analysis.nn.device import choose_device, describe_device
from cadnode.analysis.nn.layers import for_inference
from cadnode.analysis.nn.random_views import mean_logits, view_probabilities
from cadnode.analysis.nodules.candidates import TILE_VOXELS, Candidate, find_candidates
from cadnode.analysis.nodules.model import Model
from cadnode.analysis.nodules.networks import TEXTURES
from cadnode.analysis.nodules.refine import Closeup, judge, outline
from cadnode.analysis.nodules.task import LUNGS
from cadnode.analysis.task import Options, importance
from cadnode.domain.coverage import Coverage
from cadnode.domain.findings import Detections, Finding, Mark, Trait
from cadnode.domain.measure import measure
from cadnode.domain.terms import OWN_SCHEME, Term
from cadnode.domain.volume import Volume
from cadnode.errors import NotAnalysableError

log = logging.getLogger(__name__)
# The detector's weaker peaks are hardly ever nodules, and would be most of the second stage's work.
MIN_CANDIDATE_LOGIT, MAX_CANDIDATES = -2.5, 300
# The best few by one look, down to this probability, get a second look from four sides.
SECOND_LOOKS, SECOND_LOOK_FROM = 24, 0.001
# A type is given only from this probability on.
SURE = 0.7
THICK_SLICE_MM = 3.0
PLAUSIBLE_LUNGS_ML = (1000, 11000)

TEXTURE = Term("112010", "DCM", "Texture Descriptor")
CALCIFICATION = Term("112030", "DCM", "Calcification Descriptor")
CALCIFIED = {
    True: Term("CALCIFIED", OWN_SCHEME, "Calcified"),
    False: Term("NOT CALCIFIED", OWN_SCHEME, "Not calcified"),
}


@dataclass(frozen=True, eq=False)
class Judged:
    candidate: Candidate
    second_logit: float
    score: float


class NoduleFinder:
    def __init__(self, model: Model, options: Options) -> None:
        self.model, self.options = model, options
        self.device = device = choose_device(options.device)
        self.detector, self.refiner = (
            for_inference(model.detector, device),
            for_inference(model.refiner, device),
        )
        self.bronmans = for_inference(model.bronmans, device) if model.bronmans else None
        self.views = for_inference(model.views, device) if model.views else None

    @property
    def description(self) -> str:
        return f"model {self.model.version} on {describe_device(self.device)}"

    def analyse(self, volume: Volume, anatomy: Anatomy | None) -> Detections:
        for tile_voxels, then in ((TILE_VOXELS, "smaller tiles"), (TILE_VOXELS // 6, "the CPU")):
            try:
                return self._search(volume, anatomy, tile_voxels)
            except torch.OutOfMemoryError:
                log.warning("%s is out of memory; trying %s.", self.device, then)
            torch.cuda.empty_cache()
        return NoduleFinder(self.model, replace(self.options, device="cpu"))._search(
            volume, anatomy, TILE_VOXELS
        )

    def _search(self, volume: Volume, anatomy: Anatomy | None, tile_voxels: int) -> Detections:
        lungs = anatomy.lungs if anatomy else None
        if anatomy and not lungs:
            raise NotAnalysableError("No lungs are in view.")
        candidates = find_candidates(self.detector, volume, lungs, self.device, tile_voxels)
        min_score = self.options.least_score(self.model.scoring.threshold)
        likely = [each for each in self.judged(volume, candidates) if each.score >= min_score]
        likely.sort(
            key=lambda each: self._importance(each.score, each.candidate.diameter_mm), reverse=True
        )
        most = self.options.max_findings
        findings = self._findings(volume, likely[: 2 * most], lungs)

        limitations = []
        if (step_mm := volume.grid.spacing_mm.max()) > THICK_SLICE_MM:
            limitations.append(
                f"The slices are {step_mm:.3g} mm apart: small nodules may be missed, "
                "and sizes are rough."
            )
        if lungs and (doubt := _doubt(lungs)):
            if not findings:
                raise NotAnalysableError(f"The lungs could not be outlined reliably. {doubt}")
            limitations.append(f"{doubt} Lung that is not aerated was not searched.")
        if len(findings) > most or len(likely) > 2 * most:
            findings = findings[:most]
            limitations.append(f"There are more nodules than the {len(findings)} that are listed.")
        marks = tuple(Mark(c.centre_lps, float(expit(c.logit))) for c in candidates)
        return Detections(
            self.model.version,
            tuple(findings),
            {LUNGS: _coverage(lungs)} if lungs else {},
            marks,
            tuple(limitations),
            lungs.labels if lungs else None,
        )

    def judged(self, volume: Volume, candidates: list[Candidate]) -> list[Judged]:
        """The strongest candidates with their final scores."""
        candidates = [c for c in candidates[:MAX_CANDIDATES] if c.logit > MIN_CANDIDATE_LOGIT]
        scoring = self.model.scoring
        first = np.array([candidate.logit for candidate in candidates])
        if self.views:
            seen = view_probabilities(
                self.views, volume, [c.centre_lps for c in candidates], self.device
            )
            second = mean_logits(seen)
        else:
            second = judge(self.refiner, volume, candidates, 1, self.device)
            scores = scoring.probability(first, second)
            again = np.argsort(-scores)[: min(SECOND_LOOKS, np.sum(scores > SECOND_LOOK_FROM))]
            second[again] = judge(
                self.refiner, volume, [candidates[i] for i in again], 4, self.device
            )
        return list(
            map(Judged, candidates, second.tolist(), scoring.probability(first, second).tolist())
        )

    def _importance(self, score: float, diameter_mm: float) -> tuple[bool, float]:
        return importance(score, diameter_mm, self.model.scoring.threshold)

    def _findings(self, volume: Volume, likely: list[Judged], lungs: Lungs | None) -> list[Finding]:
        """One finding for each lesion, the most important first."""
        lesions: list[tuple[float, Closeup]] = []
        # The large ones go first, so that a mass takes in the marks on its own surface.
        for each in sorted(
            likely,
            key=lambda each: self._importance(each.score, each.candidate.diameter_mm),
            reverse=True,
        ):
            centre_lps = each.candidate.centre_lps
            same = next(
                (i for i, (_, c) in enumerate(lesions) if c.mask.at(centre_lps)),
                None,
            )
            if same is None:
                closeup = outline(
                    self.refiner,
                    volume,
                    centre_lps,
                    each.candidate.diameter_mm,
                    self.device,
                    self.bronmans,
                )
                same = take_apart(closeup.mask, [c.mask for _, c in lesions])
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
        return sorted(
            findings,
            key=lambda f: self._importance(f.score, f.measurements.mean_diameter_mm),
            reverse=True,
        )


def traits(closeup: Closeup) -> Iterator[Trait]:
    if closeup.texture_probabilities.max() >= SURE:
        texture = TEXTURES[closeup.texture_probabilities.argmax()]
        yield Trait(
            "texture", texture, TEXTURE, Term(texture.upper(), OWN_SCHEME, texture.capitalize())
        )
    if max(closeup.calcified_probability, 1 - closeup.calcified_probability) >= SURE:
        calcified = closeup.calcified_probability > 0.5
        yield Trait("calcified", calcified, CALCIFICATION, CALCIFIED[calcified])


def _coverage(lungs: Lungs) -> Coverage:
    ml = lungs.volume_ml(LEFT) + lungs.volume_ml(RIGHT)
    if not lungs.cut_off:
        return Coverage.of(True, ml)
    return Coverage.of(
        False,
        ml,
        "Only part of the lungs is in the images: "
        f"they are cut off at the {' and '.join(lungs.cut_off)}.",
    )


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
