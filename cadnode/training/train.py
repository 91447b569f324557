"""`cadnode train`: both nodule networks, then their calibration, into a model folder."""

import json
import logging
import math
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from cadnode.analysis.nodules.model import Model, save_model
from cadnode.analysis.nodules.networks import Detector, Refiner
from cadnode.errors import CadnodeError
from cadnode.training.calibration import calibrate
from cadnode.training.dataset import Case, patient_fraction
from cadnode.training.detector import DetectorLesson
from cadnode.training.examples import Examples, FalseMarks
from cadnode.training.fit import Schedule, fit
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


def train(cases: Sequence[Case], out: Path, recipe: Recipe, device: torch.device) -> None:
    """Learns from all the given cases. An interrupted run goes on from `out`/work."""
    taught, held_out = hold_out(cases)
    facts = {
        **asdict(recipe),
        "patients": len({case.patient for case in taught}),
        "scans": sum(not case.crop_of for case in taught),
        "crops": sum(bool(case.crop_of) for case in taught),
        "calibration_patients": len({case.patient for case in held_out}),
    }
    work = _work_folder(out, facts)
    examples = Examples(store_cases(taught, work / "cases"))
    refiner = train_refiner(examples, work, recipe, device)
    detector = train_detector(examples, work, recipe, device)
    scoring, measured = calibrate(Model(detector, refiner), held_out, device)
    save_model(Model(detector, refiner, scoring), out, {**facts, "calibration": measured})
    shutil.rmtree(work)
    log.info("The model is in %s.", out)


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


def scouted_marks(
    examples: Examples, work: Path, recipe: Recipe, device: torch.device
) -> FalseMarks:
    path = work / "false-marks.npy"
    if not path.exists():
        scout = train_detector(
            examples, work, recipe, device, math.ceil(SCOUT * recipe.detector_steps)
        )
        marks = FalseMarks()
        marks.mine(
            scout, examples, MINED_FOR_THE_REFINER, device, np.random.default_rng(recipe.seed)
        )
        np.save(work / "partial.npy", marks.rows)
        (work / "partial.npy").rename(path)
    return FalseMarks(np.load(path))


def train_refiner(examples: Examples, work: Path, recipe: Recipe, device: torch.device) -> Refiner:
    lesson = RefinerLesson(examples, scouted_marks(examples, work, recipe, device), device)
    torch.manual_seed(recipe.seed)
    return fit(
        Refiner(), lesson, Schedule(recipe.refiner_steps, recipe.seed), work / "refiner.pt", device
    )


def _work_folder(out: Path, facts: dict[str, int]) -> Path:
    work = out / "work"
    if not work.exists():
        work.mkdir(parents=True)
        (work / "run.json").write_text(json.dumps(facts))
    if not (work / "run.json").exists() or json.loads((work / "run.json").read_text()) != facts:
        raise CadnodeError(
            f"{work} is not from a run with these steps, seed and data; repeat the earlier command to resume it, or choose another --out."
        )
    return work
