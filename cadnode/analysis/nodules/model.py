"""A nodule model's folder: its weights, and what is needed to read their output."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
from safetensors import SafetensorError
from scipy.special import expit
from torch import nn

from cadnode.analysis.nodules.bronmans import Bronmans
from cadnode.analysis.nodules.networks import Detector, Refiner
from cadnode.analysis.random_views import ViewClassifier
from cadnode.domain.volume import Floats
from cadnode.errors import CadnodeError

BUNDLED = Path(__file__).parent / "weights"
FORMAT = 1
CARD, WEIGHTS = "model.json", "weights.safetensors"


@dataclass(frozen=True)
class Scoring:
    """How the two stages' logits become a probability, and from where on a mark is shown."""

    detector_weight: float = 0.3
    refiner_weight: float = 0.7
    offset: float = 0.0
    threshold: float = 0.5

    def probability(self, detector_logits: Floats, refiner_logits: Floats) -> Floats:
        return np.asarray(
            expit(
                self.detector_weight * detector_logits
                + self.refiner_weight * refiner_logits
                + self.offset
            )
        )


@dataclass(frozen=True, eq=False)
class Model:
    detector: Detector
    refiner: Refiner
    scoring: Scoring = field(default_factory=Scoring)
    version: str = "unsaved"
    # The papers' networks. Where a model has one, it outlines or judges in the refiner's place.
    bronmans: Bronmans | None = None
    views: ViewClassifier | None = None


def save_model(model: Model, folder: Path, training: dict[str, Any]) -> None:
    tensors = {
        name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
        for name, tensor in _networks(model).state_dict().items()
    }
    card = {
        "format": FORMAT,
        "task": "nodules",
        "scoring": asdict(model.scoring),
        "training": training,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(tensors))
    (folder / CARD).write_text(json.dumps(card, indent=2) + "\n")


def load_model(folder: Path) -> Model:
    try:
        card = json.loads((folder / CARD).read_bytes())
        if (card["format"], card["task"]) != (FORMAT, "nodules"):
            raise ValueError(f"it is a {card['task']} model of format {card['format']}")
        scoring = Scoring(**card["scoring"])
        weights = (folder / WEIGHTS).read_bytes()
        tensors = safetensors.torch.load(weights)
        parts = {name.partition(".")[0] for name in tensors}
        bronmans, views = (
            Bronmans() if "bronmans" in parts else None,
            ViewClassifier() if "views" in parts else None,
        )
        model = Model(Detector(), Refiner(), scoring, bronmans=bronmans, views=views)
        _networks(model).load_state_dict(tensors)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise CadnodeError(
            f"{folder} is not a nodule model as `cadnode train` writes one: {error}"
        ) from error
    # Taken from the content, so that two different models can never report the same version.
    digest = hashlib.sha256(weights + repr(scoring).encode()).hexdigest()
    return replace(model, version=f"nodules-{digest[:8]}")


def _networks(model: Model) -> nn.Module:
    return nn.ModuleDict(
        {name: part for name, part in vars(model).items() if isinstance(part, nn.Module)}
    )
