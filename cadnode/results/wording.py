"""The sentences that all result objects share."""

from cadnode import __version__
from cadnode.domain.change import Trend, volume_change
from cadnode.domain.findings import Finding, Outcome
from cadnode.imaging.frames import integer
from cadnode.imaging.stacks import Stack, series_name
from cadnode.results.report import Entry, Report, TaskReport

NOTICE = "Machine output, not for diagnosis on its own."
# The longest value of a LO element.
MAX_DESCRIPTION = 64


def versions(report: Report) -> list[str]:
    models = [task.analysis.search.model_version for task in report.tasks if task.analysis]
    return [f"cadnode {__version__}", *dict.fromkeys(models)]


def notice(report: Report) -> str:
    return f"{NOTICE} Made by {', model '.join(versions(report))}."


def headline(task: TaskReport) -> str:
    """A few words for the study list."""
    if not task.analysis:
        return f"{task.subject.noun}s not analysed"
    findings = task.analysis.search.findings
    words = task.subject.count(len(findings))
    if findings:
        largest_mm = max(finding.measurements.mean_diameter_mm for finding in findings)
        words += f", {'largest ' if len(findings) > 1 else ''}{largest_mm:.0f} mm"
    trends = [change.trend for change in task.comparison.changes] if task.comparison else []
    words += "".join(
        f", {trends.count(trend)} {trend}" for trend in (Trend.NEW, Trend.GROWN) if trend in trends
    )
    if task.analysis.search.partial:
        return f"{words} in partial view"
    return words if findings else f"{words} found"


def series_description(report: Report, kind: str, *, revised: bool) -> str:
    start = " ".join(filter(None, ("CAD", "revised" if revised else None, kind)))
    words = f"{start}: {'; '.join(headline(task) for task in report.tasks)}"
    return words if len(words) <= MAX_DESCRIPTION else words[: MAX_DESCRIPTION - 3] + "..."


def outcome_sentence(task: TaskReport) -> str:
    if task.outcome is Outcome.NOT_ANALYSED:
        return f"Not analysed, because: {task.why_not}"
    assert task.analysis
    if task.outcome is Outcome.FINDINGS:
        return f"{task.subject.count(len(task.analysis.search.findings))} found."
    if task.analysis.search.partial:
        return "None found in the part that is in the images. The rest was not examined."
    return "None found."


def follow_up(task: TaskReport) -> list[str]:
    """What the scan was compared with, and what became of the earlier findings that
    are not listed.
    """
    if not (comparison := task.comparison):
        return [f"No comparison: {task.why_no_comparison}"] if task.why_no_comparison else []
    lines = [
        "Compared with the "
        f"{f'CT of {comparison.study_date}' if comparison.study_date else 'earlier CT'}."
    ]
    for each in comparison.unlisted:
        assert each.earlier
        what = " ".join(filter(None, (each.earlier.side, task.subject.noun)))
        lines.append(f"The earlier {what} of {size(each.earlier)}: {each.why or 'resolved'}.")
    return lines


def change(entry: Entry) -> str | None:
    if not (found := entry.change) or not entry.comparison:
        return None
    day = entry.comparison.study_date
    parts = [f"{found.trend.capitalize()}{f': {found.why}' if found.why else ''}."]
    if earlier := found.earlier:
        was = (
            f"Was {size(earlier)} and {earlier.measurements.volume_mm3:.0f} "
            f"mm3{f' on {day}' if day else ''}"
        )
        parts.append(f"{was}; volume {volume_change(earlier, entry.finding):+.0%}.")
    elif found.trend is Trend.NEW and day:
        parts.append(f"Not seen on {day}.")
    if found.doubling_days:
        parts.append(f"Doubling time {found.doubling_days:.0f} days.")
    return " ".join(parts)


def analysed(stack: Stack) -> str:
    return (
        f"{series_name(stack.header)} was analysed: "
        f"{len(stack.frames)} images of {stack.slice_mm:.3g} mm."
    )


def location(entry: Entry) -> str:
    series = integer(entry.frame.header, "SeriesNumber")
    parts = (("series", series), ("image", entry.frame.image_number))
    return ", ".join(f"{name} {number}" for name, number in parts if number is not None)


def site(entry: Entry) -> str:
    return " ".join(
        filter(None, (entry.finding.side, entry.subject.site.meaning.lower()))
    ).capitalize()


def size(finding: Finding) -> str:
    measured = finding.measurements
    return f"{measured.long_axis_mm:.1f} x {measured.short_axis_mm:.1f} mm"


def kind(entry: Entry) -> str:
    """Such as "solid, calcified". What a finding is not goes unsaid."""
    return ", ".join(trait.answer.meaning.lower() for trait in entry.finding.traits if trait.value)


def confidence_percent(entry: Entry) -> int:
    # Calibration cannot vouch for certainty, so rounding must not suggest it.
    return min(round(100 * entry.finding.score), 99)
