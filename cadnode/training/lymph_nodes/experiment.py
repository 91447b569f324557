"""The experiment of Roth et al. (2014): cross-validation by patient, on their candidates.

As in the paper, every true node is a candidate, so the first stage is taken to miss none.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import stats

from cadnode.analysis.anatomy.finder import load_anatomy
from cadnode.analysis.lymph_nodes.candidates import heatmap_of
from cadnode.analysis.lymph_nodes.networks import Detector, view_classifier
from cadnode.analysis.lymph_nodes.slices import axial_slices
from cadnode.analysis.nn.layers import for_inference
from cadnode.analysis.nn.random_views import VIEWS, view_probabilities
from cadnode.domain.volume import Floats, Mask
from cadnode.errors import CadnodeError
from cadnode.training.common.fit import Schedule, fit, work_folder
from cadnode.training.common.froc import sensitivities, threshold_at
from cadnode.training.common.hard_negatives import HardNegative, HardNegatives
from cadnode.training.common.progress import track
from cadnode.training.common.splits import deal_folds
from cadnode.training.lymph_nodes.cache import SETTINGS, CachedCase, cache_cases
from cadnode.training.lymph_nodes.dataset import Case
from cadnode.training.lymph_nodes.examples import Examples
from cadnode.training.lymph_nodes.places import Places
from cadnode.training.lymph_nodes.views import LEARNING_RATE, ViewsObjective

VIEW_COUNTS = (1, 5, 10, 25, 50, VIEWS)
CURVE_RATES = np.linspace(0, 15, 61).tolist()
COMPARED_AT = 3


@dataclass(frozen=True)
class Experiment:
    folds: int
    steps: int
    seed: int
    device: torch.device

    def run(self, cases: Sequence[Case], detector: Detector, out: Path) -> dict[str, Any]:
        """For each region, its curves and figures. An interrupted run goes on from `out`/work."""
        facts = {"folds": self.folds, "steps": self.steps, "seed": self.seed, "scans": len(cases)}
        work = work_folder(out, facts)
        cached = cache_cases(list(cases), work / "cases", load_anatomy(device=str(self.device)))
        regions = {
            name: [each for each in cached if each.case.region == name]
            for name in sorted({each.case.region for each in cached})
        }
        fold_of: dict[str, int] = {}
        for name, own in regions.items():
            patients = {cached.case.patient for cached in own}
            if len(patients) < self.folds:
                shutil.rmtree(work)
                raise CadnodeError(f"{self.folds} folds need as many patients of the {name}.")
            fold_of = deal_folds(patients, self.folds) | fold_of
        joint = self._validated(cached, fold_of, work / "joint") if len(regions) > 1 else None
        frozen, figures = for_inference(detector, self.device), {}
        for name, own in regions.items():
            models = {"separate": self._validated(own, fold_of, work / name), "joint": joint}
            seen = {key: np.concatenate([by[s] for s in own]) for key, by in models.items() if by}
            first = np.concatenate(
                [self._first_stage(frozen, s) for s in track(own, "First stage")]
            )
            true = np.concatenate([np.arange(len(_places(s))) < len(s.case.nodes) for s in own])
            figures[name] = compare(true, first, seen, len(own))
        shutil.rmtree(work)
        return figures

    def _validated(
        self, cached: list[CachedCase], fold_of: dict[str, int], stem: Path
    ) -> dict[CachedCase, Floats]:
        """Each scan's (candidates, views), from a classifier that has not seen its patient."""
        seen = {}
        for fold in range(self.folds):
            examples = Examples([each for each in cached if fold_of[each.case.patient] != fold], [])
            false = [
                HardNegative(number, point)
                for number, each in enumerate(examples.scans)
                for point in each.case.false_lps
            ]
            if not false or not examples.scan_nodes:
                raise CadnodeError(
                    f"Fold {fold + 1} has no nodes or no false candidates to learn from."
                )
            places = Places(
                examples, HardNegatives(false, np.ones(len(false))), self.seed, simulate=False
            )
            objective = ViewsObjective(places, self.device)
            torch.manual_seed(self.seed)
            schedule = Schedule(self.steps, self.seed, LEARNING_RATE)
            checkpoint = stem.with_name(f"{stem.name}-fold-{fold + 1}.pt")
            network = fit(view_classifier(), objective, schedule, checkpoint, self.device)
            held_out = [each for each in cached if fold_of[each.case.patient] == fold]
            for each in track(held_out, f"Scoring fold {fold + 1}"):
                seen[each] = view_probabilities(network, each.hu, _places(each), self.device)
        return seen

    def _first_stage(self, detector: Detector, cached: CachedCase) -> Floats:
        """The collection has its first stage's places but not its scores, so ours scores them."""
        heatmap = heatmap_of(
            detector, axial_slices(cached.hu, SETTINGS, cached.regions, self.device), self.device
        )
        return np.array([heatmap.at(place).logit for place in _places(cached)])


def _places(cached: CachedCase) -> list[Floats]:
    return [*(node.centre_lps for node in cached.case.nodes), *cached.case.false_lps]


def compare(true: Mask, first: Floats, seen: dict[str, Floats], scans: int) -> dict[str, Any]:
    """`seen` has each model's (candidates, views). The p-value is Fisher's, against `first`."""

    def hits(scores: Floats) -> tuple[int, int]:
        found = scores[true] > threshold_at(COMPARED_AT, scores[~true], scans)
        return int(found.sum()), int((~found).sum())

    def figures(scores: Floats) -> dict[str, Any]:
        at_3, at_6, *curve = sensitivities(scores[true], scores[~true], scans, (3, 6, *CURVE_RATES))
        pairs = stats.mannwhitneyu(scores[true], scores[~true]).statistic
        return {
            "auc": float(pairs / (true.sum() * (~true).sum())),
            "at_3": at_3,
            "at_6": at_6,
            "p": float(stats.fisher_exact(np.array([hits(scores), hits(first)])).pvalue),
            "curve": curve,
        }

    models = {
        f"{name}, N = {count}": figures(views[:, :count].mean(axis=1))
        for name, views in seen.items()
        for count in VIEW_COUNTS
    }
    counts = {"scans": scans, "nodes": int(true.sum()), "false_candidates": int((~true).sum())}
    return {**counts, "models": {"first stage": figures(first) | {"p": None}, **models}}
