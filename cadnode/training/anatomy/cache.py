"""Cases as memory-mapped arrays, so that training reads only the voxels of each patch."""

from functools import cached_property
from pathlib import Path

from cadnode.analysis.anatomy.frame import LungFrame, frames_of
from cadnode.analysis.anatomy.lungs import LEFT, RIGHT
from cadnode.analysis.anatomy.overview import overview_of
from cadnode.domain.volume import Volume
from cadnode.training.anatomy.dataset import Case
from cadnode.training.anatomy.lung_labels import lung_labels
from cadnode.training.common.cache import Arrays, Cached, unpacked

# Shorter lungs are only a part, as at the top of an abdomen.
WHOLE_LUNGS_MM = 150


class CachedCase(Cached[Case]):
    @property
    def lungs(self) -> Volume:
        return self.arrays.open("lungs")

    @cached_property
    def frames(self) -> dict[int, LungFrame]:
        """By side. Empty unless both lungs are there from apex to base."""
        frames = frames_of(self.lungs)
        if set(frames) != {LEFT, RIGHT}:
            return {}
        tall_mm = (frames[LEFT].high_lps - frames[LEFT].low_lps)[2]
        return frames if tall_mm > WHOLE_LUNGS_MM else {}


def cache_cases(cases: list[Case], cache: Path) -> list[CachedCase]:
    return [CachedCase(*each) for each in unpacked(cases, cache, _unpack)]


def _unpack(case: Case, arrays: Arrays) -> None:
    hu = case.read_hu()
    arrays.save({"hu": hu, "lungs": lung_labels(overview_of(hu), case.read_lungs())})
