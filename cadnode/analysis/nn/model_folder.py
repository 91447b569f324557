"""A model folder: the networks' weights, and a card that says how to read their output."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor, nn

from cadnode.errors import CadnodeError

FORMAT = 1
CARD, WEIGHTS = "model.json", "weights.safetensors"


@dataclass(frozen=True)
class Contents:
    card: dict[str, Any]
    tensors: dict[str, Tensor]
    weights: bytes

    def version(self, scoring: object) -> str:
        """Taken from the content, so that two different models can never report the same one."""
        digest = hashlib.sha256(self.weights + repr(scoring).encode()).hexdigest()
        return f"{self.card['task']}-{digest[:8]}"


def networks_of(model: object) -> nn.Module:
    return nn.ModuleDict(
        {name: part for name, part in vars(model).items() if isinstance(part, nn.Module)}
    )


def write_folder(folder: Path, task: str, model: object, card: dict[str, Any]) -> None:
    tensors = {
        name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
        for name, tensor in networks_of(model).state_dict().items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(tensors))
    (folder / CARD).write_text(
        json.dumps({"format": FORMAT, "task": task, **card}, indent=2) + "\n"
    )


@contextmanager
def reading(folder: Path, task: str, noun: str) -> Iterator[Contents]:
    """Whatever does not fit while the model is built from the contents is the folder's fault."""
    try:
        card = json.loads((folder / CARD).read_bytes())
        if (card["format"], card["task"]) != (FORMAT, task):
            raise ValueError(f"it is a {card['task']} model of format {card['format']}")
        weights = (folder / WEIGHTS).read_bytes()
        yield Contents(card, safetensors.torch.load(weights), weights)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise CadnodeError(
            f"{folder} is not a {noun} model as `cadnode train` writes one: {error}"
        ) from error
