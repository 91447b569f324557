"""Commands for a site that has labelled data."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cadnode.cli.options import Device
from cadnode.errors import CadnodeError


class Form(StrEnum):
    LIDC = "lidc"
    LUNA16 = "luna16"
    SEG = "seg"
    NIFTI = "nifti"


class Method(StrEnum):
    BRONMANS = "bronmans"
    ROTH = "roth"


# These make the shipped model.
DETECTOR_STEPS, REFINER_STEPS = 7000, 6500
# Bronmans shows his network 100,000 samples, three at a time.
PAPER_STEPS = {Method.BRONMANS: 33_334, Method.ROTH: 1200}
DataSet = Annotated[
    Path, typer.Argument(metavar="DATA", exists=True, file_okay=False, help="A data set's folder.")
]
Steps = Annotated[int, typer.Option(min=1)]
Seed = Annotated[int, typer.Option(min=0)]


def import_(
    form: Annotated[Form, typer.Argument(metavar="lidc|luna16|seg|nifti")],
    source: Annotated[
        Path,
        typer.Argument(exists=True, file_okay=False, help="The folder that holds the collection."),
    ],
    out: Annotated[Path, typer.Option(metavar="DATA", help="The data set to make or add to.")],
    validation_share: Annotated[float, typer.Option(min=0, max=1, help="Of the patients.")] = 0.15,
    segment: Annotated[
        str, typer.Option(help="For seg: only segments with this in their label.")
    ] = "",
) -> None:
    """Turn labelled CT into a data set. A broken case is named and skipped."""
    from cadnode.logs import set_up_logging
    from cadnode.training.importing import labelled, lidc, luna16
    from cadnode.training.importing.writing import import_cases

    set_up_logging()
    readers = {
        Form.LIDC: lidc.sources,
        Form.LUNA16: luna16.sources,
        Form.NIFTI: labelled.volume_sources,
    }
    sources = labelled.seg_sources(source, segment) if form is Form.SEG else readers[form](source)
    if not sources:
        raise CadnodeError(
            f"{source} has no cases in the {form} form; docs/training.md describes it."
        )
    cases, broken = import_cases(sources, out, validation_share)
    print(f"{out} has {cases} scans; {broken} were skipped.")
    raise typer.Exit(broken == len(sources))


def train(
    data: DataSet,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model folder to write.")],
    detector_steps: Steps = DETECTOR_STEPS,
    refiner_steps: Steps = REFINER_STEPS,
    method: Annotated[
        Method | None, typer.Option(help="Train only this paper's network, and add it to --base.")
    ] = None,
    paper_steps: Annotated[int | None, typer.Option(min=1, help="Steps for --method.")] = None,
    base: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="By default, the shipped model.")
    ] = None,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Train a nodule model on the train split. Repeat the command to resume it."""
    from cadnode.analysis.device import choose_device
    from cadnode.analysis.nodules.model import BUNDLED
    from cadnode.logs import set_up_logging
    from cadnode.training.dataset import read_dataset
    from cadnode.training.train import Recipe, train

    if not method and (base or paper_steps):
        raise CadnodeError("--base and --paper-steps go with --method.")
    set_up_logging()
    recipe = (
        Recipe(0, 0, seed, method, paper_steps or PAPER_STEPS[method])
        if method
        else Recipe(detector_steps, refiner_steps, seed)
    )
    cases = [case for case in read_dataset(data) if case.split == "train"]
    train(cases, out, recipe, choose_device(device or "auto"), base or BUNDLED)


def evaluate(
    data: DataSet,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Gets tables.md, figures.json and froc.png.")
    ],
    model: Annotated[
        Path | None, typer.Option(help="A model folder; by default, the shipped model.")
    ] = None,
    split: str = "val",
    folds: Annotated[
        int | None,
        typer.Option(min=2, help="Cross-validate within the train split: trains this many models."),
    ] = None,
    marks: Annotated[
        Path | None,
        typer.Option(
            metavar="CSV", help="Score a LUNA16 submission against DATA's tables instead."
        ),
    ] = None,
    outlines: Annotated[
        bool, typer.Option(help="Also score outlines, types and the lung mask.")
    ] = True,
    detector_steps: Steps = DETECTOR_STEPS,
    refiner_steps: Steps = REFINER_STEPS,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Measure detection, outlines and types against a data set's labels."""
    from cadnode.logs import set_up_logging
    from cadnode.training.detection_scores import score_submission
    from cadnode.training.scorecard import write_scorecard

    if sum(map(bool, (model, folds, marks))) > 1:
        raise CadnodeError("Give at most one of --model, --folds and --marks.")
    set_up_logging()
    out.mkdir(parents=True, exist_ok=True)
    if marks:
        print(write_scorecard(score_submission(data, marks), out))
        return
    from cadnode.analysis.nodules.model import BUNDLED, load_model
    from cadnode.training.dataset import read_dataset
    from cadnode.training.evaluate import Evaluation
    from cadnode.training.folds import cross_validate
    from cadnode.training.train import Recipe

    cases, evaluation = read_dataset(data), Evaluation(device or "auto", outlines)
    if folds:
        cross_validate(
            evaluation,
            [c for c in cases if c.split == "train"],
            folds,
            Recipe(detector_steps, refiner_steps, seed),
            out,
        )
    else:
        evaluation.observe(
            load_model(model or BUNDLED), [case for case in cases if case.split == split]
        )
    evaluation.observe_lungs(cases if outlines else [])
    print(write_scorecard(evaluation.figures(), out))
