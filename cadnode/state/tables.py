"""The schema. Times are seconds since 1970. No column holds a name, patient ID or accession number,
except within the result files that wait in `objects`."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
)

# The newest migration.
REVISION = "0001"
metadata = MetaData()


# One row for each patient's part of a study. The key also names its spool folder.
studies = Table(
    "studies",
    metadata,
    Column("key", String(32), primary_key=True),
    Column("study_uid", String(64), nullable=False, index=True),
    Column("sender", String(16), nullable=False),
    Column("priority", Integer, nullable=False),
    Column("state", String(16), nullable=False),
    Column("reason", Text),
    Column("settled_at", Double, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False, index=True),
    Column("failures", Integer, nullable=False),
    # An administrator asked for a new result even if the input is the same.
    Column("forced", Boolean, nullable=False),
    Column("has_files", Boolean, nullable=False),
    # Results from before this time rest on images that are no longer in the spool.
    Column("expired_at", Double),
    Index("ix_studies_queue", "state", "priority", "due_at"),
    Index("ix_studies_expiry", "has_files", "updated_at"),
)

events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("study_key", ForeignKey("studies.key"), nullable=False, index=True),
    Column("at", Double, nullable=False),
    Column("text", Text, nullable=False),
)

results = Table(
    "results",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("study_key", ForeignKey("studies.key"), nullable=False, index=True),
    Column("made_at", Double, nullable=False),
    Column("fingerprint", String(32), nullable=False),
    Column("images_digest", String(32)),
    Column("revision", Integer, nullable=False),
    Column("summary", JSON, nullable=False),
    Column("reports", JSON, nullable=False),
)

objects = Table(
    "objects",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("result_id", ForeignKey("results.id"), nullable=False, index=True),
    Column("kind", String(16), nullable=False),
    Column("file_name", String(64), nullable=False),
    Column("series_uid", String(64), nullable=False),
    Column("class_uid", String(64), nullable=False),
    Column("instance_uid", String(64), nullable=False),
    # A DICOM file, compressed with zlib.
    Column("content", LargeBinary, nullable=False),
)

# What is still to be sent: a row goes once its destination has taken the object.
deliveries = Table(
    "deliveries",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("study_key", ForeignKey("studies.key"), nullable=False, index=True),
    Column("object_id", ForeignKey("objects.id"), nullable=False, index=True),
    Column("destination", String(64), nullable=False),
    Column("queued_at", Double, nullable=False),
    # Null once it has been given up.
    Column("due_at", Double),
    Column("failures", Integer, nullable=False),
    Column("error", Text),
    Index("ix_deliveries_queue", "destination", "due_at"),
)
