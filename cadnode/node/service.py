"""`cadnode serve`: the parts of a node, started and stopped in order."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from cadnode import __version__
from cadnode.config import Config
from cadnode.network.listener import listening
from cadnode.node.delivery import deliver
from cadnode.node.intake import Intake
from cadnode.node.metrics import Metrics
from cadnode.node.monitor import monitoring
from cadnode.node.runner import AnalysisRunner
from cadnode.node.scheduler import Scheduler
from cadnode.node.worker import Worker
from cadnode.state import outbox
from cadnode.state.database import migrate, open_database
from cadnode.state.spool import Spool

log = logging.getLogger(__name__)
PRIVATE = 0o077


@contextmanager
def running(config: Config) -> Iterator[None]:
    """Receives at once, and is entered when the models are loaded too."""
    log.info("cadnode %s, with its data in %s.", __version__, config.data_dir)
    with ExitStack() as stack:
        stack.callback(os.umask, os.umask(PRIVATE))
        spool = Spool(config.data_dir)
        stack.enter_context(spool.owned())
        engine = open_database(*config.database)
        stack.callback(engine.dispose)
        migrate(engine)
        outbox.resume(engine, [destination.name for destination in config.destinations])

        metrics, stopping = Metrics(), threading.Event()
        intake, analyst, ticks = (
            Intake(config, engine, metrics),
            AnalysisRunner(config, engine, metrics, stopping),
            Scheduler(stopping),
        )
        workers = {f"analysis {n + 1}": Worker(config) for n in range(config.analysis.workers)}
        couriers = {f"delivery to {each.name}": each for each in config.destinations}
        ticks.add("intake", 0.2, intake.settle, wakes=list(workers))
        ticks.add("clean-up", 5, intake.clean_up)
        for name, worker in workers.items():
            stack.callback(worker.close)
            ticks.add(name, 1, partial(analyst.work, worker), wakes=list(couriers))
        for name, destination in couriers.items():
            ticks.add(name, 1, partial(deliver, config, engine, metrics, destination))
        stack.callback(ticks.stop)
        ticks.troubles["start"] = "The models are still loading."

        def troubles() -> list[str]:
            full = spool.free_gb() < config.intake.min_free_gb
            return sorted(
                {*ticks.troubles.copy().values(), *(["The disk is full."] if full else [])}
            )

        stack.enter_context(listening(config.listener, config.senders, intake.receive))
        stack.enter_context(monitoring(config, engine, metrics, troubles))
        for line in dict.fromkeys(line for worker in workers.values() for line in worker.start()):
            log.info("%s.", line)
        del ticks.troubles["start"]
        ticks.start()
        log.info(
            "Ready. Results go to %s.",
            ", ".join(str(each.folder or each.name) for each in config.destinations),
        )
        yield
        log.info("Stopping.")
