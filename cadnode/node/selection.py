"""Running one task on a study's series until each of its regions has the best that there is."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from cadnode.analysis.task import Finder
from cadnode.domain.findings import Finding, Region, Subject
from cadnode.domain.rules import SeriesRules
from cadnode.domain.volume import Volume
from cadnode.errors import NotAnalysableError
from cadnode.imaging.choice import PassedOver, passed_over, rank_stacks
from cadnode.imaging.identity import text
from cadnode.imaging.stacks import Stack, series_name
from cadnode.results.report import Analysis, TaskReport

MAX_REASONS = 5
# Reconstructions of one acquisition end within this of each other.
SAME_EXTENT_MM = 15


def analyse_series(
    subject: Subject,
    rules: SeriesRules,
    finder: Finder,
    stacks: list[Stack],
    unusable: list[PassedOver],
    decoded: Callable[[Stack], Volume],
) -> TaskReport:
    ranked, unsuitable = rank_stacks(stacks, rules, soft_tissue=subject.in_soft_tissue)
    best: list[Analysis] = []
    failed: dict[Stack, PassedOver] = {}
    tried: list[Stack] = []
    for stack in ranked:
        # Most studies lack some of a region, and would have every reconstruction searched for it.
        if subject.regions and any(_lies_within(stack, other) for other in tried):
            continue
        try:
            volume = decoded(stack)
            best = _best(subject, [*best, Analysis(finder.find(volume), volume, stack)])
        except NotAnalysableError as error:
            failed[stack] = passed_over(stack.header, error)
            continue
        tried.append(stack)
        if not TaskReport(subject, tuple(best)).partial:
            break

    passed = [*failed.values(), *unsuitable, *unusable]
    if not best:
        reasons = [str(each) for each in passed[:MAX_REASONS]]
        more = [f"And {len(passed) - MAX_REASONS} more."] if len(passed) > MAX_REASONS else []
        return TaskReport(subject, why_not=" ".join(reasons + more), passed_over=tuple(passed))
    chosen = [each.stack for each in best if each.stack]
    names = " with ".join(series_name(stack.header) for stack in chosen)
    ranks = "ranks higher" if subject.in_soft_tissue else "is as thin or thinner, and ranks higher"
    for stack in ranked:
        if stack not in chosen and stack not in failed:
            why = "shows as much or more of the organ" if stack in tried else ranks
            passed.append(passed_over(stack.header, f"{names} was analysed instead: it {why}."))
    return TaskReport(subject, tuple(_once_each(best)), passed_over=tuple(passed))


def analyse_alone(subject: Subject, finder: Finder, volume: Volume) -> TaskReport:
    return TaskReport(subject, tuple(_best(subject, [Analysis(finder.find(volume), volume)])))


def _best(subject: Subject, analyses: Sequence[Analysis]) -> list[Analysis]:
    """For each region: the first analysis that shows all of it, or else the one with the most."""
    winners: dict[Region | None, Analysis] = {}
    for each in analyses:
        for region in each.search.regions or [None]:
            ours = each.search.coverage(region)
            if region not in winners or ours.beats(winners[region].search.coverage(region)):
                winners[region] = each
    return [
        replace(each, regions=tuple(r for r in subject.regions if winners.get(r) is each))
        for each in dict.fromkeys(winners[r] for r in (*subject.regions, None) if r in winners)
    ]


def _once_each(analyses: list[Analysis]) -> Iterator[Analysis]:
    """Where two series overlap, a place is reported from the one that was chosen for its region."""

    def better_seen_elsewhere(finding: Finding, own: Analysis) -> bool:
        return any(
            other is not own
            and finding.region in other.regions
            and other.search.organ
            and other.search.organ.at(finding.measurements.centre_lps)
            for other in analyses
        )

    for each in analyses:
        kept = tuple(f for f in each.search.findings if not better_seen_elsewhere(f, each))
        yield replace(each, search=replace(each.search, findings=kept))


def _lies_within(stack: Stack, other: Stack) -> bool:
    if text(stack.header, "FrameOfReferenceUID") != text(other.header, "FrameOfReferenceUID"):
        return False
    ours, theirs = stack.grid.corners_lps, other.grid.corners_lps
    beyond_mm = np.maximum(theirs.min(0) - ours.min(0), ours.max(0) - theirs.max(0))
    return bool((beyond_mm < SAME_EXTENT_MM).all())
