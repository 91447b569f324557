"""The administrator's commands."""

from __future__ import annotations

import json
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cadnode.cli.options import ConfigFile
from cadnode.cli.status_text import node_lines, story, table
from cadnode.domain.jobs import State
from cadnode.errors import CadnodeError

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from cadnode.config import Config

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
    from cadnode.state.spool import Spool
    from cadnode.state.status import NEVER_RAN, list_studies, node_status

    limit = limit or (JSON_ROWS if as_json else TABLE_ROWS)
    with _database(config) as (settings, engine):
        studies, node = [], NEVER_RAN
        if is_set_up(engine):
            studies = list_studies(engine, limit + 1, study_uid, state)
            node = node_status(engine, Spool(settings.data_dir))
    if as_json:
        listed = {"node": node, "studies": studies[:limit], "more": len(studies) > limit}
        print(json.dumps(listed, indent=2))
        return
    if study_uid and not studies:
        raise CadnodeError(f"There is no study {study_uid}; `cadnode status` lists them.")
    for line in (*(story(studies[0]) if study_uid else table(studies[:limit])), *node_lines(node)):
        print(line)
    if not studies or len(studies) > limit:
        print("There are more; raise --limit." if studies else "No studies.", file=sys.stderr)


def retry(study_uid: StudyUid = None, config: ConfigFile = None) -> None:
    """Send undelivered results again now: one study's, or every study's."""
    from cadnode.state import outbox

    with _database(config, used=True) as (_, engine):
        count = outbox.retry(engine, study_uid)
    print(
        f"Queued the results of {count} {'study' if count == 1 else 'studies'}."
        if count
        else "Nothing is undelivered."
    )


def reprocess(study_uid: Annotated[str, typer.Argument()], config: ConfigFile = None) -> None:
    """Analyse a study again, say with a new model, and send a revised result."""
    from cadnode.state import studies

    with _database(config, used=True) as (_, engine):
        studies.reprocess(engine, study_uid)
    print("Queued; the running node takes it up.")


@contextmanager
def _database(config: Path | None, *, used: bool = False) -> Iterator[tuple[Config, Engine]]:
    from cadnode.config import load_config
    from cadnode.state.database import failures_explained, is_set_up, open_database

    settings = load_config(config)
    with failures_explained():
        engine = open_database(*settings.database)
        if used and not is_set_up(engine):
            raise CadnodeError(f"No node has run in {settings.data_dir}; give the node's --config.")
        yield settings, engine
