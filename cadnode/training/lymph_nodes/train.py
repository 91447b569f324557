"""`cadnode train --task lymph-nodes`: the three networks, into a model folder."""

import logging
import math
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from cadnode.analysis.lymph_nodes.model import Model, save_model
from cadnode.analysis.lymph_nodes.networks import Detector, Outliner, view_classifier
from cadnode.analysis.nn.random_views import ViewClassifier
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
# False marks are mined at this share of the detector's training, before it knows its scans by
# heart.
SCOUT = 0.2


@dataclass(frozen=True)
class Recipe:
    detector_steps: int
    views_steps: int
    outliner_steps: int
    seed: int


def train(data: DataSet, out: Path, recipe: Recipe, device: torch.device) -> None:
    """Learns from all the given cases. An interrupted run goes on from `out`/work."""
    facts = facts_of(recipe, data)
    work = work_folder(out, facts)
    examples = Examples(*(cache_cases(each, work / "cases") for each in (data.scans, data.slices)))
    if not any(len(cached.sites_lps) for cached in examples.scans):
        shutil.rmtree(work)
        raise CadnodeError("Training needs a scan of the chest or abdomen in the train split.")
    views = train_views(examples, work, recipe, device)
    detector = train_detector(examples, work, recipe, device)
    outliner = train_outliner(examples, work, recipe, device)
    save_model(Model(detector, views, outliner, settings=SETTINGS), out, facts)
    shutil.rmtree(work)
    log.info("The model is in %s.", out)


def facts_of(recipe: Recipe, data: DataSet) -> dict[str, Any]:
    return {
        **asdict(recipe),
        "patients": len({case.patient for case in (*data.scans, *data.slices)}),
        "scans": len(data.scans),
        "slices": len(data.slices),
    }


def train_detector(
    examples: Examples,
    work: Path,
    recipe: Recipe,
    device: torch.device,
    pause_at: int | None = None,
) -> Detector:
    torch.manual_seed(recipe.seed)
    objective, schedule = (
        DetectorObjective(examples, device),
        Schedule(recipe.detector_steps, recipe.seed),
    )
    return fit(Detector(), objective, schedule, work / "detector.pt", device, pause_at)


def train_views(
    examples: Examples, work: Path, recipe: Recipe, device: torch.device
) -> ViewClassifier:
    def scouted() -> HardNegatives:
        pause_at = math.ceil(SCOUT * recipe.detector_steps)
        return mine(train_detector(examples, work, recipe, device, pause_at), examples, device)

    negatives = HardNegatives.kept_in(work, scouted)
    objective = ViewsObjective(Places(examples, negatives, recipe.seed), device)
    torch.manual_seed(recipe.seed)
    schedule = Schedule(recipe.views_steps, recipe.seed, LEARNING_RATE)
    return fit(
        view_classifier(), objective, schedule, work / "views.pt", device, hard_negatives=negatives
    )


def train_outliner(
    examples: Examples, work: Path, recipe: Recipe, device: torch.device
) -> Outliner:
    torch.manual_seed(recipe.seed)
    objective, schedule = (
        OutlinerObjective(examples, device),
        Schedule(recipe.outliner_steps, recipe.seed),
    )
    return fit(Outliner(), objective, schedule, work / "outliner.pt", device)
