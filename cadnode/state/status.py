"""What the administrator sees of the studies."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Engine, func, select

from cadnode.domain.jobs import State
from cadnode.state.database import reading
from cadnode.state.tables import events, results, studies


def list_studies(
    engine: Engine, limit: int, study_uid: str | None = None, state: State | None = None
) -> list[dict[str, Any]]:
    """The most recently changed first, each with its newest result and its history."""
    query = select(studies).order_by(studies.c.updated_at.desc()).limit(limit)
    if study_uid:
        query = query.where(studies.c.study_uid == study_uid)
    if state:
        query = query.where(studies.c.state == state)
    keys = query.with_only_columns(studies.c.key)
    history = defaultdict(list)
    with reading(engine) as connection:
        rows = connection.execute(query).all()
        for event in connection.execute(
            select(events).where(events.c.study_key.in_(keys)).order_by(events.c.id)
        ):
            history[event.study_key].append({"at": _moment(event.at), "event": event.text})
        summaries = select(results.c.study_key, results.c.summary).where(
            results.c.study_key.in_(keys)
        )
        newest = {
            row.study_key: row.summary
            for row in connection.execute(summaries.order_by(results.c.id))
        }
    return [
        {
            "study_uid": row.study_uid,
            "state": row.state,
            "reason": row.reason,
            "sender": row.sender,
            "updated_at": _moment(row.updated_at),
            "spool_folder": row.key if row.has_files else None,
            "tasks": newest.get(row.key, {}),
            "history": history[row.key],
        }
        for row in rows
    ]


def reported_findings(engine: Engine, study_uid: str) -> list[dict[str, Any]]:
    query = (
        select(results.c.summary)
        .join(studies)
        .where(studies.c.study_uid == study_uid)
        .order_by(results.c.id)
    )
    with reading(engine) as connection:
        return [
            finding
            for summary in connection.scalars(query)
            for task in summary.values()
            for finding in task["tracked"]
        ]


def backlog(engine: Engine) -> dict[State, tuple[int, float | None]]:
    """For each state but delivered: how many studies are in it, and when the oldest
    last changed.
    """
    counted: dict[State, tuple[int, float | None]] = {
        state: (0, None) for state in State if state is not State.DELIVERED
    }
    query = select(studies.c.state, func.count(), func.min(studies.c.updated_at)).where(
        studies.c.state.in_(counted)
    )
    with reading(engine) as connection:
        return counted | {
            State(state): (count, since)
            for state, count, since in connection.execute(query.group_by(studies.c.state))
        }


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
