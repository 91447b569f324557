"""One row for each study UID; findings, parts and receipts in place of each result's summary.

Revision 0001 kept no record of what it had delivered, so that is read from the history's words.
The folder of a row that is merged away is taken up at the start, like any that SQL does not know.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Self

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Row = dict[str, Any]
MEASUREMENTS = (
    "score",
    "long_axis_mm",
    "short_axis_mm",
    "mean_diameter_mm",
    "volume_mm3",
    "mean_hu",
)


@dataclass
class Old:
    """A result of revision 0001, and what is worked out about it."""

    row: Row
    files: int = 0
    # By destination.
    fates: dict[str, str] = field(default_factory=dict)
    successor: Self | None = None
    corrected_to: Row | None = None
    receipts: dict[str, int] = field(default_factory=dict)

    @property
    def identity(self) -> Row:
        """The fingerprint was a hash of the images, or the reasons for none, with the identity."""
        if not self.row["fingerprint"]:
            return {}
        reasons = (task["reason"] or "" for task in self.row["summary"].values())
        salt = self.row["images_digest"] or _digest(reasons)
        return {"person": self.row["fingerprint"], "salt": salt}

    @property
    def attribution(self) -> Row:
        return {"identity": self.identity, "corrected_to": self.corrected_to}

    def parts(self) -> Iterator[tuple[str, str, bool, str]]:
        """Each one's task, region, wholeness and series."""
        for name, task in self.row["summary"].items():
            for region, seen in task.get("regions", {}).items():
                yield name, region, seen["whole"], seen["series_uid"]
            if task["model"] and not task.get("regions"):
                yield name, "", not task["reason"], task["series_uid"]


def upgrade() -> None:
    _create()
    connection, tables = op.get_bind(), sa.MetaData()
    tables.reflect(connection)
    _Conversion(connection, tables.tables).run()
    op.execute("UPDATE studies SET since = updated_at")
    op.drop_table("deliveries")
    op.drop_table("objects")
    op.drop_column("studies", "expired_at")
    for column in ("fingerprint", "images_digest", "summary", "reports"):
        op.drop_column("results", column)


