"""The sentences that all result objects share."""

from cadnode import __version__
from cadnode.domain.change import Trend, volume_change
from cadnode.domain.findings import Finding
from cadnode.domain.history import Action, Outcome
from cadnode.imaging.frames import integer
from cadnode.imaging.stacks import series_name
from cadnode.pipeline.report import NumberedFinding, Report, SeriesResult, TaskReport

NOTICE = "Machine output, not for diagnosis on its own."
REJECTION = "CAD rejection note"
EDITIONS = {Action.REVISION: "revised", Action.ADDENDUM: "addendum"}
# The longest value of a LO element.
MAX_DESCRIPTION = 64


def versions(report: Report) -> list[str]:
    found = [each.detections for task in report.tasks for each in task.analyses]
    models = [*(each.model_version for each in found), *(each.anatomy_version for each in found)]
    return [f"cadnode {__version__}", *dict.fromkeys(filter(None, models))]


def notice(report: Report) -> str:
    return f"{NOTICE} Made by {', model '.join(versions(report))}."


def headline(task: TaskReport, *, brief: bool = False) -> str:
    """A few words for the study list."""
    if task.found_earlier and not task.findings:
        return f"{task.spec.count(len(task.found_earlier))} found earlier"
    if not task.analyses:
        return f"{task.spec.noun}s not analysed"
    findings = task.findings
    words = task.spec.count(len(findings))
    if findings and not brief:
        largest_mm = max(task.spec.size.mm(finding.measurements) for finding in findings)
        words += f", {'largest ' if len(findings) > 1 else ''}{largest_mm:.0f} mm"
    trends = [c.trend for a in task.analyses if a.comparison for c in a.comparison.changes]
    words += "".join(
        f", {trends.count(trend)} {trend}" for trend in (Trend.NEW, Trend.GROWN) if trend in trends
    )
    if task.found_earlier:
        return f"{words}, {len(task.found_earlier)} more found earlier"
    if task.caveat:
        # It claims nothing about what it did not mark, in view or not.
        return words if findings else f"{words} marked"
    if task.partial:
        return f"{words} in partial view"
    return words if findings else f"{words} found"


def series_description(report: Report, kind: str) -> str:
    """Where it is too long, sizes go, and then whole tasks: half a headline could mislead."""
    start = " ".join(filter(None, ("CAD", EDITIONS.get(report.edition.action), kind)))
    full, brief = ([headline(task, brief=b) for task in report.tasks] for b in (False, True))
    choices = [full, full[:1] + brief[1:], brief]
    choices += [[*brief[:count], "..."] for count in reversed(range(len(brief)))]
    lines = (f"{start}: {'; '.join(parts)}" for parts in choices)
    return next(line for line in lines if len(line) <= MAX_DESCRIPTION)


def edition(report: Report) -> str | None:
    """What it replaces and why, or what it adds to."""
    made, lines = report.edition, []
    if made.replaces:
        lines.append(f"This replaces {_results(made.replaces)}: {made.cause}.")
    if made.adds_to:
        lines.append(f"This adds to {_results(made.adds_to)}, and takes nothing back from there.")
    return " ".join(lines) or None


def event(report: Report) -> str:
    """For the study's history."""
    outcomes = (f"{task.spec.title}: {outcome_sentence(task)}" for task in report.tasks)
    word = EDITIONS.get(report.edition.action)
    return " ".join(filter(None, (word and f"{word.capitalize()}.", *outcomes, edition(report))))


def _results(series_numbers: tuple[int, ...]) -> str:
    plural = "s" * (len(series_numbers) > 1)
    return f"the result{plural} starting at series {' and '.join(map(str, series_numbers))}"


def limitations(task: TaskReport) -> list[str]:
    if not task.found_earlier:
        return task.limitations
    sizes = ", ".join(
        " ".join(
            filter(None, (each.side, f"{each.long_axis_mm:.1f} x {each.short_axis_mm:.1f} mm"))
        )
        for each in task.found_earlier
        if each.long_axis_mm
    )
    earlier = (
        f"An earlier analysis of this study found {task.spec.count(len(task.found_earlier))} "
        f"that this one does not show{f': {sizes}' * bool(sizes)}. "
        "Send the whole study again to have all in one result."
    )
    return [earlier, *task.limitations]


