"""Choosing the earlier scan to compare with, and adding the comparison to a report."""

import math
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from pydicom import Dataset

from cadnode.domain.change import Change, Comparison
from cadnode.domain.coverage import Coverage
from cadnode.domain.volume import Volume
from cadnode.errors import CadnodeError, describe
from cadnode.imaging.identity import moment, not_the_same_patient, parse_date, text
from cadnode.imaging.registration import Registration, register
from cadnode.pipeline.follow_up.pairing import pair
from cadnode.pipeline.models import LoadedTask
from cadnode.pipeline.report import Report, SeriesResult, TaskReport, tracking_uid

# By study UID: what this node has reported there, as `summary` lists findings.
Reported = Callable[[str], list[dict[str, Any]]]
# Where today's scan is partial itself, an earlier one with this share of it ends the search.
ENOUGH = 0.8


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
    done: dict[SeriesResult, SeriesResult] = {}
    # Tasks mostly share their two series.
    registered = cache(register)
    why = "No earlier CT of this patient and body part was found."
    try:
        with time_limit(seconds):
            for (i, now), prior in _choose(report, priors).items():
                try:
                    comparison = _compared(report, i, now, prior, tasks[i], reported, registered)
                    done[now] = replace(now, comparison=comparison)
                except CadnodeError as error:
                    done[now] = replace(now, why_no_comparison=str(error))
    except OutOfTime as error:
        why = str(error)
    except Exception as error:
        why = describe(error)

    def followed(task: TaskReport) -> TaskReport:
        analyses = (done.get(a) or replace(a, why_no_comparison=why) for a in task.analyses)
        return replace(task, analyses=tuple(analyses))

    return replace(report, tasks=tuple(map(followed, report.tasks)))


def _choose(report: Report, priors: Iterable[Report]) -> dict[tuple[int, SeriesResult], Report]:
    """For each analysis, with its task's place: the latest that shows enough, or else the most."""

    def worth(i: int, now: SeriesResult, prior: Report) -> float:
        earlier = _counterpart(now, prior.tasks[i])
        return -1 if not earlier or _mismatch(report.header, prior.header) else _worth(now, earlier)

    chosen: dict[tuple[int, SeriesResult], Report] = {}
    for prior in priors:
        for key in ((i, now) for i, task in enumerate(report.tasks) for now in task.analyses):
            if key not in chosen or worth(*key, prior) > worth(*key, chosen[key]):
                chosen[key] = prior
        if all(worth(*key, each) == math.inf for key, each in chosen.items()):
            break
    return chosen


def _counterpart(now: SeriesResult, earlier: TaskReport) -> SeriesResult | None:
    return max(earlier.analyses, key=lambda each: _worth(now, each), default=None)


def _worth(now: SeriesResult, earlier: SeriesResult) -> float:
    """How much it shows of what today's series is mainly of; infinite if that is enough."""
    region = max(now.regions, key=lambda each: _amount(now.detections.coverage_of(each)))
    today, then = now.detections.coverage_of(region), earlier.detections.coverage_of(region)
    enough = then.whole or (not today.whole and then.ml > ENOUGH * today.ml)
    return math.inf if enough else then.ml


def _amount(coverage: Coverage) -> tuple[int, float]:
    return coverage.extent, coverage.ml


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
    report: Report,
    i: int,
    now: SeriesResult,
    prior: Report,
    task: LoadedTask,
    reported: Reported,
    registered: Callable[[Volume, Volume], Registration],
) -> Comparison:
    earlier = _counterpart(now, prior.tasks[i])
    if reason := _mismatch(report.header, prior.header):
        raise CadnodeError(reason)
    if not earlier:
        raise CadnodeError(f"The earlier scan could not be analysed. {prior.tasks[i].why_not}")
    today, then = (
        parse_date(text(each.header, "StudyDate")) if each.header else None
        for each in (report, prior)
    )
    comparison = pair(task, now, earlier, registered(now.volume, earlier.volume), (today, then))
    known = reported(text(prior.header, "StudyInstanceUID")) if prior.header else []
    changes = tuple(_tracked(change, task, earlier, known) for change in comparison.changes)
    return replace(comparison, changes=changes)


def _tracked(
    change: Change, task: LoadedTask, earlier: SeriesResult, known: list[dict[str, Any]]
) -> Change:
    """The earlier report's own UID comes first: it may have been handed down in its turn."""
    if not (finding := change.earlier):
        return change
    measured = finding.measurements
    near = [
        each
        for each in known
        if each["task"] == task.spec.task
        and measured.distance_mm(each["centre_lps_mm"]) < measured.mean_diameter_mm / 2 + 1
    ]
    return replace(
        change,
        tracking_uid=near[-1]["tracking_uid"]
        if near
        else tracking_uid(task.spec, earlier, finding),
    )
