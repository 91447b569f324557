"""A lymph node model: its four networks, and what is needed to read their output."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, logit

from cadnode.analysis.lymph_nodes.networks import (
    Detector,
    Outliner,
    StackClassifier,
    view_classifier,
)
from cadnode.analysis.lymph_nodes.task import SUBJECT
from cadnode.analysis.model_folder import networks_of, reading, write_folder
from cadnode.analysis.random_views import ViewClassifier
from cadnode.domain.volume import Floats

BUNDLED = Path(__file__).parent / "weights"


@dataclass(frozen=True)
class Scoring:
    """The first stage keeps a say, since it is the one that has learnt from the most real nodes."""

    detector_weight: float = 0.35
    views_weight: float = 1.0
    stack_weight: float = 0.25
    bias: float = -1.6
    threshold: float = 0.5

    def score(self, detector_logits: Floats, mean_views: Floats, stack_logits: Floats) -> Floats:
        logits = [detector_logits, logit(mean_views.clip(1e-6, 1 - 1e-6)), stack_logits]
        weights = [self.detector_weight, self.views_weight, self.stack_weight]
        return np.asarray(expit(np.dot(weights, logits) + self.bias))


@dataclass(frozen=True, eq=False)
class Model:
    detector: Detector
    views: ViewClassifier
    stack: StackClassifier
    outliner: Outliner
    scoring: Scoring = field(default_factory=Scoring)
    version: str = "unsaved"
    # On whole real scans. Only a person who has seen the figures sets this, in the model's card.
    validated: bool = False


def save_model(model: Model, folder: Path, training: dict[str, Any]) -> None:
    card = {"scoring": asdict(model.scoring), "validated": model.validated, "training": training}
    write_folder(folder, SUBJECT.task, model, card)


def load_model(folder: Path) -> Model:
    with reading(folder, SUBJECT.task, SUBJECT.noun) as contents:
        scoring, validated = Scoring(**contents.card["scoring"]), contents.card["validated"] is True
        networks = Detector(), view_classifier(), StackClassifier(), Outliner()
        model = Model(*networks, scoring, contents.version(scoring), validated)
        networks_of(model).load_state_dict(contents.tensors)
    return model
