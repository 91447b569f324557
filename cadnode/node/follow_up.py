"""Choosing the earlier scan to compare with, and adding the comparison to a report."""

import math
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pydicom import Dataset

from cadnode.domain.change import Change
from cadnode.errors import CadnodeError, describe
from cadnode.imaging.identity import moment, not_the_same_patient, parse_date, text
from cadnode.node.pairing import pair
from cadnode.node.pipeline import LoadedTask
from cadnode.results.report import Analysis, Report, TaskReport, tracking_uid

# By study UID: what this node has reported there, as `summary` lists findings.
Reported = Callable[[str], list[dict[str, Any]]]


class OutOfTime(BaseException):
    """Not an Exception, so that no boundary on the way records it as something else."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """For the main thread only. It acts as soon as the running library call returns."""

    def interrupt(*_: object) -> None:
        raise OutOfTime(f"Fetching and matching the earlier scan took more than {seconds:g} s.")

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def followed_up(
    report: Report,
    priors: Iterable[Report],
    tasks: Sequence[LoadedTask],
    seconds: float = 0,
    reported: Reported = lambda _: [],
) -> Report:
    """`priors` come the latest first.

    A failure never costs today's result: it only says why it stands alone.
    """
    if not report.analyses:
        return report
    done: dict[int, TaskReport] = {}
    why = "No earlier chest CT of this patient was found."
    try:
        with time_limit(seconds):
            for i, prior in _choose(report, priors).items():
                try:
                    done[i] = _compared(report, i, prior, tasks[i], reported)
                except CadnodeError as error:
                    done[i] = replace(report.tasks[i], why_no_comparison=str(error))
    except OutOfTime as error:
        why = str(error)
    except Exception as error:
        why = describe(error)
    outcomes = (
        done.get(i) or (replace(task, why_no_comparison=why) if task.analysis else task)
        for i, task in enumerate(report.tasks)
    )
    return replace(report, tasks=tuple(outcomes))


def _choose(report: Report, priors: Iterable[Report]) -> dict[int, Report]:
    """For each task: the latest with the whole organ, or else the one with the most of it."""

    def worth(prior: Report, i: int) -> float:
        analysis = prior.tasks[i].analysis
        if not analysis or _mismatch(report.header, prior.header):
            return -1
        return analysis.search.organ_ml if analysis.search.partial else math.inf

    chosen: dict[int, Report] = {}
    for prior in priors:
        for i, task in enumerate(report.tasks):
            if task.analysis and (i not in chosen or worth(prior, i) > worth(chosen[i], i)):
                chosen[i] = prior
        if all(worth(each, i) == math.inf for i, each in chosen.items()):
            break
    return chosen


def _mismatch(now: Dataset | None, prior: Dataset | None) -> str | None:
    """Volume files have no identity, so for them only the anatomy can be checked."""
    if not now or not prior:
        return None
    if reason := not_the_same_patient(now, prior):
        return f"The earlier scan may be another patient's: {reason}."
    if "" < moment(now) < moment(prior):
        return "The scan that was given as earlier is the later one."
    return None


def _compared(
    report: Report, i: int, prior: Report, task: LoadedTask, reported: Reported
) -> TaskReport:
    now, earlier = report.tasks[i].analysis, prior.tasks[i].analysis
    if reason := _mismatch(report.header, prior.header):
        raise CadnodeError(reason)
    if not earlier:
        raise CadnodeError(f"The earlier scan could not be analysed. {prior.tasks[i].why_not}")
    assert now
    today, then = (
        parse_date(text(each.header, "StudyDate")) if each.header else None
        for each in (report, prior)
    )
    comparison = pair(task, now, earlier, (today, then))
    known = reported(text(prior.header, "StudyInstanceUID")) if prior.header else []
    changes = tuple(_tracked(change, task, earlier, known) for change in comparison.changes)
    return replace(report.tasks[i], comparison=replace(comparison, changes=changes))


def _tracked(
    change: Change, task: LoadedTask, earlier: Analysis, known: list[dict[str, Any]]
) -> Change:
    """The earlier report's own UID comes first: it may have been handed down in its turn."""
    if not (finding := change.earlier):
        return change
    measured = finding.measurements
    near = [
        each
        for each in known
        if each["task"] == task.subject.task
        and measured.distance_mm(each["centre_lps_mm"]) < measured.mean_diameter_mm / 2 + 1
    ]
    return replace(
        change,
        tracking_uid=near[-1]["tracking_uid"]
        if near
        else tracking_uid(task.subject, earlier, finding),
    )
