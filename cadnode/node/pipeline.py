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
from cadnode.imaging.choice import PassedOver, gather_stacks, passed_over, rank_stacks
from cadnode.imaging.frames import read_headers, stored_at
from cadnode.imaging.identity import study_key
from cadnode.imaging.pixels import decode
from cadnode.imaging.stacks import Stack, series_name
from cadnode.node.remote import RemoteFinder
from cadnode.results.report import Analysis, Report, TaskReport

MAX_REASONS = 5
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
        )
        load = partial(RemoteFinder, dask, name) if dask else task.load
        keen = cache(partial(load, replace(options, min_score=FAINT, organ_mask=False)))
        rules = settings.series if organ_mask else replace(settings.series, min_images=1)
        tasks.append(LoadedTask(task.SUBJECT, rules, load(options), keen))
    return tasks


def not_analysed(subjects: Iterable[Subject], reason: str, header: Dataset | None = None) -> Report:
    return Report(tuple(TaskReport(subject, why_not=reason) for subject in subjects), header)


def analyse_volume(volume: Volume, tasks: Sequence[LoadedTask]) -> Report:
    def run(task: LoadedTask) -> TaskReport:
        return TaskReport(task.subject, Analysis(task.finder.find(volume), volume))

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
    decode_once = lru_cache(maxsize=len(tasks))(decode)
    reports = _each(tasks, lambda task: _run(task, stacks, unusable, decode_once), contain_crashes)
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


def _run(
    task: LoadedTask,
    stacks: list[Stack],
    unusable: list[PassedOver],
    decoded: Callable[[Stack], Volume],
) -> TaskReport:
    """The first series, in order of preference, that shows all of the organ, or else the most."""
    ranked, unsuitable = rank_stacks(stacks, task.rules)
    best: Analysis | None = None
    failed: dict[Stack, PassedOver] = {}
    cut_off: set[Stack] = set()
    for stack in ranked:
        try:
            volume = decoded(stack)
            search = task.finder.find(volume)
        except NotAnalysableError as error:
            failed[stack] = passed_over(stack.header, error)
            continue
        if not best or not search.partial or search.organ_ml > 1.05 * best.search.organ_ml:
            best = Analysis(search, volume, stack)
        if not search.partial:
            break
        cut_off.add(stack)

    passed = [*failed.values(), *unsuitable, *unusable]
    if not best:
        reasons = [str(each) for each in passed[:MAX_REASONS]]
        more = [f"And {len(passed) - MAX_REASONS} more."] if len(passed) > MAX_REASONS else []
        return TaskReport(task.subject, why_not=" ".join(reasons + more), passed_over=tuple(passed))
    assert best.stack
    for stack in ranked:
        if stack is not best.stack and stack not in failed:
            why = (
                "shows as much or more of the organ"
                if stack in cut_off
                else "is as thin or thinner, and ranks higher"
            )
            passed.append(
                passed_over(
                    stack.header,
                    f"{series_name(best.stack.header)} was analysed instead: it {why}.",
                )
            )
    return TaskReport(task.subject, best, passed_over=tuple(passed))