def outcome_sentence(task: TaskReport) -> str:
    if task.outcome is Outcome.NOT_ANALYSED:
        return f"Not analysed, because: {task.why_not}"
    if task.outcome is Outcome.FINDINGS:
        return f"{task.spec.count(len(task.findings))} found."
    if task.found_earlier:
        return (
            f"None in these images, but {task.spec.count(len(task.found_earlier))} found earlier."
        )
    checked = task.spec.left_out and all(each.detections.coverage for each in task.analyses)
    where = " and ".join(map(_regions, task.analyses)) if checked else None
    words = (
        "None found in the part that is in the images. The rest was not examined."
        if task.partial
        else f"None found{f' in the {where}' if where else ''}."
    )
    return f"{words} {task.caveat}" if task.caveat else words


def follow_up(task: TaskReport) -> list[str]:
    """What the scan was compared with, and what became of the earlier findings that
    are not listed.
    """
    lines = [line for each in task.analyses if (line := compared_with(task, each))]
    for each in (c for a in task.analyses if a.comparison for c in a.comparison.unlisted):
        assert each.earlier
        what = " ".join(filter(None, (each.earlier.side, task.spec.noun)))
        lines.append(f"The earlier {what} of {size(each.earlier)}: {each.why or 'resolved'}.")
    return lines


def compared_with(task: TaskReport, analysis: SeriesResult) -> str | None:
    start = f"{_regions(analysis).capitalize()}: " if len(task.analyses) > 1 else ""
    if comparison := analysis.comparison:
        day = comparison.study_date
        return f"{start}Compared with the {f'CT of {day}' if day else 'earlier CT'}."
    return analysis.why_no_comparison and f"{start}No comparison: {analysis.why_no_comparison}"


def change(entry: NumberedFinding) -> str | None:
    if not (found := entry.change) or not entry.analysis.comparison:
        return None
    day = entry.analysis.comparison.study_date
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


def analysed(task: TaskReport) -> list[str]:
    several = len(task.spec.regions + task.spec.left_out) > 1
    return [
        f"{series_name(each.stack.header)} was analysed"
        f"{f' for the {_regions(each)}' if several and each.detections.coverage else ''}: "
        f"{len(each.stack.frames)} images of {each.stack.slice_mm:.3g} mm."
        for each in task.analyses
        if each.stack
    ]


def _regions(analysis: SeriesResult) -> str:
    return " and ".join(region.name for region in analysis.regions)


def location(entry: NumberedFinding) -> str:
    series = integer(entry.frame.header, "SeriesNumber")
    parts = (("series", series), ("image", entry.frame.image_number))
    return ", ".join(f"{name} {number}" for name, number in parts if number is not None)


def site(entry: NumberedFinding) -> str:
    if place := entry.finding.location:
        words = place.phrase.removeprefix("in the ").removeprefix("at the ").removeprefix("at ")
    else:
        words = " ".join(filter(None, (entry.finding.side, entry.site.meaning.lower())))
    return words[0].upper() + words[1:]


def short_site(entry: NumberedFinding) -> str:
    """For a narrow column."""
    place = entry.finding.location
    if place and place.lobe:
        return f"{place.lobe.name}{', at fissure' * place.at_fissure}"
    if place and place.at_fissure:
        return f"{entry.finding.side or 'at a'} fissure".capitalize()
    return f"Station {place.station}" if place and place.station else site(entry)


def line(entry: NumberedFinding) -> str:
    """Such as "Nodule 1: left lower lobe, 12.0 x 10.1 mm"."""
    place = site(entry)
    return f"{entry.label}: {place[0].lower()}{place[1:]}, {size(entry.finding)}"


def size(finding: Finding) -> str:
    measured = finding.measurements
    return f"{measured.long_axis_mm:.1f} x {measured.short_axis_mm:.1f} mm"


def kind(entry: NumberedFinding) -> str:
    """Such as "solid, calcified". What a finding is not goes unsaid."""
    return ", ".join(trait.answer.meaning.lower() for trait in entry.finding.traits if trait.value)


def confidence_percent(entry: NumberedFinding) -> int | None:
    if not entry.analysis.detections.calibrated:
        return None
    # Calibration cannot vouch for certainty, so rounding must not suggest it.
    return min(round(100 * entry.finding.score), 99)
