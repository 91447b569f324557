"""Cases as the networks see them, memory-mapped, with the places where nodes may be simulated."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from cadnode.analysis.anatomy.finder import load_anatomy
from cadnode.analysis.lymph_nodes.regions import find_regions
from cadnode.analysis.lymph_nodes.settings import Settings
from cadnode.analysis.lymph_nodes.slices import axial_slices
from cadnode.domain.volume import Floats, Volume
from cadnode.training.common.cache import Arrays, unpacked
from cadnode.training.lymph_nodes.dataset import Case, Label, Node
from cadnode.training.lymph_nodes.sites import sites_in_scan, sites_in_slice

SETTINGS = Settings()
# Smaller marked nodes are neither examples nor background.
LEAST_EXAMPLE_MM = 7.0


@dataclass(frozen=True, eq=False)
class CachedCase:
    case: Case
    arrays: Arrays

    @property
    def hu(self) -> Volume:
        return self.arrays.open("hu")

    @property
    def regions(self) -> Volume:
        return self.arrays.open("regions")

    @property
    def outlines(self) -> Volume | None:
        return self.arrays.open("outlines") if "outlines" in self.arrays.affines else None

    @cached_property
    def sites_lps(self) -> Floats:
        return np.asarray(np.load(self.arrays.folder / "sites.npy"))

    @cached_property
    def examples(self) -> list[Node]:
        return [node for node in self.case.nodes if is_example(node)]

    def is_background(self, point_lps: Floats, margin_mm: float = 4) -> bool:
        return all(n.distance_mm(point_lps) > n.long_mm / 2 + margin_mm for n in self.case.nodes)


def is_example(node: Node) -> bool:
    return node.label is not Label.UNSURE and node.short_mm >= LEAST_EXAMPLE_MM


def cache_cases(cases: list[Case], cache: Path) -> list[CachedCase]:
    return [CachedCase(*each) for each in unpacked(cases, cache, _unpack)]


def _unpack(case: Case, arrays: Arrays) -> None:
    ct = case.read_hu()
    volumes = {"hu": axial_slices(ct, SETTINGS)}
    if case.spacing_mm:
        sites_lps = sites_in_slice(volumes["hu"], case.nodes)
    else:
        regions = find_regions(load_anatomy().find(ct))
        volumes["regions"], sites_lps = regions.labels, sites_in_scan(volumes["hu"], regions)
    if outlines := case.read_outlines():
        volumes["outlines"] = outlines
    arrays.folder.mkdir(parents=True, exist_ok=True)
    np.save(arrays.folder / "sites.npy", sites_lps)
    arrays.save(volumes)
