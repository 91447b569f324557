"""Forgetting the images and unsent artefacts of ended studies. Findings and history stay."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Engine, Row, select, true, update

from cadnode.domain.jobs import ENDED, State
from cadnode.state.database import reading
from cadnode.state.outbox import withdraw
from cadnode.state.tables import studies
from cadnode.state.transitions import note


def with_files(engine: Engine) -> list[Row[Any]]:
    query = select(studies)
    with reading(engine) as connection:
        rows = connection.execute(query.where(studies.c.has_files == true()))
        return list(rows)


def due(engine: Engine, states: Collection[State], before: float) -> list[str]:
    """The oldest first."""
    query = select(studies.c.key, studies.c.state).where(
        studies.c.has_files == true(), studies.c.updated_at < before
    )
    with reading(engine) as connection:
        # Sifted here: given the state too, SQLite would walk every study that it has ever
        # delivered.
        rows = connection.execute(query.order_by(studies.c.updated_at))
        return [row.key for row in rows if row.state in states]


def has_ended(engine: Engine, key: str) -> bool:
    with reading(engine) as connection:
        return connection.scalar(select(studies.c.state).where(studies.c.key == key)) in ENDED


def expired(engine: Engine, key: str, event: str = "Its files were deleted.") -> None:
    ended = update(studies).where(studies.c.key == key, studies.c.state.in_(ENDED))
    with engine.begin() as connection:
        if connection.execute(ended.values(has_files=False)).rowcount:
            withdraw(connection, key, true(), "it has expired")
            note(connection, key, event)
