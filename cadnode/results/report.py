"""One study's outcome for every task, with the one numbering that all objects share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from cadnode.domain.change import Change, Comparison
from cadnode.domain.findings import Finding, Outcome, Search, Subject
from cadnode.domain.volume import Volume
from cadnode.imaging.choice import PassedOver
from cadnode.imaging.frames import Frame
from cadnode.imaging.identity import digest, identity
from cadnode.imaging.stacks import Stack


@dataclass(frozen=True, eq=False)
class Analysis:
    search: Search
    volume: Volume
    # None where the input was not DICOM.
    stack: Stack | None = None

    @property
    def slice_mm(self) -> float:
        return self.stack.slice_mm if self.stack else float(self.volume.grid.spacing_mm.max())


def tracking_uid(subject: Subject, analysis: Analysis, finding: Finding) -> str:
    """The same whenever this lesion is found in these images, so that a later
    comparison can name it.
    """
    image_uid = analysis.stack.frames[0].uid if analysis.stack else ""
    place = np.rint(finding.measurements.centre_lps).astype(int)
    return uid.generate_uid(entropy_srcs=[subject.task, image_uid, str(place.tolist())])


@dataclass(frozen=True, eq=False)
class TaskReport:
    subject: Subject
    analysis: Analysis | None = None
    why_not: str | None = None
    passed_over: tuple[PassedOver, ...] = ()
    # Both are None where no comparison was asked for.
    comparison: Comparison | None = None
    why_no_comparison: str | None = None

    @property
    def outcome(self) -> Outcome:
        if not self.analysis:
            return Outcome.NOT_ANALYSED
        return Outcome.FINDINGS if self.analysis.search.findings else Outcome.NONE_FOUND

    @property
    def reason(self) -> str | None:
        """Why it was not analysed, or why the outcome does not hold for the whole organ."""
        return self.analysis.search.partial if self.analysis else self.why_not

    @property
    def limitations(self) -> list[str]:
        if not self.analysis:
            return []
        search, stack = self.analysis.search, self.analysis.stack
        lossy = "The images went through lossy compression." if stack and stack.lossy else None
        return [line for line in (search.partial, *search.limitations, lossy) if line]


@dataclass(frozen=True, eq=False)
class Entry:
    """A finding with its number in the report."""

    number: int
    subject: Subject
    analysis: Analysis
    finding: Finding
    comparison: Comparison | None

    @property
    def change(self) -> Change | None:
        return (
            self.comparison.changes[self.analysis.search.findings.index(self.finding)]
            if self.comparison
            else None
        )

    @property
    def tracking_uid(self) -> str:
        inherited = self.change.tracking_uid if self.change else None
        return inherited or tracking_uid(self.subject, self.analysis, self.finding)

    @property
    def label(self) -> str:
        return f"{self.subject.noun.capitalize()} {self.number}"

    @property
    def index_zyx(self) -> NDArray[np.intp]:
        """The finding's voxels in the analysed volume, one a row."""
        mask = self.finding.mask
        corner = self.analysis.volume.grid.to_index(mask.grid.to_lps([0, 0, 0]))
        return np.argwhere(mask.voxels) + np.rint(corner).astype(np.intp)

    @cached_property
    def frame(self) -> Frame:
        """The image on which the axes were measured."""
        assert self.analysis.stack
        return self.analysis.stack.frame_at(self.finding.measurements.long_axis_lps[0])


@dataclass(frozen=True, eq=False)
class Report:
    tasks: tuple[TaskReport, ...]
    # Any image of the study, for its identity where nothing could be analysed.
    any_header: Dataset | None = None

    @cached_property
    def entries(self) -> list[Entry]:
        found = [
            (t.subject, t.analysis, f, t.comparison)
            for t in self.tasks
            if t.analysis
            for f in t.analysis.search.findings
        ]
        return [Entry(number, *each) for number, each in enumerate(found, 1)]

    @cached_property
    def analyses(self) -> list[Analysis]:
        """One for each analysed volume."""
        return list(
            {task.analysis.volume: task.analysis for task in self.tasks if task.analysis}.values()
        )

    @property
    def header(self) -> Dataset | None:
        return next((a.stack.header for a in self.analyses if a.stack), self.any_header)

    @property
    def images_digest(self) -> str:
        """Stands for the analysed images, or for the reason that there were none."""
        parts: list[str] = []
        for task in self.tasks:
            stack = task.analysis.stack if task.analysis else None
            parts += sorted(frame.uid for frame in stack.frames) if stack else [task.why_not or ""]
        return digest(parts)

    @property
    def fingerprint(self) -> str:
        """Two reports with the same fingerprint are of the same input."""
        return digest((self.images_digest, *identity(self.header or Dataset())))

    @property
    def missing(self) -> str | None:
        """What is amiss with a series that is worth waiting for, being larger than any analysed."""
        for task in self.tasks:
            analysed = (
                len(task.analysis.stack.frames) if task.analysis and task.analysis.stack else 0
            )
            for passed in task.passed_over:
                if passed.incomplete_with > analysed:
                    return str(passed)
        return None

    def entries_on(self, analysis: Analysis) -> list[Entry]:
        return [entry for entry in self.entries if entry.analysis.volume is analysis.volume]

    def task_of(self, entry: Entry) -> TaskReport:
        return next(task for task in self.tasks if task.subject is entry.subject)

    def labels(self, analysis: Analysis) -> Volume:
        """The analysed grid, where a voxel's value is its finding's number."""
        grid = analysis.volume.grid
        labels = np.zeros(grid.shape, np.min_scalar_type(len(self.entries)))
        for entry in self.entries_on(analysis):
            labels[tuple(entry.index_zyx.T)] = entry.number
        return Volume(labels, grid)
