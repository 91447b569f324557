"""Taking settled studies through a worker, so that each ends in a result whatever goes wrong."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol

from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from cadnode.config import Config
from cadnode.domain.jobs import Conclusion, Job, PriorsFailure
from cadnode.errors import CadnodeError, IncompleteError, NotAnalysableError, OutageError, describe
from cadnode.node.job import FOLLOW_UP, READING
from cadnode.node.metrics import Metrics
from cadnode.node.prior_source import PriorSource
from cadnode.node.worker import StageError
from cadnode.pipeline.run import failure
from cadnode.state import results, studies
from cadnode.state.database import failures_explained

log = logging.getLogger(__name__)
RETRY_SECONDS, OUTAGE_SECONDS = 2, 5
Record = Callable[[], None]


class Concluding(Protocol):
    def conclude(self, job: Job) -> Conclusion: ...


class AnalysisRunner:
    def __init__(
        self,
        config: Config,
        engine: Engine,
        metrics: Metrics,
        stopping: threading.Event,
        priors: PriorSource | None = None,
    ) -> None:
        self.config, self.engine, self.metrics = config, engine, metrics
        self.stopping, self.priors = stopping, priors
        # What keeps every study from being analysed, while it does.
        self.outage: str | None = None
        self.unrecorded: str | None = None
        self._lock = threading.Lock()
        self._busy: set[str] = set()

    def work(self, worker: Concluding) -> bool:
        """Analyses the next study that is due, and says whether there was one."""
        with self._lock:
            if not (job := studies.claim(self.engine, self._busy)):
                return False
            self._busy.add(job.key)
        try:
            self._retry(self._attempt(worker, job))
        finally:
            with self._lock:
                self._busy.remove(job.key)
        return True

    def _attempt(self, worker: Concluding, job: Job) -> Record:
        """Returns the step that records how it went."""
        postpone = partial(studies.postpone, self.engine, job.key)
        abandon = partial(studies.abandon, self.engine, job.key)
        if self.priors and (reason := self.priors.why_not_asked):
            job = _skipping(job, FOLLOW_UP, reason)
        while not self.stopping.is_set():
            outage = None
            try:
                with self.metrics.seconds.time():
                    return partial(self._finish, job, worker.conclude(job))
            except IncompleteError as error:
                due_at = job.settled_at + self.config.intake.patience_seconds
                return partial(postpone, due_at, str(error), job.failures)
            except NotAnalysableError as error:
                return partial(abandon, str(error))
            except OutageError as error:
                outage = str(error)
                return partial(postpone, time.time() + OUTAGE_SECONDS, str(error), job.failures)
            except StageError as error:
                stage, reason = error.stage, failure(error)
            finally:
                self.outage = outage
            if self.stopping.is_set():
                break
            self.metrics.failures.inc()
            log.error("%s", reason, extra={"study": job.study_uid})
            if stage == FOLLOW_UP and self.priors:
                self.priors.record(PriorsFailure(reason, slow=True, retrieving=True))
            elif job.failures + 1 < self.config.analysis.attempts:
                due_at = time.time() + RETRY_SECONDS * 4**job.failures
                return partial(postpone, due_at, reason, job.failures + 1)
            elif stage == READING or stage in job.skipped:
                return partial(abandon, f"{reason} No report could be made.")
            # All the rest can still report, so it runs again without that stage.
            job = _skipping(job, stage, reason)
        return lambda: None

    def _finish(self, job: Job, conclusion: Conclusion) -> None:
        if not results.finish(self.engine, job.key, conclusion, self.config.addresses):
            return
        for result in conclusion.results:
            for task, outcome in result.outcomes.items():
                self.metrics.outcomes.labels(task, outcome["outcome"]).inc()
        if self.priors:
            for each in conclusion.prior_failures:
                self.priors.record(each)

    def _retry(self, record: Record) -> None:
        """Waits out a database that is gone or full: the study would otherwise stay "analysing"."""
        while True:
            try:
                with failures_explained():
                    record()
                self.unrecorded = None
                return
            except (SQLAlchemyError, CadnodeError) as error:
                self.unrecorded = describe(error)
                if self.stopping.wait(RETRY_SECONDS):
                    return


def _skipping(job: Job, stage: str, reason: str) -> Job:
    return replace(job, skipped={**job.skipped, stage: reason})
