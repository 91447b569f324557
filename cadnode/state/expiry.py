"""Deleting the images and unsent objects of ended studies. Fingerprints and history stay."""

import time
from collections.abc import Collection
from pathlib import Path

from sqlalchemy import Engine, delete, select, true, update

from cadnode.domain.jobs import ENDED, State
from cadnode.state.database import reading
from cadnode.state.spool import Spool
from cadnode.state.studies import note
from cadnode.state.tables import deliveries, objects, results, studies


def oldest(engine: Engine, states: Collection[State], before: float) -> str | None:
    query = select(studies.c.key, studies.c.state).where(
        studies.c.has_files == true(), studies.c.updated_at < before
    )
    with reading(engine) as connection:
        # Sifted here: given the state too, SQLite would walk every study that it has ever
        # delivered.
        rows = connection.execute(query.order_by(studies.c.updated_at))
        return next((row.key for row in rows if row.state in states), None)


def expire(engine: Engine, spool: Spool, key: str) -> Path:
    """Moves the study's images to the returned folder, for the caller to delete at leisure."""
    trash = spool.scratch()
    trash.mkdir()
    ended = update(studies).where(studies.c.key == key, studies.c.state.in_(ENDED))
    with engine.begin() as connection:
        if connection.execute(ended.values(has_files=False, expired_at=time.time())).rowcount:
            own = select(results.c.id).where(results.c.study_key == key)
            unsent = select(objects.c.result_id).where(objects.c.result_id.in_(own))
            # A result that never arrived must not make a re-sent study look answered.
            connection.execute(
                update(results).where(results.c.id.in_(unsent)).values(fingerprint="")
            )
            connection.execute(delete(deliveries).where(deliveries.c.study_key == key))
            connection.execute(delete(objects).where(objects.c.result_id.in_(own)))
            note(connection, key, "Its files were deleted.")
            if spool.folder(key).exists():
                spool.folder(key).rename(trash / key)
    return trash
