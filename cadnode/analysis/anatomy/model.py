"""The anatomy model, and its folder."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from cadnode.analysis.anatomy.labels import Structure
from cadnode.analysis.anatomy.networks import LobeNet, MediastinumNet, SurveyNet
from cadnode.analysis.nn.model_folder import networks_of, reading, write_folder
from cadnode.domain.location import Lobe

TASK = "anatomy"
BUNDLED = Path(__file__).parent / "weights"


@dataclass(frozen=True)
class Settings:
    # A lung's lobes are named if the network sees this much of the oblique fissure that it implies.
    least_fissure_share: float = 0.55
    # A finding is given a lobe from this probability on.
    sure_of_lobe: float = 0.75


@dataclass(frozen=True, eq=False)
class Model:
    survey: SurveyNet = field(default_factory=SurveyNet)
    mediastinum: MediastinumNet = field(default_factory=MediastinumNet)
    lobes: LobeNet = field(default_factory=LobeNet)
    settings: Settings = field(default_factory=Settings)
    version: str = "unsaved"


def save_model(model: Model, folder: Path, training: dict[str, Any]) -> None:
    card = {
        "settings": asdict(model.settings),
        "voxels_mm": {name: net.SPACING_MM for name, net in networks_of(model).named_children()},
        "lobes": {lobe.value: lobe.name for lobe in Lobe},
        "structures": {each.value: each.words for each in Structure if each},
        "training": training,
    }
    write_folder(folder, TASK, model, card)


def load_model(folder: Path) -> Model:
    with reading(folder, TASK, "chest anatomy") as contents:
        settings = contents.settings(Settings)
        model = Model(settings=settings, version=contents.version(None, settings))
        networks_of(model).load_state_dict(contents.tensors)
        return model
