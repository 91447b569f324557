"""What has become of each finding since an earlier scan."""

import math
from dataclasses import dataclass
from datetime import date
from enum import StrEnum

from cadnode.domain.findings import Finding, Subject
from cadnode.domain.volume import Floats, Volume, sphere_diameter_mm

# Repeat scans differ by about this much in volume.
VOLUME_NOISE = 0.25
# Nor is an outline surer than this share of the difference between two scans' slices.
SLICE_NOISE = 0.5
# RECIST 1.1 counts 20% as progression; under 2 mm is within a caliper's error.
AXIS_NOISE, AXIS_NOISE_MM = 0.2, 2.0
# From this slice thickness on, volumes are too rough for a doubling time.
TOO_THICK_MM = 2.5


class Trend(StrEnum):
    NEW = "new"
    GROWN = "grown"
    STABLE = "stable"
    SHRUNK = "shrunk"
    NOT_COMPARABLE = "not comparable"
    RESOLVED = "resolved"


@dataclass(frozen=True, eq=False)
class Change:
    trend: Trend
    # The same lesion in the earlier scan, and its place there if that was imaged.
    earlier: Finding | None = None
    place_lps: Floats | None = None
    why: str | None = None
    doubling_days: float | None = None
    # As this node reported the earlier lesion, if it did.
    tracking_uid: str | None = None


@dataclass(frozen=True, eq=False)
class Comparison:
    prior: Volume
    study_date: date | None
    # One for each of today's findings, in their order.
    changes: tuple[Change, ...]
    # Earlier findings that are not among today's: resolved, out of view, or now too faint to list.
    unlisted: tuple[Change, ...]


def trend_of(
    subject: Subject, earlier: Finding, now: Finding, slices_mm: tuple[float, float]
) -> Trend:
    before, after = earlier.measurements, now.measurements
    if subject.grows_by_short_axis:
        growth = after.short_axis_mm - before.short_axis_mm
        changed = abs(growth) >= max(AXIS_NOISE * before.short_axis_mm, AXIS_NOISE_MM)
    else:
        growth = after.volume_mm3 - before.volume_mm3
        changed = abs(growth) >= VOLUME_NOISE * before.volume_mm3
        widening_mm = sphere_diameter_mm(after.volume_mm3) - sphere_diameter_mm(before.volume_mm3)
        if changed and abs(widening_mm) < SLICE_NOISE * abs(slices_mm[0] - slices_mm[1]):
            return Trend.NOT_COMPARABLE
    return Trend.STABLE if not changed else Trend.GROWN if growth > 0 else Trend.SHRUNK


def volume_change(earlier: Finding, now: Finding) -> float:
    return now.measurements.volume_mm3 / earlier.measurements.volume_mm3 - 1


def doubling_days(
    earlier: Finding, now: Finding, days: int | None, slices_mm: tuple[float, float]
) -> float | None:
    change = volume_change(earlier, now)
    if not days or change < VOLUME_NOISE or max(slices_mm) > TOO_THICK_MM - 0.01:
        return None
    return days * math.log(2) / math.log1p(change)
