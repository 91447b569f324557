"""Taking settled studies through a worker, so that each ends in a result whatever goes wrong."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from cadnode.analysis.task import get_task
from cadnode.config import Config
from cadnode.domain.jobs import Job
from cadnode.errors import IncompleteError, describe
from cadnode.imaging.frames import newest_header
from cadnode.node.metrics import Metrics
from cadnode.node.verdict import Verdict, new_result, old_news
from cadnode.node.worker import Worker
from cadnode.pipeline.run import not_analysed
from cadnode.state import outbox, studies
from cadnode.state.spool import Spool

log = logging.getLogger(__name__)
RETRY_SECONDS = 2


class AnalysisRunner:
    def __init__(
        self, config: Config, engine: Engine, metrics: Metrics, stopping: threading.Event
    ) -> None:
        self.config, self.engine, self.metrics, self.stopping = config, engine, metrics, stopping
        self.spool = Spool(config.data_dir)
        self._lock = threading.Lock()
        self._busy: set[str] = set()

    def work(self, worker: Worker) -> bool:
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

    def _attempt(self, worker: Worker, job: Job) -> Callable[[], None]:
        """Returns the step that records how it went."""
        postpone = partial(studies.postpone, self.engine, job.key)
        try:
            with self.metrics.seconds.time():
                return partial(self._finish, job, worker.analyse(job))
        except IncompleteError as error:
            return partial(
                postpone,
                job.settled_at + self.config.intake.patience_seconds,
                str(error),
                job.failures,
            )
        except Exception as error:  # Whatever it was becomes the study's outcome.
            reason = f"The analysis failed: {describe(error)}"
        if self.stopping.is_set():
            return lambda: None
        self.metrics.failures.inc()
        log.error("%s", reason, extra={"study": job.study_uid})
        if job.failures + 1 < self.config.analysis.attempts:
            return partial(
                postpone, time.time() + RETRY_SECONDS * 4**job.failures, reason, job.failures + 1
            )
        try:
            specs = (get_task(name).SPEC for name in self.config.enabled_tasks)
            report = not_analysed(specs, reason, newest_header(self.spool.files(job.key)))
            return partial(
                self._finish, job, old_news(report, job) or new_result(report, job, self.config)
            )
        except Exception as error:
            return partial(
                studies.abandon,
                self.engine,
                job.key,
                f"{reason} No report could be made: {describe(error)}",
            )

    def _finish(self, job: Job, verdict: Verdict) -> None:
        routes = self.config.routes(job.sender)
        if (
            outbox.finish(
                self.engine, job.key, verdict.event, verdict.result, verdict.objects, routes
            )
            and verdict.result
        ):
            for task, summary in verdict.result.summary.items():
                self.metrics.outcomes.labels(task, summary["outcome"]).inc()

    def _retry(self, step: Callable[[], None]) -> None:
        """Waits out a database that is gone or full: the study would otherwise stay "analysing"."""
        while True:
            try:
                return step()
            except SQLAlchemyError:
                if self.stopping.wait(RETRY_SECONDS):
                    return None
