"""What follows when a study's identity turns out to have been wrong."""

import logging

from sqlalchemy import Connection, select, update

from cadnode.domain.identity import Identity, IdentityHash
from cadnode.state.outbox import withdraw
from cadnode.state.tables import arrivals, comparisons, receipts, results, studies
from cadnode.state.transitions import note, note_once


def correct(connection: Connection, key: str, wrong: IdentityHash, right: Identity) -> None:
    note_once(connection, key, "The identity was corrected.")
    for table in (arrivals, results):
        rows = select(table.c.id, table.c.attribution).where(table.c.study_key == key)
        for row in connection.execute(rows).all():
            if (now := row.attribution.corrected(wrong, right)) == row.attribution:
                continue
            connection.execute(update(table).where(table.c.id == row.id).values(attribution=now))
            if table is results and now.corrected_to:
                withdraw(connection, key, receipts.c.result_id == row.id, "its identity is wrong")
    _flag_comparisons(connection, key, right.without_labels())


def _flag_comparisons(connection: Connection, key: str, right: Identity) -> None:
    """Later studies of the wrong patient may have been compared with this scan."""
    study_uid = connection.scalar(select(studies.c.study_uid).where(studies.c.key == key))
    resting = select(comparisons, results.c.study_key).join(results)
    for row in connection.execute(resting.where(comparisons.c.prior_uid == study_uid)).all():
        if (now := row.attribution.corrected(row.attribution.current, right)) == row.attribution:
            continue
        connection.execute(
            update(comparisons).where(comparisons.c.id == row.id).values(attribution=now)
        )
        if now.corrected_to:
            event = (
                f"It was compared with {study_uid}, which has turned out to be another "
                "patient's; reprocess it."
            )
            note(connection, row.study_key, event, logging.WARNING)
