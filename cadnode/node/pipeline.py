"""From files to a report: the one path that both `serve` and `analyze` take."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from pydicom import Dataset

from cadnode.analysis.task import Finder, Options, get_task
from cadnode.config import Config
from cadnode.domain.findings import Subject
from cadnode.domain.rules import SeriesRules
from cadnode.domain.volume import Volume
from cadnode.errors import NotAnalysableError
from cadnode.imaging.choice import PassedOver, gather_stacks, passed_over, rank_stacks
from cadnode.imaging.frames import read_headers
from cadnode.imaging.identity import study_key
from cadnode.imaging.pixels import decode
from cadnode.imaging.stacks import Stack, series_name
from cadnode.results.report import Analysis, Report, TaskReport

MAX_REASONS = 5


@dataclass(frozen=True)
class LoadedTask:
    subject: Subject
    rules: SeriesRules
    finder: Finder


def load_tasks(
    config: Config, *, organ_mask: bool = True, load: Callable[[str, Options], Finder] | None = None
) -> list[LoadedTask]:
    """`load` stands in for the task's own loader, to run its model somewhere else."""
    tasks = []
    for name, settings in config.enabled_tasks.items():
        task = get_task(name)
        options = Options(
            settings.model,
            config.analysis.device,
            settings.min_score,
            settings.max_findings,
            organ_mask,
        )
        rules = settings.series if organ_mask else replace(settings.series, min_images=1)
        tasks.append(
            LoadedTask(task.SUBJECT, rules, load(name, options) if load else task.load(options))
        )
    return tasks


def not_analysed(subjects: Iterable[Subject], reason: str, header: Dataset | None = None) -> Report:
    return Report(tuple(TaskReport(subject, why_not=reason) for subject in subjects), header)


def analyse_volume(volume: Volume, tasks: Sequence[LoadedTask]) -> Report:
    def run(task: LoadedTask) -> TaskReport:
        try:
            return TaskReport(task.subject, Analysis(task.finder.find(volume), volume))
        except NotAnalysableError as error:
            return TaskReport(task.subject, why_not=str(error))

    return Report(tuple(map(run, tasks)))


def analyse_study(paths: Iterable[Path], tasks: Sequence[LoadedTask]) -> Report:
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
    # The newest file has the identity that the sender last gave.
    newest = max(headers, key=lambda header: Path(header.filename).stat().st_mtime)
    return Report(tuple(_run(task, stacks, unusable, decode_once) for task in tasks), newest)


def _run(
    task: LoadedTask,
    stacks: list[Stack],
    unusable: list[PassedOver],
    decoded: Callable[[Stack], Volume],
) -> TaskReport:
    """Takes the first series, in order of preference, that shows the whole organ; else the most of it."""
    ranked, unsuitable = rank_stacks(stacks, task.rules)
    best: Analysis | None = None
    failed: dict[Stack, PassedOver] = {}
    partial: set[Stack] = set()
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
        partial.add(stack)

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
                if stack in partial
                else "is as thin or thinner, and ranks higher"
            )
            passed.append(
                passed_over(
                    stack.header,
                    f"{series_name(best.stack.header)} was analysed instead: it {why}.",
                )
            )
    return TaskReport(task.subject, best, passed_over=tuple(passed))
