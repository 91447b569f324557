"""A study's way from its first image to its result, as transitions in SQL."""

import logging
import time
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, Engine, insert, select, update

from cadnode.domain.jobs import ENDED, Job, Reference, Result, State
from cadnode.errors import CadnodeError
from cadnode.state.database import reading
from cadnode.state.tables import events, results, studies

log = logging.getLogger(__name__)


def move(
    connection: Connection,
    key: str,
    source: Collection[State],
    state: State,
    event: str | None,
    **values: Any,
) -> bool:
    """Changes the study if it is in one of the source states, and says whether it was."""
    change = update(studies).where(studies.c.key == key, studies.c.state.in_(source))
    moved = bool(
        connection.execute(change.values(state=state, updated_at=time.time(), **values)).rowcount
    )
    if moved and event:
        note(connection, key, event)
    return moved


def note(connection: Connection, key: str, event: str, level: int = logging.INFO) -> None:
    """Adds to the study's history, and to the log."""
    connection.execute(insert(events).values(study_key=key, at=time.time(), text=event))
    study_uid = connection.scalar(select(studies.c.study_uid).where(studies.c.key == key))
    log.log(level, "%s", event, extra={"study": study_uid})


def arrive(engine: Engine, key: str, study_uid: str, sender: str, priority: int) -> None:
    """Whatever the study's state, new images start it over; a running analysis is
    then discarded.
    """
    event = f"Receiving from {sender}."
    values = {
        "sender": sender,
        "priority": priority,
        "reason": None,
        "failures": 0,
        "has_files": True,
    }
    with engine.begin() as connection:
        if not move(connection, key, list(State), State.RECEIVING, event, **values):
            times = dict.fromkeys(("settled_at", "due_at", "updated_at"), time.time())
            row = {"key": key, "study_uid": study_uid, "state": State.RECEIVING, "forced": False}
            connection.execute(insert(studies).values(row | times | values))
            note(connection, key, event)


def settle(engine: Engine, key: str, images: int) -> None:
    with engine.begin() as connection:
        now = time.time()
        move(
            connection,
            key,
            [State.RECEIVING],
            State.WAITING,
            f"Settled with {images} files.",
            settled_at=now,
            due_at=now,
        )


def recover(engine: Engine) -> list[str]:
    """Puts back what a stopped node was analysing, and returns the studies that it
    was receiving.
    """
    with engine.begin() as connection:
        for key in _keys(connection, State.ANALYSING):
            move(
                connection,
                key,
                [State.ANALYSING],
                State.WAITING,
                "The node stopped during the analysis.",
            )
        return _keys(connection, State.RECEIVING)


def claim(engine: Engine, busy: Collection[str] = ()) -> Job | None:
    """The most urgent study that is due, less those that a worker still has in hand."""
    due = (
        select(studies)
        .where(
            studies.c.state == State.WAITING,
            studies.c.due_at <= time.time(),
            studies.c.key.not_in(busy),
        )
        .order_by(studies.c.priority.desc(), studies.c.due_at)
        .limit(1)
    )
    with reading(engine) as connection:
        row = connection.execute(due).first()
    if not row:
        return None
    with engine.begin() as connection:
        if not move(connection, row.key, [State.WAITING], State.ANALYSING, None):
            return None
        same_uid = (
            select(results)
            .join(studies)
            .where(studies.c.study_uid == row.study_uid)
            .order_by(results.c.id)
        )
        earlier = tuple(
            Result(
                each.study_key,
                each.fingerprint,
                each.images_digest,
                each.revision,
                each.summary,
                tuple(Reference(**report) for report in each.reports),
                expired=each.made_at < (row.expired_at or 0),
            )
            for each in connection.execute(same_uid)
        )
    return Job(
        row.key, row.study_uid, row.sender, row.settled_at, row.failures, row.forced, earlier
    )


def postpone(engine: Engine, key: str, due_at: float, reason: str, failures: int) -> None:
    with engine.begin() as connection:
        event = f"{reason} Trying again in {max(due_at - time.time(), 0):.0f} s."
        move(
            connection,
            key,
            [State.ANALYSING],
            State.WAITING,
            event,
            due_at=due_at,
            reason=reason,
            failures=failures,
        )


def abandon(engine: Engine, key: str, reason: str) -> None:
    """For a study about which not even a report can be made."""
    with engine.begin() as connection:
        if move(connection, key, [State.ANALYSING], State.FAILED, None, reason=reason):
            note(connection, key, reason, logging.ERROR)


def record(connection: Connection, result: Result) -> int:
    row = {
        "study_key": result.study_key,
        "made_at": time.time(),
        "fingerprint": result.fingerprint,
        "images_digest": result.images_digest,
        "revision": result.revision,
        "summary": result.summary,
        "reports": [asdict(report) for report in result.reports],
    }
    return int(connection.execute(insert(results).values(row).returning(results.c.id)).scalar_one())


def reprocess(engine: Engine, study_uid: str) -> None:
    with engine.begin() as connection:
        for key in keys_of(connection, study_uid):
            row = connection.execute(
                select(studies).where(studies.c.key == key).with_for_update()
            ).one()
            if not row.has_files:
                raise CadnodeError(
                    f"The images of {study_uid} have expired; re-send the study, then reprocess it."
                )
            values = {"due_at": time.time(), "failures": 0, "forced": True, "reason": None}
            if not move(
                connection,
                key,
                [*ENDED, State.DELIVERING, State.WAITING],
                State.WAITING,
                "Asked to reprocess.",
                **values,
            ):
                raise CadnodeError(
                    f"The node is still {row.state} {study_uid}; try again when it has finished."
                )


def keys_of(connection: Connection, study_uid: str) -> list[str]:
    keys = list(connection.scalars(select(studies.c.key).where(studies.c.study_uid == study_uid)))
    if not keys:
        raise CadnodeError(f"There is no study {study_uid}; `cadnode status` lists them.")
    return keys


def _keys(connection: Connection, state: State) -> list[str]:
    return list(connection.scalars(select(studies.c.key).where(studies.c.state == state)))
