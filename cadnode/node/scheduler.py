"""The node's recurring steps on APScheduler. SQL holds the work; this only says when to look."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler

from cadnode.errors import describe
from cadnode.state.database import failures_explained

log = logging.getLogger(__name__)
# Threads are made only when needed, and each step takes at most one.
MAX_THREADS = 256


class Scheduler:
    def __init__(self, stopping: threading.Event) -> None:
        self.stopping = stopping
        # The steps that are failing now, each with the cause.
        self.troubles: dict[str, str] = {}
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            executors={"default": ThreadPoolExecutor(MAX_THREADS)},
            job_defaults={"coalesce": True, "misfire_grace_time": None},
        )

    def add(
        self, name: str, seconds: float, step: Callable[[], bool | None], wakes: Sequence[str] = ()
    ) -> None:
        """A step that did something wakes the steps after it, and runs again at once."""

        def run() -> None:
            try:
                with failures_explained():
                    while not self.stopping.is_set() and step():
                        self._wake(wakes)
                if self.troubles.pop(name, None):
                    log.info("The %s step works again.", name)
            except Exception as error:  # The next tick tries again.
                cause = describe(error)
                if self.troubles.get(name) != cause:
                    log.error("The %s step failed: %s", name, cause)
                self.troubles[name] = cause

        self._scheduler.add_job(
            run, "interval", seconds=seconds, id=name, next_run_time=datetime.now(UTC)
        )

    def start(self) -> None:
        self._scheduler.start()

    def stop(self) -> None:
        self.stopping.set()
        # Not waiting: it would hold the lock that a step needs in order to wake another.
        if self._scheduler.running:
            self._scheduler.shutdown(wait=False)

    def _wake(self, names: Sequence[str]) -> None:
        # A stopped scheduler has forgotten its jobs.
        with suppress(JobLookupError):
            for name in names:
                self._scheduler.modify_job(name, next_run_time=datetime.now(UTC))
