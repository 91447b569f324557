"""One job, in a worker: from a study's files and history to what each destination is sent."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from cadnode.config import Config, Destination
from cadnode.domain.history import Action, Part, Receipt
from cadnode.domain.identity import Identity, IdentityHash
from cadnode.domain.jobs import Conclusion, Job
from cadnode.errors import IncompleteError, NotAnalysableError
from cadnode.imaging.frames import read_headers
from cadnode.imaging.identity import identity
from cadnode.node.priors import PriorSearch
from cadnode.node.shipping import Route, new_results
from cadnode.pipeline import parts, revisions
from cadnode.pipeline.follow_up.comparison import followed_up, without_comparison
from cadnode.pipeline.models import LoadedTask
from cadnode.pipeline.patients import Patient, patients_in
from cadnode.pipeline.report import Report, TaskReport
from cadnode.pipeline.run import Step, analyse_patient, analyse_study, contained, not_analysed
from cadnode.results import wording
from cadnode.state.database import open_database
from cadnode.state.history import history_of
from cadnode.state.spool import Spool, is_intact

# Each task is a stage too. A job says which one it is in, so that a hang costs only that.
READING, FOLLOW_UP, REPORTING = "reading", "follow-up", "reporting"
Announce = Callable[[str], None]


def conclude(
    config: Config, tasks: Sequence[LoadedTask], job: Job, announce: Announce
) -> Conclusion:
    """Raises IncompleteError while more images may come, and NotAnalysableError if there is no
    one to address a report to.
    """
    return _Run(config, tasks, job, announce).conclude()


class _Run:
    def __init__(
        self, config: Config, tasks: Sequence[LoadedTask], job: Job, announce: Announce
    ) -> None:
        self.config, self.tasks, self.job, self.announce = config, tasks, job, announce
        self.history, self.conclusion = job.history, Conclusion()
        self.regions = {t.spec.task: [each.name for each in t.spec.regions] for t in tasks}
        self.damage: str | None = None
        # The patients who have been dealt with, each with what was analysed of them just now.
        self.done: list[tuple[Patient, tuple[Part, ...]]] = []

    def conclude(self) -> Conclusion:
        for number, patient in enumerate(self._patients()):
            if self._is_superseded(patient):
                continue
            if self._needs_no_result(patient):
                self._note("Images that are no scan, under a differing identity, get no result.")
                continue
            self.done.append((patient, self._answer(number, patient)))
        return self.conclusion

    def _patients(self) -> list[Patient]:
        files = Spool(self.config.data_dir).files(self.job.key)
        headers = [each for file in filter(is_intact, files) for each in read_headers([file])[0]]
        if not files:
            raise NotAnalysableError("Its files are gone from the spool; re-send the study.")
        if damaged := len(files) - len(headers):
            self.damage = (
                f"{damaged} of the {len(files)} stored files are damaged; "
                "check the node's disk, and re-send the study."
            )
            self._note(self.damage)
        if not (patients := patients_in(headers, self.history)):
            raise NotAnalysableError(
                self.damage
                or "Its images are all under an identity that was corrected; re-send it."
            )
        if (scanned := sum(each.has_a_scan for each in patients)) > 1:
            self._note(f"Its scans have {scanned} identities, which are kept apart.")
        return sorted(patients, key=lambda patient: not patient.has_a_scan)

    def _is_superseded(self, patient: Patient) -> bool:
        return all(self.history.is_superseded(uid, patient.identity) for uid in patient.series_uids)

    def _needs_no_result(self, patient: Patient) -> bool:
        results = [each.attribution for each in self.history.results]
        if patient.has_a_scan or any(each.current.fits(patient.identity) for each in results):
            return False
        return bool(self.done or results)

    def _answer(self, number: int, patient: Patient) -> tuple[Part, ...]:
        ranked = {task.spec.task: parts.candidates(task, patient.stacks) for task in self.tasks}
        if not self.job.forced and all(
            revisions.is_duplicate(held, ranked, self.regions)
            for held in self._holdings(patient).values()
        ):
            self._note("These images are the same as before or add nothing: no new result.")
            return ()
        report = self._analyse(number, patient)
        self.announce(REPORTING)
        fresh = parts.parts_of(report, self.tasks)
        if not self._correct_by_pixels(patient, report, fresh):
            return ()
        assert report.header
        routes = []
        for name, held in self._holdings(patient).items():
            decision = revisions.decide(
                held, identity(report.header), fresh, forced=self.job.forced
            )
            if decision.action is not Action.DUPLICATE:
                routes.append(Route(self._destination(name), decision, self._next_revision(name)))
            elif last := next((each.receipt for each in reversed(held) if each.counts), None):
                self.conclusion.examined[last.id] = last.examined | parts.examined(report)
        if not routes:
            failed = (f" {each.why_not}" for each in report.tasks if each.why_not)
            self._note(f"The earlier result stands, since this adds nothing.{''.join(failed)}")
            return fresh
        report = self._followed_up(report)
        self.announce(REPORTING)
        for result, sent in new_results(
            self.config, self.tasks, self.history, patient, report, routes
        ):
            self.conclusion.results.append(result)
            self._note(wording.event(sent))
        return fresh

    def _analyse(self, number: int, patient: Patient) -> Report:
        if reason := self.job.skipped.get(REPORTING):
            return not_analysed(self.tasks, reason, patient.header)
        last_attempt = self.job.failures + 1 >= self.config.analysis.attempts

        def guard(task: LoadedTask, step: Step) -> TaskReport:
            stage = f"task {task.spec.task} {number}"
            if reason := self.job.skipped.get(stage):
                return TaskReport(task.spec, why_not=reason)
            self.announce(stage)
            return contained(task, step) if last_attempt else step()

        report = analyse_patient(patient, self.tasks, guard)
        if (
            report.missing
            and time.time() < self.job.settled_at + self.config.intake.patience_seconds
        ):
            raise IncompleteError(report.missing)
        return report.damaged(self.damage) if self.damage else report

    def _correct_by_pixels(self, patient: Patient, report: Report, fresh: Sequence[Part]) -> bool:
        """One scan under two identities and two sets of UIDs: the later to come is right.

        Says whether that is this one.
        """
        assert report.header
        own = identity(report.header)

        def is_this_scan(others: Sequence[Part]) -> bool:
            return any(a.source.is_the_scan_of(b.source) for a in fresh for b in others)

        standing = [each for each in self.history.results if not each.attribution.corrected_to]
        for later, analysed in self.done:
            theirs = (r.parts for r in standing if r.attribution.identity.fits(later.identity))
            if any(map(is_this_scan, (analysed, *theirs))):
                self._correct(own.hashed(), later.identity)
                return False
        for result in standing:
            if result.attribution.identity.contradicts(own) and is_this_scan(result.parts):
                self._correct(result.attribution.identity, own)
        return True

    def _correct(self, wrong: IdentityHash, right: Identity) -> None:
        if (wrong, right) not in self.conclusion.corrections:
            self.conclusion.corrections.append((wrong, right))
            self.history = self.history.corrected(wrong, right)

    def _holdings(self, patient: Patient) -> dict[str, list[revisions.Holding]]:
        """For each destination that the patient is routed to, or that has a result of theirs."""
        routed = self.config.routes(self.history.senders(patient.identity))
        held = {
            each.name: revisions.holdings(self._receipts(each.name), patient.identity, self.regions)
            for each in self.config.destinations
        }
        return {name: each for name, each in held.items() if each or name in routed}

    def _receipts(self, name: str) -> list[Receipt]:
        """A destination is known by its address, so that it can be renamed or swapped."""
        addresses = self.config.addresses
        return [
            each
            for each in self.history.receipts
            if each.address == addresses[name]
            and (each.destination == name or addresses.get(each.destination) != each.address)
        ]

    def _next_revision(self, name: str) -> int:
        made = (r for r in self.conclusion.results if name in (s.destination for s in r.shipments))
        earlier = [each.result.revision for each in self._receipts(name)]
        return max([-1, *earlier, *(each.revision for each in made)]) + 1

    def _destination(self, name: str) -> Destination:
        return next(each for each in self.config.destinations if each.name == name)

    def _followed_up(self, report: Report) -> Report:
        if not self.config.priors or not report.analyses:
            return report
        if reason := self.job.skipped.get(FOLLOW_UP):
            return without_comparison(report, reason)
        self.announce(FOLLOW_UP)
        assert report.header
        search, engine = PriorSearch(self.config), open_database(*self.config.database)
        with closing(search.series(report.header)) as series:
            priors = (analyse_study(paths, self.tasks) for paths in series)
            report = followed_up(report, priors, self.tasks, partial(history_of, engine))
        engine.dispose()
        self.conclusion.prior_failures.append(search.failure)
        return report

    def _note(self, event: str) -> None:
        self.conclusion.events.append(event)
