"""A lymph node model: its three networks, and what is needed to read their output."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit
from torch.nn import functional

from cadnode.analysis.lymph_nodes.networks import Detector, Outliner, view_classifier
from cadnode.analysis.lymph_nodes.settings import Settings
from cadnode.analysis.lymph_nodes.spec import SPEC
from cadnode.analysis.nn.model_folder import networks_of, reading, write_folder
from cadnode.analysis.nn.random_views import ViewClassifier
from cadnode.domain.volume import Floats

BUNDLED = Path(__file__).parent / "weights"
STEM = "detector.stem.0.0.weight"


@dataclass(frozen=True)
class Scoring:
    """The score ranks marks. It is no probability: too few real nodes were at hand to fit one."""

    detector_weight: float = 0.5
    bias: float = -1.0
    threshold: float = 0.4

    def score(self, detector_logits: Floats, views_logits: Floats) -> Floats:
        return np.asarray(expit(views_logits + self.detector_weight * detector_logits + self.bias))


@dataclass(frozen=True, eq=False)
class Model:
    detector: Detector
    views: ViewClassifier
    outliner: Outliner
    scoring: Scoring = field(default_factory=Scoring)
    version: str = "unsaved"
    # On whole real scans. Only a person who has seen the figures sets this, in the model's card.
    validated: bool = False
    settings: Settings = field(default_factory=Settings)


def save_model(model: Model, folder: Path, training: dict[str, Any]) -> None:
    card = {
        "scoring": asdict(model.scoring),
        "settings": asdict(model.settings),
        "validated": model.validated,
        "training": training,
    }
    write_folder(folder, SPEC.task, model, card)


def load_model(folder: Path) -> Model:
    with reading(folder, SPEC.task, SPEC.noun) as contents:
        scoring, validated = Scoring(**contents.card["scoring"]), contents.card["validated"] is True
        networks = Detector(), view_classifier(), Outliner()
        settings = contents.settings(Settings)
        model = Model(*networks, scoring, contents.version(scoring, settings), validated, settings)
        # A detector that had no channels for fat and air is one that ignores them.
        stem = contents.tensors[STEM]
        stem = functional.pad(stem, (0, 0, 0, 0, 0, Detector.CHANNELS - stem.shape[1]))
        networks_of(model).load_state_dict(contents.tensors | {STEM: stem})
    return model
