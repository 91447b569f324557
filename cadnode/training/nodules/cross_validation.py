"""Cross-validation by patient."""

from collections.abc import Sequence
from pathlib import Path

from cadnode.analysis.nn.device import choose_device
from cadnode.analysis.nn.model_folder import CARD
from cadnode.analysis.nodules.model import load_model
from cadnode.training.common.splits import deal_folds
from cadnode.training.nodules.dataset import Case
from cadnode.training.nodules.evaluate import Evaluation
from cadnode.training.nodules.train import Recipe, train


def folds_of(cases: Sequence[Case], folds: int) -> dict[str, int]:
    """Each patient's fold. Every fold has some whole scans."""
    with_scan = {case.patient for case in cases if not case.crop_of}
    return deal_folds((case.patient for case in cases), folds, with_scan)


def cross_validate(
    evaluation: Evaluation, cases: Sequence[Case], folds: int, recipe: Recipe, out: Path
) -> None:
    """Each fold's model stays in `out`, and an interrupted run goes on from there."""
    fold_of = folds_of(cases, folds)
    for fold in range(folds):
        folder = out / f"fold-{fold + 1}-of-{folds}"
        if not (folder / CARD).exists():
            train(
                [case for case in cases if fold_of[case.patient] != fold],
                folder,
                recipe,
                choose_device(evaluation.device),
            )
        evaluation.observe(
            load_model(folder), [case for case in cases if fold_of[case.patient] == fold]
        )
