"""Changing a study's state, and writing its history."""

import logging
import time
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, case, insert, select, update

from cadnode.domain.jobs import State
from cadnode.errors import CadnodeError
from cadnode.state.tables import events, studies

log = logging.getLogger(__name__)
# A study goes to and fro between these while its analysis is tried again.
QUEUED = (State.WAITING, State.ANALYSING)


def move(
    connection: Connection,
    key: str,
    source: Collection[State],
    state: State,
    event: str | None,
    **values: Any,
) -> bool:
    """Changes the study if it is in one of the source states, and says whether it was."""
    now, unmoved = time.time(), studies.c.state.in_(QUEUED if state in QUEUED else [state])
    change = (
        update(studies)
        .where(studies.c.key == key, studies.c.state.in_(source))
        .values(state=state, updated_at=now, since=case((unmoved, studies.c.since), else_=now))
    )
    moved = bool(connection.execute(change.values(values)).rowcount)
    if moved and event:
        note(connection, key, event)
    return moved


def note(connection: Connection, key: str, event: str, level: int = logging.INFO) -> None:
    """Adds to the study's history, and to the log."""
    connection.execute(insert(events).values(study_key=key, at=time.time(), text=event))
    study_uid = connection.scalar(select(studies.c.study_uid).where(studies.c.key == key))
    log.log(level, "%s", event, extra={"study": study_uid})


def note_once(connection: Connection, key: str, event: str) -> None:
    """For a trouble that lasts: the history gets each cause, not each repeat of it."""
    since = select(studies.c.since).where(studies.c.key == key).scalar_subquery()
    noted = select(events.c.id).where(
        events.c.study_key == key, events.c.at >= since, events.c.text == event
    )
    if not connection.scalar(noted.limit(1)):
        note(connection, key, event, logging.WARNING)


def lock(connection: Connection, key: str) -> None:
    """Without it, two destinations that finish together could each think the other still busy."""
    connection.execute(select(studies.c.key).where(studies.c.key == key).with_for_update())


def key_of(connection: Connection, study_uid: str) -> str:
    key: str | None = connection.scalar(
        select(studies.c.key).where(studies.c.study_uid == study_uid)
    )
    if not key:
        raise CadnodeError(f"There is no study {study_uid}; `cadnode status` lists them.")
    return key