class _Conversion:
    def __init__(self, connection: sa.Connection, tables: Any) -> None:
        self.connection, self.tables = connection, tables
        events = tables["events"]
        telling = sa.or_(*(events.c.text.startswith(word) for word in ("Deliv", "Settl", "Its f")))
        self.events = self._by("study_key", sa.select(events).where(telling).order_by(events.c.id))
        self.results = self._by("study_key", sa.select(tables["results"]))
        objects, deliveries = tables["objects"], tables["deliveries"]
        described = [column for column in objects.c if column.name not in ("id", "content")]
        self.unsent = self._by(
            "result_id", sa.select(deliveries, *described).join(objects).order_by(objects.c.id)
        )
        self.artefacts: dict[int, int] = {}

    def run(self) -> None:
        studies = self.tables["studies"]
        rows = self.connection.execute(sa.select(studies).order_by(studies.c.study_uid)).all()
        for _, same in groupby(rows, lambda row: row.study_uid):
            self._study(sorted(same, key=lambda row: (row.has_files, row.updated_at)))

    def _study(self, rows: Sequence[sa.Row[Any]]) -> None:
        key, senders = rows[-1].key, {row.key: row.sender for row in rows}
        made = sorted((old for row in rows for old in self._of(row.key)), key=lambda o: o.row["id"])
        _link(made)
        for old in made:
            self._result(key, old)
            for series_uid in {part[3] for part in old.parts()} or {""}:
                self._arrival(key, senders[old.row["study_key"]], series_uid, old.attribution)
        for old in made:
            for destination, receipt in old.receipts.items():
                if old.successor and (later := old.successor.receipts.get(destination)):
                    self._change("receipts", "id", receipt, replaced_by=later)
        for row in rows:
            if not self.results[row.key] or row.state in ("receiving", "waiting", "analysing"):
                self._arrival(key, row.sender, "", {"identity": {}})
        for row in rows[:-1]:
            self._change("events", "study_key", row.key, study_key=key)
            self._change("deliveries", "study_key", row.key, study_key=key)
            studies = self.tables["studies"]
            self.connection.execute(sa.delete(studies).where(studies.c.key == row.key))

    def _of(self, key: str) -> list[Old]:
        """The row's results, each with its number of files and its destinations."""
        made = [Old(row) for row in self.results[key]]
        files, awaited = 0, list[Old]()
        timeline: list[tuple[float, Old | str]] = [(e["at"], e["text"]) for e in self.events[key]]
        timeline += [(old.row["made_at"], old) for old in made]
        for _, step in sorted(timeline, key=lambda each: each[0]):
            if isinstance(step, Old):
                step.files = files
                awaited.append(step)
            elif settled := re.fullmatch(r"Settled with (\d+) files\.", step):
                files = int(settled[1])
            elif delivered := re.fullmatch(r"Delivered to (.+)\.", step, re.DOTALL):
                for old in awaited:
                    old.fates[delivered[1]] = "delivered"
            elif step == "Its files were deleted.":
                awaited = []
        for old in made:
            old.fates |= {row["destination"]: "sending" for row in self.unsent[old.row["id"]]}
        return made

    def _result(self, key: str, old: Old) -> None:
        result_id = old.row["id"]
        action = "revision" if old.row["revision"] else "new"
        self._change(
            "results", "id", result_id, study_key=key, action=action, attribution=old.attribution
        )
        part_of: dict[str, int] = {}
        for task, region, whole, series_uid in old.parts():
            source = {"series_uid": series_uid, "images": old.files}
            part = {"task": task, "region": region, "whole": whole, "source": source}
            part_of.setdefault(task, self._add("parts", result_id=result_id, **part))
        number = 0
        for name, task in old.row["summary"].items():
            columns = {"task": name, "outcome": task["outcome"], "model": task["model"]}
            details = {k: v for k, v in task.items() if k not in (*columns, "tracked")}
            self._add("outcomes", result_id=result_id, details=details, **columns)
            for found in task["tracked"]:
                self._add(
                    "findings",
                    part_id=part_of[name],
                    number=(number := number + 1),
                    tracking_uid=found["tracking_uid"],
                    details={"task": name},
                    **dict(zip(("x_mm", "y_mm", "z_mm"), found["centre_lps_mm"], strict=True)),
                )
        for destination, fate in old.fates.items():
            self._receipt(key, old, destination, fate)

    def _receipt(self, key: str, old: Old, destination: str, fate: str) -> None:
        unsent = [row for row in self.unsent[old.row["id"]] if row["destination"] == destination]
        waiting = {row["instance_uid"] for row in unsent}
        superseded = old.corrected_to or (old.successor and destination in old.successor.fates)
        receipt = old.receipts[destination] = self._add(
            "receipts",
            result_id=old.row["id"],
            destination=destination,
            fate="withdrawn" if unsent and superseded else fate,
            # Of what was sent, only the reports' UIDs were kept.
            offered=[
                {"kind": "sr", "file_name": "", "reference": reference}
                for reference in old.row["reports"]
                if reference["instance_uid"] not in waiting
            ],
            examined=[],
        )
        for row in () if superseded else unsent:
            kept = ("destination", "queued_at", "due_at", "failures", "error")
            self._add(
                "outbox",
                receipt_id=receipt,
                artefact_id=self._artefact(row),
                study_key=key,
                **{name: row[name] for name in kept},
            )

    def _artefact(self, row: Row) -> int:
        if (object_id := row["object_id"]) not in self.artefacts:
            objects = self.tables["objects"]
            reference = {name: row[name] for name in ("series_uid", "class_uid", "instance_uid")}
            self.artefacts[object_id] = self._add(
                "artefacts",
                result_id=row["result_id"],
                label={"kind": row["kind"], "file_name": row["file_name"], "reference": reference},
                media_type="application/dicom",
                content=self.connection.scalar(
                    sa.select(objects.c.content).where(objects.c.id == object_id)
                ),
            )
        return self.artefacts[object_id]

    def _arrival(self, key: str, sender: str, series_uid: str, attribution: Row) -> None:
        series = _digest([series_uid])
        self._add("arrivals", study_key=key, sender=sender, series=series, attribution=attribution)

    def _by(self, column: str, query: sa.Select[Any]) -> dict[Any, list[Row]]:
        grouped = defaultdict(list)
        for row in self.connection.execute(query).mappings():
            grouped[row[column]].append(dict(row))
        return grouped

    def _add(self, name: str, **row: Any) -> int:
        table = self.tables[name]
        return int(self.connection.execute(table.insert().returning(table.c.id), row).scalar_one())

    def _change(self, name: str, column: str, value: Any, **values: Any) -> None:
        table = self.tables[name]
        self.connection.execute(sa.update(table).where(table.c[column] == value).values(values))


