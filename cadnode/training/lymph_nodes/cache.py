"""Cases as the networks see them, memory-mapped, with the places where nodes may be simulated."""

from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from cadnode.analysis.anatomy.finder import AnatomyFinder
from cadnode.analysis.lymph_nodes.regions import find_regions
from cadnode.analysis.lymph_nodes.settings import Settings
from cadnode.analysis.lymph_nodes.slices import axial_slices
from cadnode.domain.volume import Floats, Volume
from cadnode.errors import NotAnalysableError
from cadnode.training.common.cache import Arrays, Cached, unpacked
from cadnode.training.lymph_nodes.dataset import Case, Label, Node
from cadnode.training.lymph_nodes.sites import sites_in_scan, sites_in_slice

# What a newly trained model gets.
SETTINGS = Settings(anatomy_weight=0.5)
# Smaller marked nodes cannot be enlarged into examples, and are not background either.
LEAST_EXAMPLE_MM, SWOLLEN_BELOW_MM = 4.0, 8.0
CORE = ((0, 0, 0), (1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0))


class CachedCase(Cached[Case]):
    @property
    def regions(self) -> Volume | None:
        """None for a single slice, and where the anatomy finds neither region."""
        return self.arrays.open("regions") if "regions" in self.arrays.affines else None

    @property
    def normal_chance(self) -> Volume:
        """Only where there are regions."""
        return self.arrays.open("normal")

    @property
    def outlines(self) -> Volume | None:
        return self.arrays.open("outlines") if "outlines" in self.arrays.affines else None

    @cached_property
    def sites_lps(self) -> Floats:
        return np.asarray(np.load(self.arrays.folder / "sites.npy"))

    @cached_property
    def examples(self) -> list[Node]:
        return [node for node in self.case.nodes if self._is_example(node)]

    def is_background(self, point_lps: Floats, margin_mm: float = 4) -> bool:
        return all(n.distance_mm(point_lps) > n.long_mm / 2 + margin_mm for n in self.case.nodes)

    def _is_example(self, node: Node) -> bool:
        if node.label is Label.UNSURE or node.short_mm < LEAST_EXAMPLE_MM:
            return False
        # A small node with fat at its centre would be enlarged into a ball of fat.
        core_lps = node.centre_lps + 0.3 * node.short_mm * np.array(CORE)
        return node.short_mm >= SWOLLEN_BELOW_MM or bool(self.hu.nearest(core_lps).mean() > 0)


def cache_cases(cases: list[Case], cache: Path, anatomy: AnatomyFinder) -> list[CachedCase]:
    return [CachedCase(*each) for each in unpacked(cases, cache, partial(_unpack, anatomy))]


def _unpack(finder: AnatomyFinder, case: Case, arrays: Arrays) -> None:
    ct = case.read_hu()
    volumes = {"hu": axial_slices(ct, SETTINGS)}
    sites_lps: Floats = np.empty((0, 3))
    if case.spacing_mm:
        sites_lps = sites_in_slice(volumes["hu"], case.nodes)
    else:
        anatomy = finder.find(ct)
        with suppress(NotAnalysableError):
            regions = find_regions(anatomy)
            volumes |= {"regions": regions.labels, "normal": anatomy.normal_chance}
            sites_lps = sites_in_scan(volumes["hu"], anatomy, regions)
    if outlines := case.read_outlines():
        volumes["outlines"] = outlines
    arrays.folder.mkdir(parents=True, exist_ok=True)
    np.save(arrays.folder / "sites.npy", sites_lps)
    arrays.save(volumes)
