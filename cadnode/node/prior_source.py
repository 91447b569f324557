"""Whether the source of priors is worth asking. Each study would wait in turn for a mute one."""

import logging
import threading
import time

from cadnode.config import Config
from cadnode.domain.jobs import PriorsFailure
from cadnode.errors import CadnodeError
from cadnode.network.deadline import Deadline
from cadnode.network.query import probe
from cadnode.node.metrics import Metrics
from cadnode.node.priors import stopwatch

log = logging.getLogger(__name__)
LONGEST_PAUSE_SECONDS = 600


class PriorSource:
    def __init__(self, config: Config, metrics: Metrics, stopping: threading.Event) -> None:
        assert config.priors
        self.pacs, self.own_title = config.priors, config.listener.ae_title
        self.metrics, self.stopping = metrics, stopping
        # The latest failure, until something has worked again.
        self.trouble: str | None = None
        self._mute, self._tried = False, False
        self._stalled_retrievals, self._paused_until = 0, 0.0

    @property
    def why_not_asked(self) -> str | None:
        return f"{self.pacs.ae_title} is not answering, so was not asked." if self._mute else None

    def record(self, failure: PriorsFailure | None) -> None:
        """How a study's search went."""
        self.metrics.prior_searches.labels("failed" if failure else "answered").inc()
        if not failure:
            self._stalled_retrievals = 0
        elif failure.slow and failure.retrieving:
            # Once may be one study on slow storage. A probe cannot tell, so only time mends it.
            self._stalled_retrievals += 1
            pause_seconds = self.pacs.timeout_seconds * 2 * (self._stalled_retrievals - 1)
            self._paused_until = time.monotonic() + min(pause_seconds, LONGEST_PAUSE_SECONDS)
        once = failure and failure.retrieving and self._stalled_retrievals < 2
        self._set(
            failure.reason if failure else None, mute=bool(failure and failure.slow and not once)
        )

    def probe(self) -> None:
        """At the start, and then for as long as it is in trouble."""
        if (self._tried and not self.trouble) or time.monotonic() < self._paused_until:
            return
        self._tried, is_slow = True, stopwatch(self.pacs.timeout_seconds)
        try:
            probe(self.pacs, self.own_title, Deadline(self.pacs.timeout_seconds, self.stopping))
        except CadnodeError as error:
            if not self.stopping.is_set():
                self._set(self.trouble or str(error), mute=is_slow())
        else:
            self._set(None, mute=False)

    def _set(self, trouble: str | None, *, mute: bool) -> None:
        if trouble and (trouble != self.trouble or mute > self._mute):
            log.warning("The source of priors %s: %s", "is mute" if mute else "failed", trouble)
        elif self.trouble and not trouble:
            log.info("The source of priors answers again.")
        self.trouble, self._mute = trouble, mute
        self.metrics.priors_up.labels(self.pacs.ae_title).set(not trouble)
