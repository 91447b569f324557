"""A warm child process that analyses studies, and can be killed when it hangs."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar

from cadnode.config import Config
from cadnode.domain.jobs import Job
from cadnode.errors import CadnodeError, IncompleteError, describe
from cadnode.logs import set_up_logging
from cadnode.node.priors import earlier_series
from cadnode.node.verdict import Verdict, new_result, old_news
from cadnode.pipeline.follow_up.comparison import followed_up
from cadnode.pipeline.models import LoadedTask, load_tasks
from cadnode.pipeline.run import analyse_study
from cadnode.state.database import open_database
from cadnode.state.spool import Spool
from cadnode.state.status import reported_findings

Answer = TypeVar("Answer")
START_SECONDS = 300
# The child's own: its tasks, with their models loaded.
_tasks: list[LoadedTask] = []


class Worker:
    def __init__(self, config: Config) -> None:
        self.config = config
        self._pool: ProcessPoolExecutor | None = None
        self._lock = threading.Lock()
        self._closed = False

    def start(self) -> list[str]:
        """Loads the models, unless they are loaded, and then returns a line about each."""
        with self._lock:
            if self._closed:
                raise CadnodeError("The node is stopping.")
            if self._pool and not self._pool._broken:
                return []
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        return self._call(START_SECONDS, _load, self.config)

    def analyse(self, job: Job) -> Verdict:
        """Raises IncompleteError while more images may come, and CadnodeError on a failure."""
        self.start()
        extra_seconds = self.config.priors.timeout_seconds if self.config.priors else 0
        return self._call(
            self.config.analysis.timeout_seconds + extra_seconds, _analyse, self.config, job
        )

    def close(self) -> None:
        self._closed = True
        self._kill()

    def _call(
        self, timeout_seconds: float, function: Callable[..., Answer], *arguments: Any
    ) -> Answer:
        try:
            if not (pool := self._pool):
                raise BrokenProcessPool
            return pool.submit(_guarded, function, *arguments).result(timeout_seconds)
        except IncompleteError:
            raise
        except Exception as error:
            # Even a process that lives on may have lost its GPU or its Dask scheduler for good.
            self._kill()
            if isinstance(error, TimeoutError):
                raise CadnodeError(f"It took more than {timeout_seconds:g} s.") from error
            if isinstance(error, RuntimeError):
                raise CadnodeError(
                    "The worker process died, perhaps for lack of memory."
                ) from error
            raise

    def _kill(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
        if pool:
            for process in list(pool._processes.values()):
                with suppress(ValueError):
                    process.kill()
            pool.shutdown()


def _guarded(function: Callable[..., Answer], *arguments: Any) -> Answer:
    try:
        return function(*arguments)
    except CadnodeError:
        raise
    except Exception as error:  # Described here, where its traceback is still at hand.
        raise CadnodeError(describe(error)) from None


def _load(config: Config) -> list[str]:
    # A terminal and systemd signal the whole group; it is the node that decides when this ends.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # Receiving goes first: a sender is waiting on it.
    os.nice(10)
    set_up_logging(config.log.format)
    _tasks[:] = load_tasks(config)
    return [f"{task.spec.title}: {task.description}" for task in _tasks]


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _analyse(config: Config, job: Job) -> Verdict:
    last_attempt = job.failures + 1 >= config.analysis.attempts
    report = analyse_study(
        Spool(config.data_dir).files(job.key), _tasks, contain_crashes=last_attempt
    )
    if not report.header:
        raise CadnodeError("None of its files can be read.")
    if report.missing and time.time() < job.settled_at + config.intake.patience_seconds:
        raise IncompleteError(report.missing)
    if verdict := old_news(report, job):
        return verdict
    if config.priors:
        engine = open_database(*config.database)
        with closing(earlier_series(config, report.header)) as series:
            priors = (analyse_study(paths, _tasks) for paths in series)
            report = followed_up(
                report,
                priors,
                _tasks,
                config.priors.timeout_seconds,
                partial(reported_findings, engine),
            )
        engine.dispose()
    return new_result(report, job, config)
