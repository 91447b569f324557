"""Pairing today's findings with an earlier scan's, through their registration."""

from collections.abc import Sequence
from datetime import date

import numpy as np
from scipy.optimize import linear_sum_assignment

from cadnode.domain.change import Change, Comparison, Trend, doubling_days, trend_of
from cadnode.domain.findings import Finding
from cadnode.domain.volume import Volume
from cadnode.errors import NotAnalysableError
from cadnode.imaging.registration import Match, Registration
from cadnode.pipeline.models import LoadedTask
from cadnode.pipeline.report import SeriesResult

# How far from a lesion's surface its partner's centre may be expected, by how sure the place is.
SLACK_MM = {True: 3.0, False: 8.0}
LOOK_AROUND_MM = 24
UNSURE = "the two scans do not match well at this place"


def pair(
    task: LoadedTask,
    now: SeriesResult,
    prior: SeriesResult,
    registration: Registration,
    dates: tuple[date | None, date | None],
) -> Comparison:
    registration.check(now.detections.organ)
    findings, earlier = now.detections.findings, prior.detections.findings
    matches = [registration.in_prior(finding.measurements.centre_lps) for finding in findings]
    partners = _assign(findings, matches, earlier)
    for i, match in enumerate(matches):
        if (
            match
            and i not in partners
            and (
                faint := _look_again(
                    task, prior.volume, findings[i], match, list(partners.values())
                )
            )
        ):
            partners[i] = faint

    days = (dates[0] - dates[1]).days if dates[0] and dates[1] else None
    slices_mm = (now.slice_mm, prior.slice_mm)

    def change(finding: Finding, match: Match | None, partner: Finding | None) -> Change:
        if not match:
            return Change(Trend.NOT_COMPARABLE, why="the earlier scan does not cover this place")
        if not partner:
            return (
                Change(Trend.NEW, None, match.place_lps)
                if match.sure
                else Change(Trend.NOT_COMPARABLE, None, match.place_lps, UNSURE)
            )
        trend = trend_of(task.spec.growth, partner, finding, slices_mm)
        why = (
            "the difference may come from the slice thickness"
            if trend is Trend.NOT_COMPARABLE
            else None
        )
        doubles = trend is Trend.GROWN and task.spec.growth.by_volume
        doubling = doubling_days(partner, finding, days, slices_mm) if doubles else None
        return Change(
            trend, partner, partner.measurements.long_axis_lps.mean(axis=0), why, doubling
        )

    def fate(finding: Finding) -> Change:
        if not (match := registration.in_now(finding.measurements.centre_lps)):
            return Change(
                Trend.NOT_COMPARABLE, finding, why="today's scan does not cover its place"
            )
        if _look_again(task, now.volume, finding, match, []):
            return Change(
                Trend.NOT_COMPARABLE,
                finding,
                why="something is still there, but is not listed today",
            )
        return (
            Change(Trend.RESOLVED, finding)
            if match.sure
            else Change(Trend.NOT_COMPARABLE, finding, why=UNSURE)
        )

    changes = tuple(
        change(finding, matches[i], partners.get(i)) for i, finding in enumerate(findings)
    )
    unlisted = tuple(
        fate(finding)
        for finding in earlier
        if finding not in partners.values() and finding.region in (None, *now.regions)
    )
    return Comparison(prior.volume, dates[1], changes, unlisted)


def _assign(
    findings: Sequence[Finding], matches: Sequence[Match | None], others: Sequence[Finding]
) -> dict[int, Finding]:
    """The closest one-to-one pairing. A cost is a share of the distance that is allowed."""
    costs = np.full((len(findings), len(others)), 2.0)
    for i, j in np.ndindex(costs.shape):
        if match := matches[i]:
            ours, theirs = findings[i].measurements, others[j].measurements
            allowed_mm = (
                max(ours.mean_diameter_mm, theirs.mean_diameter_mm) / 2 + SLACK_MM[match.sure]
            )
            costs[i, j] = min(theirs.distance_mm(match.place_lps) / allowed_mm, 2)
    return {
        int(i): others[int(j)]
        for i, j in zip(*linear_sum_assignment(costs), strict=True)
        if costs[i, j] < 1
    }


def _look_again(
    task: LoadedTask, volume: Volume, finding: Finding, match: Match, taken: Sequence[Finding]
) -> Finding | None:
    """The finding's partner, sought at its place far below the usual threshold."""
    reach_mm = LOOK_AROUND_MM + finding.measurements.long_axis_mm / 2
    corners_lps = match.place_lps + reach_mm * (2 * np.array(list(np.ndindex(2, 2, 2))) - 1)
    try:
        faint = task.faint_marks(volume.part(volume.grid.box_around(corners_lps))).findings
    except NotAnalysableError:
        return None
    free = [
        each
        for each in faint
        if not any(other.mask.at(each.measurements.centre_lps) for other in taken)
    ]
    return _assign([finding], [match], free).get(0)
