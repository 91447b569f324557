"""The report as plain data, for findings.json and the status command."""

from dataclasses import asdict
from typing import Any

from cadnode.imaging.identity import text
from cadnode.results import wording
from cadnode.results.report import Analysis, Entry, Report, TaskReport


def summary(report: Report) -> dict[str, Any]:
    """Each task's outcome. It holds no patient identity."""
    return {task.subject.task: _task(task) for task in report.tasks}


def listing(report: Report, *, candidates: bool) -> dict[str, Any]:
    listed = {
        "notice": wording.notice(report),
        "tasks": summary(report),
        "findings": [_finding(entry) for entry in report.entries],
    }
    if candidates:
        listed["candidates"] = [
            {
                "task": task.subject.task,
                "score": mark.score,
                "centre_lps_mm": mark.centre_lps.tolist(),
            }
            for task in report.tasks
            if task.analysis
            for mark in task.analysis.search.candidates
        ]
    return listed


def _series_uid(analysis: Analysis | None) -> str | None:
    return text(analysis.stack.header, "SeriesInstanceUID") if analysis and analysis.stack else None


def _task(task: TaskReport) -> dict[str, Any]:
    return {
        "outcome": task.outcome.value,
        "reason": task.reason,
        "headline": wording.headline(task),
        "limitations": task.limitations,
        "model": task.analysis.search.model_version if task.analysis else None,
        "series_uid": _series_uid(task.analysis),
        "passed_over": [asdict(passed) for passed in task.passed_over],
    }


def _finding(entry: Entry) -> dict[str, Any]:
    finding, measured = entry.finding, entry.finding.measurements
    frame = entry.frame if entry.analysis.stack else None
    return {
        "number": entry.number,
        "task": entry.subject.task,
        "score": finding.score,
        "centre_lps_mm": measured.centre_lps.tolist(),
        "long_axis_mm": measured.long_axis_mm,
        "short_axis_mm": measured.short_axis_mm,
        "mean_diameter_mm": measured.mean_diameter_mm,
        "size_band": entry.subject.size_band(measured.mean_diameter_mm),
        "volume_mm3": measured.volume_mm3,
        "mean_hu": measured.mean_hu,
        "side": finding.side,
        **{trait.key: trait.value for trait in finding.traits},
        "series_uid": _series_uid(entry.analysis),
        "image_uid": frame.uid if frame else None,
        "image_number": frame.image_number if frame else None,
    }
