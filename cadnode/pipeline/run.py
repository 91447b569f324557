"""From files to a report: the one path that both `serve` and `analyze` take."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from pydicom import Dataset

from cadnode.domain.task_spec import TaskSpec
from cadnode.domain.volume import Volume
from cadnode.errors import NotAnalysableError, describe
from cadnode.imaging.files import read_ct, volume_name
from cadnode.imaging.frames import read_headers, stored_at
from cadnode.imaging.identity import study_key
from cadnode.imaging.pixels import decode
from cadnode.imaging.ranking import gather_stacks
from cadnode.pipeline.models import LoadedTask
from cadnode.pipeline.plan import analyse_alone, analyse_series
from cadnode.pipeline.report import Report, TaskReport


def not_analysed(specs: Iterable[TaskSpec], reason: str, header: Dataset | None = None) -> Report:
    return Report(tuple(TaskReport(spec, why_not=reason) for spec in specs), header)


def files_in(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def analyse_input(path: Path, tasks: Sequence[LoadedTask]) -> Report:
    try:
        if not path.exists():
            raise NotAnalysableError("There is no such file or folder.")
        if path.is_file() and volume_name(path):
            return analyse_volume(read_ct(path), tasks)
        return analyse_study(files_in(path), tasks)
    except Exception as error:  # It becomes this input's outcome, and the others still run.
        return not_analysed((task.spec for task in tasks), describe(error))


def analyse_volume(volume: Volume, tasks: Sequence[LoadedTask]) -> Report:
    def run(task: LoadedTask) -> TaskReport:
        return analyse_alone(task, volume)

    return Report(_each(tasks, run, contain_crashes=True))


def analyse_study(
    paths: Iterable[Path], tasks: Sequence[LoadedTask], *, contain_crashes: bool = True
) -> Report:
    """A task that crashes is reported as not analysed; without `contain_crashes`, it raises."""
    headers, unreadable = read_headers(paths)
    specs = [task.spec for task in tasks]
    if not headers:
        return not_analysed(
            specs, f"There are no DICOM images; {unreadable} of the files are not DICOM."
        )
    if (studies := len({study_key(header) for header in headers})) > 1:
        return not_analysed(
            specs, f"The images are of {studies} studies or patients; give each its own folder."
        )
    stacks, unusable = gather_stacks(headers)
    decode_once = lru_cache(maxsize=len(tasks) + 1)(decode)
    reports = _each(
        tasks,
        lambda task: analyse_series(task, stacks, unusable, decode_once),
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
            reports.append(TaskReport(task.spec, why_not=str(error)))
        except Exception as error:  # It becomes this task's outcome, and the others still report.
            if not contain_crashes:
                raise
            reports.append(TaskReport(task.spec, why_not=f"The analysis failed: {describe(error)}"))
    return tuple(reports)
