"""Keeping the spool and SQL in step: at the start, and as files expire."""

import logging
import shutil
import time
from pathlib import Path

from sqlalchemy import Engine

from cadnode.config import Config
from cadnode.domain.jobs import ENDED, State
from cadnode.imaging.frames import read_headers
from cadnode.imaging.identity import identity, text
from cadnode.node.intake import Intake
from cadnode.state import expiry, studies
from cadnode.state.database import scrub
from cadnode.state.spool import Spool

log = logging.getLogger(__name__)
SECONDS_A_DAY = 86_400


def clean_up(config: Config, engine: Engine, intake: Intake) -> None:
    """Deletes what has expired and, while the disk is nearly full, the oldest delivered studies.

    Files go before their rows change, since a full disk may have no room for the change.
    """
    spool, deleted = intake.spool, []

    def delete(key: str) -> None:
        trash = spool.scratch()
        with intake.paused():
            if not expiry.has_ended(engine, key):
                return
            try:
                spool.folder(key).rename(trash)
            except OSError:
                shutil.rmtree(spool.folder(key), ignore_errors=True)
        shutil.rmtree(trash, ignore_errors=True)
        deleted.append(key)

    for key in expiry.due(engine, ENDED, time.time() - config.retention.keep_days * SECONDS_A_DAY):
        delete(key)
    if spool.is_short_of(config.intake.min_free_gb, times=2):
        for key in expiry.due(engine, [State.DELIVERED], float("inf")):
            if key not in deleted and spool.is_short_of(config.intake.min_free_gb, times=2):
                delete(key)
    for key in deleted:
        with intake.paused():
            if not spool.folder(key).exists():
                expiry.expired(engine, key)
    scrub(engine)


def reconcile(config: Config, engine: Engine) -> None:
    """After a restore, either of the two may know of studies and images that the other does not."""
    spool = Spool(config.data_dir)
    known = {row.key: row for row in expiry.with_files(engine)}
    for key, row in known.items():
        if row.state == State.DELIVERED and not spool.files(key):
            expiry.expired(engine, key, "Its files are gone from the spool.")
    for key in spool.folders():
        study = known.get(key)
        counted = study and study.state != State.RECEIVING and study.files is not None
        if not study or (counted and len(spool.files(key)) > study.files):
            _take_up(config, engine, spool, key)


def _take_up(config: Config, engine: Engine, spool: Spool, folder: str) -> None:
    """As if its images were sent again, with the study's other images, in the order they came."""
    headers, _ = read_headers(spool.files(folder))
    keys = set()
    for header in headers:
        whose, path = identity(header), Path(header.filename)
        key = studies.key_for(engine, whose.study_uid)
        target = spool.folder(key) / path.name
        target.parent.mkdir(exist_ok=True)
        if not target.exists() or target.stat().st_mtime <= path.stat().st_mtime:
            path.replace(target)
        keys.add(key)
    if folder not in keys:
        shutil.rmtree(spool.folder(folder))
    for key in keys:
        files, last = sorted(spool.files(key), key=lambda path: path.stat().st_mtime), None
        for header in read_headers(files)[0]:
            title = text(header.file_meta, "SendingApplicationEntityTitle")
            arrival = identity(header), text(header, "SeriesInstanceUID"), title
            if arrival != last:
                priority = next((s.priority for s in config.senders if s.ae_title == title), 0)
                studies.arrive(engine, *arrival, priority)
            last = arrival
        log.info("Took up %d files of which the database did not know all.", len(files))