def _link(made: list[Old]) -> None:
    """Finds each result's successor. One that showed less than it does not count as that."""
    for i, old in enumerate(made):
        for later in made[i + 1 :]:
            same_images = old.row["images_digest"] and (
                old.row["images_digest"] == later.row["images_digest"]
            )
            if not same_images and old.row["study_key"] != later.row["study_key"]:
                continue
            shown = {part[:2]: part[2] for part in later.parts()}
            if all(shown.get(part[:2], -1) >= part[2] for part in old.parts()):
                old.successor = old.successor or later
            if same_images and old.identity and later.identity:
                old.corrected_to = later.identity if later.identity != old.identity else None


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:32]


def _create() -> None:
    def of(parent: str, name: str) -> sa.Column[Any]:
        kind = sa.String(32) if parent == "studies.key" else sa.Integer
        return sa.Column(name, kind, sa.ForeignKey(parent), nullable=False, index=True)

    def table(name: str, *columns: Any, **options: Any) -> None:
        op.create_table(name, sa.Column("id", sa.Integer, primary_key=True), *columns, **options)

    def needed(name: str, kind: Any, **options: Any) -> sa.Column[Any]:
        return sa.Column(name, kind, nullable=False, **options)

    op.add_column("studies", needed("since", sa.Double, server_default="0"))
    op.add_column("studies", needed("on_hold", sa.Boolean, server_default=sa.false()))
    op.add_column("studies", sa.Column("files", sa.Integer))
    op.add_column("results", needed("action", sa.String(16), server_default="new"))
    op.add_column("results", needed("provisional", sa.Boolean, server_default=sa.false()))
    op.add_column("results", sa.Column("cause", sa.String(16)))
    op.add_column("results", needed("attribution", sa.JSON, server_default="{}"))
    table(
        "arrivals",
        of("studies.key", "study_key"),
        needed("sender", sa.String(16)),
        needed("series", sa.String(32)),
        needed("frame", sa.String(32), server_default=""),
        needed("attribution", sa.JSON),
    )
    table(
        "outcomes",
        of("results.id", "result_id"),
        needed("task", sa.Text),
        needed("outcome", sa.String(16)),
        sa.Column("model", sa.Text),
        needed("details", sa.JSON),
    )
    table(
        "parts",
        of("results.id", "result_id"),
        needed("task", sa.Text),
        needed("region", sa.Text),
        needed("whole", sa.Boolean),
        needed("source", sa.JSON),
    )
    table(
        "findings",
        of("parts.id", "part_id"),
        needed("number", sa.Integer),
        needed("tracking_uid", sa.String(64)),
        *(needed(name, sa.Double) for name in ("x_mm", "y_mm", "z_mm")),
        *(sa.Column(name, sa.Double) for name in MEASUREMENTS),
        sa.Column("side", sa.Text),
        sa.Column("change", sa.Text),
        needed("details", sa.JSON),
    )
    table(
        "comparisons",
        of("results.id", "result_id"),
        needed("prior_uid", sa.String(64), index=True),
        needed("attribution", sa.JSON),
    )
    table(
        "receipts",
        of("results.id", "result_id"),
        needed("destination", sa.String(64)),
        sa.Column("address", sa.String(32), index=True),
        needed("fate", sa.String(16)),
        needed("offered", sa.JSON),
        sa.Column("replaced_by", sa.Integer, sa.ForeignKey("receipts.id")),
        needed("examined", sa.JSON),
    )
    table(
        "artefacts",
        of("results.id", "result_id"),
        needed("label", sa.JSON),
        needed("media_type", sa.Text),
        needed("content", sa.LargeBinary),
    )
    table(
        "outbox",
        of("receipts.id", "receipt_id"),
        of("artefacts.id", "artefact_id"),
        of("studies.key", "study_key"),
        needed("destination", sa.String(64)),
        needed("queued_at", sa.Double),
        sa.Column("due_at", sa.Double),
        needed("failures", sa.Integer),
        sa.Column("error", sa.Text),
        sa.Index("ix_outbox_queue", "destination", "due_at"),
        sqlite_autoincrement=True,
    )
    table("heartbeat", needed("at", sa.Double), needed("troubles", sa.JSON))
