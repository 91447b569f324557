"""The node's recurring steps on APScheduler. SQL holds the work; this only says when to look."""

import logging
import threading
import time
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
# A step that keeps failing waits twice as long each time, up to this.
LONGEST_PAUSE_SECONDS = 5
CLOCK_STEP_SECONDS = 1


class Scheduler:
    def __init__(self, stopping: threading.Event) -> None:
        self.stopping = stopping
        # The steps that are failing now, each with the cause.
        self.troubles: dict[str, str] = {}
        # Set whenever the wall clock has gone back, for a step to clear.
        self.clock_stepped = threading.Event()
        self._names: list[str] = []
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            executors={"default": ThreadPoolExecutor(MAX_THREADS)},
            job_defaults={"coalesce": True, "misfire_grace_time": None},
        )

    def add(
        self, name: str, seconds: float, step: Callable[[], bool | None], wakes: Sequence[str] = ()
    ) -> None:
        """A step that did something wakes the steps after it, and runs again at once."""
        pause_seconds = seconds

        def run() -> None:
            nonlocal pause_seconds
            try:
                with failures_explained():
                    while not self.stopping.is_set() and step():
                        self._wake(wakes)
                pause_seconds = seconds
                if self.troubles.pop(name, None):
                    log.info("The %s step works again.", name)
            except Exception as error:  # A later tick tries again.
                cause = describe(error)
                if self.troubles.get(name) != cause:
                    log.error("The %s step failed: %s", name, cause)
                self.troubles[name] = cause
                self.stopping.wait(pause_seconds - seconds)
                pause_seconds = min(2 * pause_seconds, max(LONGEST_PAUSE_SECONDS, seconds))

        self._names.append(name)
        self._scheduler.add_job(
            run, "interval", seconds=seconds, id=name, next_run_time=datetime.now(UTC)
        )

    def start(self) -> None:
        self._scheduler.start()
        threading.Thread(target=self._watch_the_clock, name="clock", daemon=True).start()

    def stop(self) -> None:
        self.stopping.set()
        # Not waiting: it would hold the lock that a step needs in order to wake another.
        if self._scheduler.running:
            self._scheduler.shutdown(wait=False)

    def _watch_the_clock(self) -> None:
        """APScheduler goes by the wall clock, and would sit out the whole of a step back."""
        soon = LONGEST_PAUSE_SECONDS + CLOCK_STEP_SECONDS
        last = time.time()
        while not self.stopping.wait(CLOCK_STEP_SECONDS):
            now = time.time()
            times = (job.next_run_time for job in self._scheduler.get_jobs())
            if now < last:
                log.warning("The clock has gone back by about %.0f s.", last - now)
                self.clock_stepped.set()
            if now < last or any(each and each.timestamp() > now + soon for each in times):
                self._wake(self._names)
            last = now

    def _wake(self, names: Sequence[str]) -> None:
        # A stopped scheduler has forgotten its jobs.
        with suppress(JobLookupError):
            for name in names:
                self._scheduler.modify_job(name, next_run_time=datetime.now(UTC))
