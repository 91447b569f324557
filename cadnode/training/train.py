"""`cadnode train`: both nodule networks, then their calibration, into a model folder."""

import logging
import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cadnode.analysis.nn.random_views import ViewClassifier
from cadnode.analysis.nodules.bronmans import Bronmans
from cadnode.analysis.nodules.model import BUNDLED, Model, load_model, save_model
from cadnode.analysis.nodules.networks import WINDOW_HU, Detector, Refiner
from cadnode.errors import CadnodeError
from cadnode.training.calibration import calibrate
from cadnode.training.dataset import Case, patient_fraction
from cadnode.training.detector import DetectorLesson
from cadnode.training.examples import Examples, FalseMarks
from cadnode.training.fit import Schedule, fit, work_folder
from cadnode.training.papers import NODULE_FIELDS_MM, BronmansLesson, ViewsLesson
from cadnode.training.refiner import RefinerLesson
from cadnode.training.store import store_cases

log = logging.getLogger(__name__)
HELD_OUT = 0.08
# The refiner's false marks come from the detector at this share of its training. A finished
# detector has learnt the training scans by heart, and makes fewer mistakes there than on new ones.
SCOUT = 0.12
# How many scans and how many crops.
MINED_FOR_THE_REFINER = (200, 3000)


@dataclass(frozen=True)
class Recipe:
    detector_steps: int
    refiner_steps: int
    seed: int
    # With a method, only that paper's network is trained, and added to an existing model.
    method: str | None = None
    paper_steps: int = 0


def train(
    cases: Sequence[Case], out: Path, recipe: Recipe, device: torch.device, base: Path = BUNDLED
) -> None:
    """Learns from all the given cases. An interrupted run goes on from `out`/work."""
    taught, held_out = hold_out(cases)
    facts = facts_of(recipe, taught, held_out)
    work = work_folder(out, facts)
    examples = Examples(store_cases(taught, work / "cases"))
    if recipe.method == "bronmans":
        model = replace(load_model(base), bronmans=train_bronmans(examples, work, recipe, device))
    elif recipe.method == "roth":
        model = load_model(base)
        marks = false_marks(lambda: model.detector, examples, work, recipe, device)
        model = replace(model, views=train_views(examples, marks, work, recipe, device))
    else:
        refiner = train_refiner(examples, work, recipe, device)
        model = Model(train_detector(examples, work, recipe, device), refiner)
    save_calibrated(model, held_out, facts, out, device)
    shutil.rmtree(work)
    log.info("The model is in %s.", out)


def facts_of(recipe: Recipe, taught: Sequence[Case], held_out: Sequence[Case]) -> dict[str, Any]:
    return {
        **asdict(recipe),
        "patients": len({case.patient for case in taught}),
        "scans": sum(not case.crop_of for case in taught),
        "crops": sum(bool(case.crop_of) for case in taught),
        "calibration_patients": len({case.patient for case in held_out}),
    }


def save_calibrated(
    model: Model, held_out: Sequence[Case], facts: dict[str, Any], out: Path, device: torch.device
) -> None:
    scoring, measured = calibrate(model, held_out, device)
    save_model(replace(model, scoring=scoring), out, {**facts, "calibration": measured})


def hold_out(cases: Sequence[Case]) -> tuple[list[Case], list[Case]]:
    """Sets some patients aside for calibration, with at least one who has a whole scan."""
    with_scan = {case.patient for case in cases if not case.crop_of}
    if len(with_scan) < 2:
        raise CadnodeError(
            "Training needs whole scans of at least two patients in the train split."
        )
    aside: set[str] = set()
    for patients in (with_scan, {case.patient for case in cases} - with_scan):
        ranked = sorted(patients, key=lambda patient: patient_fraction(patient, "calibration"))
        aside.update(ranked[: math.ceil(HELD_OUT * len(ranked))])
    return [c for c in cases if c.patient not in aside], [c for c in cases if c.patient in aside]


def train_detector(
    examples: Examples,
    work: Path,
    recipe: Recipe,
    device: torch.device,
    pause_at: int | None = None,
) -> Detector:
    torch.manual_seed(recipe.seed)
    lesson = DetectorLesson(examples, recipe.detector_steps, device)
    schedule = Schedule(recipe.detector_steps, recipe.seed)
    return fit(Detector(), lesson, schedule, work / "detector.pt", device, pause_at)


def false_marks(
    detector: Callable[[], Detector],
    examples: Examples,
    work: Path,
    recipe: Recipe,
    device: torch.device,
) -> FalseMarks:
    def mined() -> FalseMarks:
        marks, rng = FalseMarks(), np.random.default_rng(recipe.seed)
        marks.mine(detector(), examples, MINED_FOR_THE_REFINER, device, rng)
        return marks

    return FalseMarks.kept_in(work, mined)


def train_refiner(examples: Examples, work: Path, recipe: Recipe, device: torch.device) -> Refiner:
    scout = partial(
        train_detector, examples, work, recipe, device, math.ceil(SCOUT * recipe.detector_steps)
    )
    lesson = RefinerLesson(examples, false_marks(scout, examples, work, recipe, device), device)
    torch.manual_seed(recipe.seed)
    return fit(
        Refiner(), lesson, Schedule(recipe.refiner_steps, recipe.seed), work / "refiner.pt", device
    )


def train_bronmans(
    examples: Examples, work: Path, recipe: Recipe, device: torch.device
) -> Bronmans:
    torch.manual_seed(recipe.seed)
    schedule = Schedule(
        recipe.paper_steps,
        recipe.seed,
        learning_rate=1e-4,
        weight_decay=0,
        epsilon=1e-4,
        decay=False,
    )
    return fit(Bronmans(), BronmansLesson(examples, device), schedule, work / "bronmans.pt", device)


def train_views(
    examples: Examples, marks: FalseMarks, work: Path, recipe: Recipe, device: torch.device
) -> ViewClassifier:
    torch.manual_seed(recipe.seed)
    network, schedule = (
        ViewClassifier(WINDOW_HU, NODULE_FIELDS_MM),
        Schedule(recipe.paper_steps, recipe.seed, learning_rate=7e-4),
    )
    return fit(network, ViewsLesson(examples, marks, device), schedule, work / "views.pt", device)
