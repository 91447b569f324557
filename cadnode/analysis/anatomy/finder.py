"""The anatomy stage: from a CT volume to what tasks need to know about it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cadnode.analysis.anatomy.lungs import Lungs, lungs_in
from cadnode.analysis.anatomy.overview import Overview, overview_of
from cadnode.analysis.nn.device import choose_device
from cadnode.domain.volume import Volume
from cadnode.errors import NotAnalysableError


@dataclass(frozen=True, eq=False)
class Anatomy:
    overview: Overview
    # None if none are in view.
    lungs: Lungs | None


class AnatomyFinder:
    def __init__(self, device: str) -> None:
        self.device = choose_device(device)

    def find(self, volume: Volume) -> Anatomy:
        overview, lungs = overview_of(volume, self.device), None
        with suppress(NotAnalysableError):
            lungs = lungs_in(overview)
        return Anatomy(overview, lungs)


def load_anatomy(model: Path | None = None, device: str = "auto") -> AnatomyFinder:
    return AnatomyFinder(device)
