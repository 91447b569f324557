"""Storing images as they come, and noticing when a study has gone quiet."""

import re
import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from cadnode import PRODUCT
from cadnode.config import Config, Sender
from cadnode.domain.jobs import ENDED, State
from cadnode.durable import make_folder, write_durably
from cadnode.errors import CadnodeError, NoRoomError
from cadnode.imaging.frames import CT_CLASSES
from cadnode.imaging.identity import digest, study_key, text
from cadnode.network.incoming import Incoming
from cadnode.node.metrics import Metrics
from cadnode.node.priors import keep_prior
from cadnode.state import expiry, studies
from cadnode.state.spool import Spool

SECONDS_A_DAY = 86_400


@dataclass
class Arrival:
    last_image_at: float
    associations: set[threading.Thread] = field(default_factory=set)


class Intake:
    """SQL knows that a study is arriving before its first file exists, so no file is ever orphaned.

    Only the quiet time is kept in memory; after a restart it simply begins again.
    """

    def __init__(
        self,
        config: Config,
        engine: Engine,
        metrics: Metrics,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.config, self.engine, self.metrics, self.clock = config, engine, metrics, clock
        self.spool = Spool(config.data_dir)
        self._lock = threading.Lock()
        self._arrivals = {key: Arrival(clock()) for key in studies.recover(engine)}

    def receive(self, image: Incoming, sender: Sender, association: threading.Thread) -> None:
        header = image.header
        is_ct = header.SOPClassUID in CT_CLASSES
        if is_ct and not ("Rows" in header and image.parts[2]):
            raise CadnodeError("The CT image is cut short: it has no pixels.")
        if "Rows" not in header or text(header, "ManufacturerModelName") == PRODUCT:
            self.metrics.images.labels("dropped").inc()
            return
        if self.config.priors and image.called_title == self.config.priors.move_to:
            keep_prior(self.spool, image)
            self.metrics.images.labels("prior").inc()
            return
        if not (study_uid := text(header, "StudyInstanceUID")):
            raise CadnodeError("The image has no Study Instance UID.")
        if self.spool.free_gb() < self.config.intake.min_free_gb:
            raise NoRoomError("Less than intake.min_free_gb of the disk is free.")
        key = study_key(header)
        with self._lock:
            if key not in self._arrivals:
                try:
                    studies.arrive(
                        self.engine,
                        key,
                        re.sub(r"[^!-~]", "?", study_uid)[:64],
                        sender.ae_title,
                        sender.priority,
                    )
                except SQLAlchemyError as error:
                    raise NoRoomError("The node's database cannot be written.") from error
                self._arrivals[key] = Arrival(self.clock())
            arrival = self._arrivals[key]
            arrival.associations.add(association)
            arrival.last_image_at = self.clock()
            make_folder(self.spool.folder(key))
        # Of other images, one header a series is enough to report that they are not CT.
        name = digest([text(header, "SOPInstanceUID" if is_ct else "SeriesInstanceUID")])
        write_durably(self.spool.folder(key) / f"{name}.dcm", *image.parts[: 3 if is_ct else 2])
        arrival.last_image_at = self.clock()
        self.metrics.images.labels("stored" if is_ct else "dropped").inc()

    def settle(self) -> bool:
        """Queues the studies that have gone quiet, and says whether there were any."""
        quiet_seconds, settled = self.config.intake.quiet_seconds, False
        with self._lock:
            for key, arrival in list(self._arrivals.items()):
                arrival.associations = {each for each in arrival.associations if each.is_alive()}
                # An open association holds its study, but not for ever: some are never closed.
                held_seconds = self.config.listener.timeout_seconds if arrival.associations else 0
                if self.clock() - arrival.last_image_at >= quiet_seconds + held_seconds:
                    studies.settle(self.engine, key, len(self.spool.files(key)))
                    del self._arrivals[key]
                    settled = True
        return settled

    def clean_up(self) -> None:
        """Deletes what has expired and, while the disk is nearly full, the oldest
        delivered studies.
        """
        kept_from = time.time() - self.config.retention.keep_days * SECONDS_A_DAY
        while True:
            key = expiry.oldest(self.engine, ENDED, kept_from)
            if not key and self.spool.free_gb() < 2 * self.config.intake.min_free_gb:
                key = expiry.oldest(self.engine, [State.DELIVERED], time.time())
            if not key:
                return
            with self._lock:
                trash = expiry.expire(self.engine, self.spool, key)
            shutil.rmtree(trash)
