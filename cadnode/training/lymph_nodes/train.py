"""`cadnode train --task lymph-nodes`: the three networks, into a model folder."""

import logging
import math
import shutil
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from cadnode.analysis.anatomy.finder import load_anatomy
from cadnode.analysis.lymph_nodes.model import Model, load_model, save_model
from cadnode.analysis.lymph_nodes.networks import Detector, Outliner, view_classifier
from cadnode.errors import CadnodeError
from cadnode.training.common.fit import Schedule, fit, work_folder
from cadnode.training.common.hard_negatives import HardNegatives
from cadnode.training.lymph_nodes.cache import SETTINGS, cache_cases
from cadnode.training.lymph_nodes.dataset import DataSet
from cadnode.training.lymph_nodes.detector import DetectorObjective
from cadnode.training.lymph_nodes.examples import Examples
from cadnode.training.lymph_nodes.mining import mine
from cadnode.training.lymph_nodes.outliner import OutlinerObjective
from cadnode.training.lymph_nodes.places import Places
from cadnode.training.lymph_nodes.views import LEARNING_RATE, ViewsObjective

log = logging.getLogger(__name__)
# Hard negatives are mined at this share of the detector's training, before it knows its scans by
# heart.
SCOUT = 0.2
# Networks that go on from an earlier model take steps of this share of the usual size.
FROM_BASE = 0.5


@dataclass(frozen=True)
class Recipe:
    detector_steps: int
    views_steps: int
    outliner_steps: int
    seed: int
    # The model folder to go on from. Without one, the networks start from chance.
    base: Path | None = None

    def first_model(self) -> Model:
        if self.base:
            return load_model(self.base)
        torch.manual_seed(self.seed)
        return Model(Detector(), view_classifier(), Outliner())

    def schedule(self, steps: int, learning_rate: float = Schedule.learning_rate) -> Schedule:
        return Schedule(steps, self.seed, learning_rate * (FROM_BASE if self.base else 1))


def train(data: DataSet, out: Path, recipe: Recipe, device: torch.device) -> None:
    """Learns from all the given cases. An interrupted run goes on from `out`/work."""
    facts = facts_of(recipe, data)
    work, anatomy = work_folder(out, facts), load_anatomy(device=str(device))
    examples = Examples(
        *(cache_cases(each, work / "cases", anatomy) for each in (data.scans, data.slices))
    )
    if not any(len(cached.sites_lps) for cached in examples.scans):
        shutil.rmtree(work)
        raise CadnodeError("Training needs a scan of the chest or abdomen in the train split.")
    save_model(train_networks(examples, work, recipe, device), out, facts)
    shutil.rmtree(work)
    log.info("The model is in %s.", out)


def facts_of(recipe: Recipe, data: DataSet) -> dict[str, Any]:
    return {
        **asdict(recipe),
        "base": recipe.base and recipe.first_model().version,
        "patients": len({case.patient for case in (*data.scans, *data.slices)}),
        "scans": len(data.scans),
        "slices": len(data.slices),
    }


def train_networks(examples: Examples, work: Path, recipe: Recipe, device: torch.device) -> Model:
    first = recipe.first_model()
    train_detector = partial(
        fit,
        first.detector,
        DetectorObjective(examples, device),
        recipe.schedule(recipe.detector_steps),
        work / "detector.pt",
        device,
    )
    pause_at = math.ceil(SCOUT * recipe.detector_steps)
    negatives = HardNegatives.kept_in(
        work, lambda: mine(train_detector(pause_at), examples, device)
    )
    detector = train_detector()
    views = fit(
        first.views,
        ViewsObjective(Places(examples, negatives, recipe.seed), device),
        recipe.schedule(recipe.views_steps, LEARNING_RATE),
        work / "views.pt",
        device,
        hard_negatives=negatives,
    )
    outliner = fit(
        first.outliner,
        OutlinerObjective(examples, device),
        recipe.schedule(recipe.outliner_steps),
        work / "outliner.pt",
        device,
    )
    return Model(detector, views, outliner, settings=SETTINGS)
