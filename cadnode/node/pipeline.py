"""From files to a report: the one path that both `serve` and `analyze` take."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path

from pydicom import Dataset

from cadnode.analysis.task import Finder, Options, get_task
from cadnode.config import Config
from cadnode.domain.findings import Subject
from cadnode.domain.rules import SeriesRules
from cadnode.domain.volume import Volume
from cadnode.errors import NotAnalysableError, describe
from cadnode.imaging.choice import gather_stacks
from cadnode.imaging.frames import read_headers, stored_at
from cadnode.imaging.identity import study_key
from cadnode.imaging.pixels import decode
from cadnode.node.remote import RemoteFinder
from cadnode.node.selection import analyse_alone, analyse_series
from cadnode.results.report import Report, TaskReport

FAINT = 0.001


@dataclass(frozen=True)
class LoadedTask:
    subject: Subject
    rules: SeriesRules
    finder: Finder
    # Loads one that reports the faintest marks, anywhere in a small crop.
    keen_finder: Callable[[], Finder]


def load_tasks(config: Config, *, organ_mask: bool = True) -> list[LoadedTask]:
    tasks = []
    for name, settings in config.enabled_tasks.items():
        task, dask = get_task(name), config.analysis.dask
        options = Options(
            settings.model,
            config.analysis.device,
            settings.min_score,
            settings.max_findings,
            organ_mask,
            settings.min_short_axis_mm,
        )
        load = partial(RemoteFinder, dask, name) if dask else task.load
        keen = cache(
            partial(load, replace(options, min_score=FAINT, organ_mask=False, min_short_axis_mm=0))
        )
        rules = settings.series if organ_mask else replace(settings.series, min_images=1)
        tasks.append(LoadedTask(task.SUBJECT, rules, load(options), keen))
    return tasks


def not_analysed(subjects: Iterable[Subject], reason: str, header: Dataset | None = None) -> Report:
    return Report(tuple(TaskReport(subject, why_not=reason) for subject in subjects), header)


def analyse_volume(volume: Volume, tasks: Sequence[LoadedTask]) -> Report:
    def run(task: LoadedTask) -> TaskReport:
        return analyse_alone(task.subject, task.finder, volume)

    return Report(_each(tasks, run, contain_crashes=True))


def analyse_study(
    paths: Iterable[Path], tasks: Sequence[LoadedTask], *, contain_crashes: bool = True
) -> Report:
    """A task that crashes is reported as not analysed; without `contain_crashes`, it raises."""
    headers, unreadable = read_headers(paths)
    subjects = [task.subject for task in tasks]
    if not headers:
        return not_analysed(
            subjects, f"There are no DICOM images; {unreadable} of the files are not DICOM."
        )
    if (studies := len({study_key(header) for header in headers})) > 1:
        return not_analysed(
            subjects, f"The images are of {studies} studies or patients; give each its own folder."
        )
    stacks, unusable = gather_stacks(headers)
    decode_once = lru_cache(maxsize=len(tasks) + 1)(decode)
    reports = _each(
        tasks,
        lambda task: analyse_series(
            task.subject, task.rules, task.finder, stacks, unusable, decode_once
        ),
        contain_crashes,
    )
    return Report(reports, max(headers, key=lambda header: stored_at(header.filename)))


def _each(
    tasks: Sequence[LoadedTask], run: Callable[[LoadedTask], TaskReport], contain_crashes: bool
) -> tuple[TaskReport, ...]:
    reports = []
    for task in tasks:
        try:
            reports.append(run(task))
        except NotAnalysableError as error:
            reports.append(TaskReport(task.subject, why_not=str(error)))
        except Exception as error:  # It becomes this task's outcome, and the others still report.
            if not contain_crashes:
                raise
            reports.append(
                TaskReport(task.subject, why_not=f"The analysis failed: {describe(error)}")
            )
    return tuple(reports)
