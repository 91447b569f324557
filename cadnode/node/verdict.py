"""Whether a report is news, and if so, the result and objects that go out."""

from dataclasses import dataclass

from cadnode.config import Config
from cadnode.domain.jobs import DicomObject, Job, Result
from cadnode.pipeline.report import Report
from cadnode.results import wording
from cadnode.results.listing import summary
from cadnode.results.objects import build_objects


@dataclass(frozen=True)
class Verdict:
    """A line for the study's history. Without a result, nothing new is sent."""

    event: str
    result: Result | None = None
    objects: tuple[DicomObject, ...] = ()


def old_news(report: Report, job: Job) -> Verdict | None:
    last = _predecessor(report, job)
    if last and not job.forced:
        if last.fingerprint == report.fingerprint:
            return Verdict("The input is the same as before, so there is no new result.")
        if last.expired and last.fingerprint and last.images_digest and not report.analyses:
            return Verdict(
                "The late images cannot be analysed on their own; the earlier result stands."
            )
    return None


def new_result(report: Report, job: Job, config: Config) -> Verdict:
    last, images_digest = (
        _predecessor(report, job),
        report.images_digest if report.analyses else None,
    )
    revision = last.revision + 1 if last else 0
    kinds = {kind for kinds in config.routes(job.sender).values() for kind in kinds}
    objects = build_objects(
        report, kinds, config.results.first_series_number, revision, last.reports if last else ()
    )
    reports = tuple(each.reference for each in objects if each.kind == "sr")
    outcomes = " ".join(
        f"{task.spec.title}: {wording.outcome_sentence(task)}" for task in report.tasks
    )
    result = Result(job.key, report.fingerprint, images_digest, revision, summary(report), reports)
    return Verdict(f"{'Revised. ' if last else ''}{outcomes}", result, tuple(objects))


def _predecessor(report: Report, job: Job) -> Result | None:
    # The same images under another key mean that the patient's ID was corrected.
    related = (
        each
        for each in reversed(job.earlier)
        if each.study_key == job.key or each.images_digest == report.images_digest
    )
    return next(related, None)
