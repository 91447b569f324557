"""The schema. Times are seconds since 1970. No column holds a name, patient ID or accession number,
except within the files that wait in `artefacts`."""

from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
)

from cadnode.domain.artefacts import Label
from cadnode.domain.history import Source
from cadnode.domain.identity import Attribution

# The newest migration.
REVISION = "0002"
metadata = MetaData()


class Typed(TypeDecorator[Any]):
    """Frozen data, stored as JSON."""

    impl = JSON
    cache_ok = True

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind, self._adapter = kind, TypeAdapter(kind)

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return self._adapter.dump_python(value, mode="json")

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return self._adapter.validate_python(value)


def _of(parent: str, name: str) -> tuple[Column[int], Column[Any]]:
    return (
        Column("id", Integer, primary_key=True),
        Column(name, ForeignKey(parent), nullable=False, index=True),
    )


# One row for each Study Instance UID. The key also names its spool folder.
studies = Table(
    "studies",
    metadata,
    Column("key", String(32), primary_key=True),
    Column("study_uid", String(64), nullable=False, index=True),
    # The latest.
    Column("sender", String(16), nullable=False),
    Column("priority", Integer, nullable=False),
    Column("state", String(16), nullable=False),
    Column("reason", Text),
    Column("settled_at", Double, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False, index=True),
    # When it last got further. Trying again is not that.
    Column("since", Double, nullable=False),
    Column("failures", Integer, nullable=False),
    # An administrator asked for a new result even if the input is the same.
    Column("forced", Boolean, nullable=False),
    # Another identity has come, so nothing leaves until that has been looked into.
    Column("on_hold", Boolean, nullable=False),
    Column("has_files", Boolean, nullable=False),
    # How many it had when it settled.
    Column("files", Integer),
    Index("ix_studies_queue", "state", "priority", "due_at"),
    Index("ix_studies_expiry", "has_files", "updated_at"),
)

events = Table(
    "events",
    metadata,
    *_of("studies.key", "study_key"),
    Column("at", Double, nullable=False),
    Column("text", Text, nullable=False),
)

arrivals = Table(
    "arrivals",
    metadata,
    *_of("studies.key", "study_key"),
    Column("sender", String(16), nullable=False),
    Column("series", String(32), nullable=False),
    Column("frame", String(32), nullable=False),
    Column("attribution", Typed(Attribution), nullable=False),
)

results = Table(
    "results",
    metadata,
    *_of("studies.key", "study_key"),
    Column("made_at", Double, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("action", String(16), nullable=False),
    # The name of a `Cause`.
    Column("cause", String(16)),
    Column("provisional", Boolean, nullable=False),
    Column("attribution", Typed(Attribution), nullable=False),
)

outcomes = Table(
    "outcomes",
    metadata,
    *_of("results.id", "result_id"),
    Column("task", Text, nullable=False),
    Column("outcome", String(16), nullable=False),
    Column("model", Text),
    # The rest of the task's entry in findings.json: its words, and the series passed over.
    Column("details", JSON, nullable=False),
)

parts = Table(
    "parts",
    metadata,
    *_of("results.id", "result_id"),
    Column("task", Text, nullable=False),
    Column("region", Text, nullable=False),
    Column("whole", Boolean, nullable=False),
    Column("source", Typed(Source), nullable=False),
)

CENTRE = ("x_mm", "y_mm", "z_mm")
# Null in the findings of database revision 0001, which kept only their places.
MEASUREMENTS = (
    "score",
    "long_axis_mm",
    "short_axis_mm",
    "mean_diameter_mm",
    "volume_mm3",
    "mean_hu",
)
findings = Table(
    "findings",
    metadata,
    *_of("parts.id", "part_id"),
    Column("number", Integer, nullable=False),
    Column("tracking_uid", String(64), nullable=False),
    *(Column(name, Double, nullable=False) for name in CENTRE),
    *(Column(name, Double) for name in MEASUREMENTS),
    Column("side", Text),
    Column("change", Text),
    # The rest of its entry in findings.json: its type, its image and its earlier self.
    Column("details", JSON, nullable=False),
)

# The earlier studies that a result rests on.
comparisons = Table(
    "comparisons",
    metadata,
    *_of("results.id", "result_id"),
    Column("prior_uid", String(64), nullable=False, index=True),
    # Of `Identity.without_labels`.
    Column("attribution", Typed(Attribution), nullable=False),
)

receipts = Table(
    "receipts",
    metadata,
    *_of("results.id", "result_id"),
    Column("destination", String(64), nullable=False),
    Column("address", String(32), index=True),
    Column("fate", String(16), nullable=False),
    Column("offered", Typed(tuple[Label, ...]), nullable=False),
    Column("replaced_by", ForeignKey("receipts.id")),
    Column("examined", Typed(frozenset[str]), nullable=False),
)

artefacts = Table(
    "artefacts",
    metadata,
    *_of("results.id", "result_id"),
    Column("label", Typed(Label), nullable=False),
    Column("media_type", Text, nullable=False),
    # Compressed with zlib.
    Column("content", LargeBinary, nullable=False),
)

# What is still to be sent: a row goes once its destination has taken the artefact.
outbox = Table(
    "outbox",
    metadata,
    *_of("receipts.id", "receipt_id"),
    Column("artefact_id", ForeignKey("artefacts.id"), nullable=False, index=True),
    Column("study_key", ForeignKey("studies.key"), nullable=False, index=True),
    Column("destination", String(64), nullable=False),
    Column("queued_at", Double, nullable=False),
    # Null once it has been given up.
    Column("due_at", Double),
    Column("failures", Integer, nullable=False),
    Column("error", Text),
    Index("ix_outbox_queue", "destination", "due_at"),
    # A row may be withdrawn while it is being sent, so its id must never mean another.
    sqlite_autoincrement=True,
)

# One row: the running node's last sign of life.
heartbeat = Table(
    "heartbeat",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", Double, nullable=False),
    Column("troubles", JSON, nullable=False),
)
