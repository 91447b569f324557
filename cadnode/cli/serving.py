"""The administrator's commands."""

from __future__ import annotations

import json
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cadnode.cli.options import ConfigFile
from cadnode.domain.jobs import State
from cadnode.errors import CadnodeError

if TYPE_CHECKING:
    from sqlalchemy import Engine

TABLE_ROWS, JSON_ROWS = 40, 1000
StudyUid = Annotated[str | None, typer.Argument(help="A Study Instance UID, as `status` lists it.")]


def serve(config: ConfigFile = None) -> None:
    """Receive CT studies, analyse them and send the results, until stopped."""
    from cadnode.config import load_config
    from cadnode.logs import set_up_logging

    settings, stop = load_config(config), threading.Event()
    set_up_logging(settings.log.format)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    from cadnode.node.service import running
    from cadnode.state.database import failures_explained

    with failures_explained(), running(settings):
        stop.wait()


def check(config: ConfigFile = None) -> None:
    """Test the config, disk, database, models, device and every destination."""
    from cadnode.config import load_config
    from cadnode.logs import set_up_logging
    from cadnode.node.checks import run_checks

    set_up_logging()
    failed = False
    for name, passed, words in run_checks(load_config(config)):
        print(f"{'ok' if passed else 'FAILED':<7}{name}: {words}", flush=True)
        failed |= not passed
    raise typer.Exit(failed)


def status(
    study_uid: StudyUid = None,
    config: ConfigFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Everything, for programs.")] = False,
    state: Annotated[State | None, typer.Option(help="Only the studies in this state.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, help=f"At most so many: {TABLE_ROWS}, or {JSON_ROWS} as JSON."),
    ] = None,
) -> None:
    """List the newest studies, or show one study's history and reasons."""
    from cadnode.state.database import is_set_up
    from cadnode.state.status import list_studies

    limit = limit or (JSON_ROWS if as_json else TABLE_ROWS)
    with _database(config) as engine:
        studies = list_studies(engine, limit + 1, study_uid, state) if is_set_up(engine) else []
    if as_json:
        print(json.dumps({"studies": studies[:limit], "more": len(studies) > limit}, indent=2))
    elif study_uid and not studies:
        raise CadnodeError(f"There is no study {study_uid}; `cadnode status` lists them.")
    elif study_uid:
        print("\n\n".join("\n".join(story(study)) for study in studies))
    else:
        width = max((len(study["study_uid"]) for study in studies), default=0)
        for study in studies[:limit]:
            print(
                f"{_local(study['updated_at'])}  {study['study_uid']:<{width}}  "
                f"{study['state']:<10}  {_outcome(study)}"
            )
        if not studies or len(studies) > limit:
            print("There are more; raise --limit." if studies else "No studies.", file=sys.stderr)


def retry(study_uid: StudyUid = None, config: ConfigFile = None) -> None:
    """Send undelivered results again now: one study's, or every study's."""
    from cadnode.state import outbox

    with _database(config, used=True) as engine:
        count = outbox.retry(engine, study_uid)
    print(
        f"Queued the results of {count} {'study' if count == 1 else 'studies'}."
        if count
        else "Nothing is undelivered."
    )


def reprocess(study_uid: Annotated[str, typer.Argument()], config: ConfigFile = None) -> None:
    """Analyse a study again, say with a new model, and send a revised result."""
    from cadnode.state import studies

    with _database(config, used=True) as engine:
        studies.reprocess(engine, study_uid)
    print("Queued; the running node takes it up.")


def story(study: dict[str, Any]) -> Iterator[str]:
    yield (
        f"{study['study_uid']} from {study['sender']}: {study['state']}. {study['reason'] or ''}"
    ).rstrip()
    for name, task in study["tasks"].items():
        yield f"  {name}: {task['headline']}" + (
            f" (model {task['model']})" if task["model"] else ""
        )
        yield from (f"    {line}" for line in task["limitations"])
        if reason := (task["comparison"] or {}).get("reason"):
            yield f"    No comparison: {reason}"
        yield from (f"    Passed over: {each['reason']}" for each in task["passed_over"])
    yield from (f"  {_local(each['at'])}  {each['event']}" for each in study["history"])
    if study["spool_folder"]:
        yield f"  Its images are in spool/{study['spool_folder']}."


def _outcome(study: dict[str, Any]) -> str:
    tasks = (
        task["headline"] + (f": {task['reason']}" if not task["model"] else "")
        for task in study["tasks"].values()
    )
    return " ".join(filter(None, ("; ".join(tasks), study["reason"] and f"[{study['reason']}]")))


def _local(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S}"


@contextmanager
def _database(config: Path | None, *, used: bool = False) -> Iterator[Engine]:
    from cadnode.config import load_config
    from cadnode.state.database import failures_explained, is_set_up, open_database

    settings = load_config(config)
    with failures_explained():
        engine = open_database(*settings.database)
        if used and not is_set_up(engine):
            raise CadnodeError(f"No node has run in {settings.data_dir}; give the node's --config.")
        yield engine
