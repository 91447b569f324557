"""From a CT volume to measured, typed nodules."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit

from cadnode.analysis.anatomy.finder import Anatomy
from cadnode.analysis.anatomy.lungs import LEFT, RIGHT, SIDES, Lungs
from cadnode.analysis.anatomy.places import is_normal_structure, locate_in_lung
from cadnode.analysis.masks import take_apart
from cadnode.analysis.nn.device import describe_device
from cadnode.analysis.nn.fallback import frozen_on, with_fallback
from cadnode.analysis.nn.random_views import mean_logits, view_probabilities
from cadnode.analysis.nodules.candidates import TILE_VOXELS, Candidate, find_candidates
from cadnode.analysis.nodules.model import Model
from cadnode.analysis.nodules.networks import TEXTURES
from cadnode.analysis.nodules.refine import NoduleOutline, judge, outline
from cadnode.analysis.nodules.spec import LUNGS
from cadnode.analysis.task import Options, importance
from cadnode.domain.coverage import Coverage
from cadnode.domain.findings import Detections, Finding, Mark, Trait
from cadnode.domain.measure import measure
from cadnode.domain.terms import OWN_SCHEME, Term
from cadnode.domain.volume import Volume
from cadnode.errors import NotAnalysableError

MAX_CANDIDATES = 300
# The best few by one look, down to this probability, get a second look from four sides.
SECOND_LOOKS, SECOND_LOOK_FROM = 24, 0.001
DOUBTFUL_SCORE = 0.3
THICK_SLICE_MM = 3.0
PLAUSIBLE_LUNGS_ML = (1000, 11000)

TEXTURE = Term("112010", "DCM", "Texture Descriptor")
CALCIFICATION = Term("112030", "DCM", "Calcification Descriptor")
# DICOM's context groups have no code for a solid or a part-solid nodule.
TEXTURE_TERMS = {
    "ground glass": Term("112120", "DCM", "Ground glass opacity"),
    "part-solid": Term("PART-SOLID", OWN_SCHEME, "Part-solid"),
    "solid": Term("SOLID", OWN_SCHEME, "Solid"),
}
CALCIFIED = {
    True: Term("237897009", "SCT", "Calcified"),
    False: Term("17589002", "SCT", "Non-calcified"),
}


@dataclass(frozen=True, eq=False)
class Judged:
    candidate: Candidate
    second_logit: float
    score: float


class NoduleFinder:
    def __init__(self, model: Model, options: Options) -> None:
        self.model, self.options = model, options
        frozen, self.device = frozen_on(model, options.device)
        self.detector, self.refiner = frozen.detector, frozen.refiner
        self.bronmans, self.views = frozen.bronmans, frozen.views

    @property
    def description(self) -> str:
        return f"model {self.model.version} on {describe_device(self.device)}"

    def analyse(self, volume: Volume, anatomy: Anatomy | None) -> Detections:
        on_cpu = partial(NoduleFinder, self.model, replace(self.options, device="cpu"))
        return with_fallback(
            self.device,
            lambda: self._search(volume, anatomy, TILE_VOXELS),
            lambda: on_cpu()._search(volume, anatomy, TILE_VOXELS),
            smaller=lambda: self._search(volume, anatomy, TILE_VOXELS // 6),
        )

    def _search(self, volume: Volume, anatomy: Anatomy | None, tile_voxels: int) -> Detections:
        lungs = anatomy.lungs if anatomy else None
        if anatomy and not lungs:
            raise NotAnalysableError("No lungs are in view.")
        candidates = find_candidates(
            self.detector, self.model.settings, volume, lungs, self.device, tile_voxels
        )
        min_score = self.options.least_score(self.model.scoring.threshold)
        likely = [each for each in self.judged(volume, candidates) if each.score >= min_score]
        likely.sort(
            key=lambda each: self._importance(each.score, each.candidate.diameter_mm), reverse=True
        )
        most = self.options.max_findings
        findings = self._findings(volume, likely[: 2 * most], anatomy)

        limitations = []
        if (step_mm := volume.grid.spacing_mm.max()) > THICK_SLICE_MM:
            limitations.append(
                f"The slices are {step_mm:.3g} mm apart: small nodules may be missed, "
                "and sizes are rough."
            )
        if lungs and (problem := _mask_problem(lungs)):
            if not findings:
                raise NotAnalysableError(f"The lungs could not be outlined reliably. {problem}")
            limitations.append(f"{problem} Lung that is not aerated was not searched.")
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
        scoring, settings = self.model.scoring, self.model.settings
        candidates = [
            c for c in candidates[:MAX_CANDIDATES] if c.logit > settings.min_candidate_logit
        ]
        first = np.array([candidate.logit for candidate in candidates])
        if self.views:
            seen = view_probabilities(
                self.views, volume, [c.centre_lps for c in candidates], self.device
            )
            second = mean_logits(seen)
        else:
            second = judge(self.refiner, settings, volume, candidates, 1, self.device)
            scores = scoring.probability(first, second)
            again = np.argsort(-scores)[: min(SECOND_LOOKS, np.sum(scores > SECOND_LOOK_FROM))]
            second[again] = judge(
                self.refiner, settings, volume, [candidates[i] for i in again], 4, self.device
            )
        return list(
            map(Judged, candidates, second.tolist(), scoring.probability(first, second).tolist())
        )

    def _importance(self, score: float, diameter_mm: float) -> tuple[bool, float]:
        return importance(score, diameter_mm, self.model.scoring.threshold)

    def _findings(
        self, volume: Volume, likely: list[Judged], anatomy: Anatomy | None
    ) -> list[Finding]:
        """One finding for each lesion, the most important first."""
        lesions: list[tuple[float, NoduleOutline]] = []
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
                outlined = outline(
                    self.refiner,
                    self.model.settings,
                    volume,
                    centre_lps,
                    each.candidate.diameter_mm,
                    self.device,
                    self.bronmans,
                )
                same = take_apart(outlined.mask, [c.mask for _, c in lesions])
            if same is None:
                lesions.append((each.score, outlined))
            else:
                lesions[same] = (max(lesions[same][0], each.score), lesions[same][1])
        findings = []
        for score, outlined in lesions:
            if anatomy and is_normal_structure(anatomy, outlined.mask, score < DOUBTFUL_SCORE):
                continue
            measurements, side, location = measure(outlined.mask, volume), None, None
            if anatomy and anatomy.lungs:
                side = anatomy.lungs.side(measurements.centre_lps)
                location = locate_in_lung(anatomy, outlined.mask, side)
            findings.append(
                Finding(
                    score,
                    outlined.mask,
                    measurements,
                    side,
                    tuple(traits(outlined, self.model.settings.min_type_probability)),
                    location=location,
                )
            )
        return sorted(
            findings,
            key=lambda f: self._importance(f.score, f.measurements.mean_diameter_mm),
            reverse=True,
        )


def traits(outlined: NoduleOutline, min_probability: float) -> Iterator[Trait]:
    if outlined.texture_probabilities.max() >= min_probability:
        texture = TEXTURES[outlined.texture_probabilities.argmax()]
        yield Trait("texture", texture, TEXTURE, TEXTURE_TERMS[texture])
    if max(outlined.calcified_probability, 1 - outlined.calcified_probability) >= min_probability:
        calcified = outlined.calcified_probability > 0.5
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


def _mask_problem(lungs: Lungs) -> str | None:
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
