"""Result objects on their way out: each is kept until every destination has taken it."""

import logging
import time
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import ColumnElement, Connection, Engine, delete, exists, insert, select, update

from cadnode.domain.jobs import ENDED, DicomObject, Kind, Reference, Result, State
from cadnode.state.database import reading
from cadnode.state.studies import keys_of, move, note, record
from cadnode.state.tables import deliveries, objects, studies

OUTGOING = (State.DELIVERING, *ENDED)


@dataclass(frozen=True)
class BackOff:
    first_seconds: float
    longest_seconds: float
    give_up_seconds: float

    def due_at(self, queued_at: float, failures: int) -> float | None:
        now = time.time()
        wait_seconds = min(self.first_seconds * 2.0 ** min(failures, 40), self.longest_seconds)
        return None if now - queued_at > self.give_up_seconds else now + wait_seconds


@dataclass(frozen=True)
class Parcel:
    """One study's objects that are due at one destination, by delivery and in sending order."""

    study_uid: str
    objects: dict[int, DicomObject]


def finish(
    engine: Engine,
    key: str,
    event: str,
    result: Result | None,
    made: Sequence[DicomObject],
    routes: Mapping[str, Collection[Kind]],
) -> bool:
    """Ends an analysis, with a new result or none. False if more images came in the meantime."""
    with engine.begin() as connection:
        if not move(connection, key, [State.ANALYSING], State.DELIVERING, event, forced=False):
            return False
        if result:
            result_id = record(connection, result)
            for each in made:
                _queue(
                    connection,
                    key,
                    result_id,
                    each,
                    [name for name, kinds in routes.items() if each.kind in kinds],
                )
        else:
            # Sending a study again is how users ask for a result that never came.
            _requeue(connection, key)
        _follow_deliveries(connection, key)
    return True


def next_parcel(engine: Engine, destination: str) -> Parcel | None:
    due = (deliveries.c.destination == destination) & (deliveries.c.due_at <= time.time())
    first = select(studies.c.key, studies.c.study_uid).join(deliveries).where(due)
    with reading(engine) as connection:
        study = connection.execute(
            first.order_by(studies.c.priority.desc(), deliveries.c.due_at).limit(1)
        ).first()
        if not study:
            return None
        waiting = (
            select(deliveries.c.id.label("delivery"), objects)
            .join(objects)
            .where(due, deliveries.c.study_key == study.key)
        )
        return Parcel(
            study.study_uid,
            {
                row.delivery: DicomObject(
                    row.kind,
                    row.file_name,
                    Reference(row.series_uid, row.class_uid, row.instance_uid),
                    zlib.decompress(row.content),
                )
                for row in connection.execute(waiting.order_by(objects.c.id))
            },
        )


def sent(engine: Engine, delivery: int) -> None:
    with engine.begin() as connection:
        row = connection.execute(select(deliveries).where(deliveries.c.id == delivery)).one()
        _lock(connection, row.study_key)
        connection.execute(delete(deliveries).where(deliveries.c.id == delivery))
        if not _any(connection, deliveries.c.object_id == row.object_id):
            connection.execute(delete(objects).where(objects.c.id == row.object_id))
        if not _any(
            connection,
            (deliveries.c.study_key == row.study_key)
            & (deliveries.c.destination == row.destination),
        ):
            note(connection, row.study_key, f"Delivered to {row.destination}.")
        _follow_deliveries(connection, row.study_key)


def refused(engine: Engine, delivery: int, error: str, back_off: BackOff) -> None:
    _fail(engine, deliveries.c.id == delivery, error, back_off)


def unreachable(engine: Engine, destination: str, error: str, back_off: BackOff) -> None:
    """Puts off all that is due there, so that a backlog does not meet the timeout once a study."""
    _fail(
        engine,
        (deliveries.c.destination == destination) & (deliveries.c.due_at <= time.time()),
        error,
        back_off,
    )


def resume(engine: Engine, destinations: Collection[str]) -> None:
    """After a start, when the config may have been mended, nothing waits out its back-off."""
    pending = deliveries.c.due_at.is_not(None)
    with engine.begin() as connection:
        connection.execute(update(deliveries).where(pending).values(due_at=time.time()))
    _fail(
        engine,
        pending & deliveries.c.destination.not_in(destinations),
        "It is no longer in the config.",
        None,
    )


def retry(engine: Engine, study_uid: str | None) -> int:
    """Sends one study's undelivered objects now, or every study's. Returns how many studies."""
    with engine.begin() as connection:
        keys = (
            keys_of(connection, study_uid)
            if study_uid
            else connection.scalars(select(deliveries.c.study_key).distinct()).all()
        )
        keys = [key for key in keys if _requeue(connection, key)]
        for key in keys:
            note(connection, key, "Asked to retry.")
            _follow_deliveries(connection, key)
    return len(keys)


def _queue(
    connection: Connection, key: str, result_id: int, made: DicomObject, destinations: list[str]
) -> None:
    if destinations:
        row = {
            "result_id": result_id,
            "kind": made.kind,
            "file_name": made.file_name,
            **asdict(made.reference),
        }
        stored = insert(objects).values(**row, content=zlib.compress(made.content, 1))
        object_id, now = connection.scalar(stored.returning(objects.c.id)), time.time()
        delivery = {
            "study_key": key,
            "object_id": object_id,
            "queued_at": now,
            "due_at": now,
            "failures": 0,
        }
        connection.execute(
            insert(deliveries), [delivery | {"destination": name} for name in destinations]
        )


def _requeue(connection: Connection, key: str) -> bool:
    _lock(connection, key)
    fresh = {"queued_at": time.time(), "due_at": time.time(), "failures": 0, "error": None}
    return bool(
        connection.execute(
            update(deliveries).where(deliveries.c.study_key == key).values(fresh)
        ).rowcount
    )


def _fail(engine: Engine, which: ColumnElement[bool], error: str, back_off: BackOff | None) -> None:
    with engine.begin() as connection:
        news: dict[str, str | None] = {}
        for row in connection.execute(
            select(deliveries).where(which).order_by(deliveries.c.study_key)
        ).all():
            if row.study_key not in news:
                _lock(connection, row.study_key)
            due_at = back_off.due_at(row.queued_at, row.failures) if back_off else None
            values = {"due_at": due_at, "failures": row.failures + 1, "error": error}
            connection.execute(update(deliveries).where(deliveries.c.id == row.id).values(values))
            # The history gets each new cause, not each repeat of it.
            event = f"{'Will retry' if due_at else 'Gave up on'} {row.destination}: {error}"
            news[row.study_key] = (
                event if not due_at or error != row.error else news.get(row.study_key)
            )
        for key, change in news.items():
            if change:
                note(connection, key, change, logging.WARNING)
                _follow_deliveries(connection, key)


def _follow_deliveries(connection: Connection, key: str) -> None:
    left = connection.execute(
        select(deliveries).where(deliveries.c.study_key == key).order_by(deliveries.c.id)
    ).all()
    state = (
        State.DELIVERING
        if any(row.due_at for row in left)
        else State.FAILED
        if left
        else State.DELIVERED
    )
    reason = " ".join(dict.fromkeys(f"{row.destination}: {row.error}" for row in left if row.error))
    move(connection, key, OUTGOING, state, None, reason=reason or None)


def _lock(connection: Connection, key: str) -> None:
    """Without it, two destinations that finish together could each think the other still busy."""
    connection.execute(select(studies.c.key).where(studies.c.key == key).with_for_update())


def _any(connection: Connection, which: ColumnElement[bool]) -> bool:
    return bool(connection.scalar(select(exists().where(which))))
