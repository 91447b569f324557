"""Studies, their history and results, and the outbox."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "studies",
        sa.Column("key", sa.String(32), primary_key=True),
        sa.Column("study_uid", sa.String(64), nullable=False, index=True),
        sa.Column("sender", sa.String(16), nullable=False),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("settled_at", sa.Double, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False, index=True),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("forced", sa.Boolean, nullable=False),
        sa.Column("has_files", sa.Boolean, nullable=False),
        sa.Column("expired_at", sa.Double),
        sa.Index("ix_studies_queue", "state", "priority", "due_at"),
        sa.Index("ix_studies_expiry", "has_files", "updated_at"),
    )
    op.create_table(
        "events",
        *_of_a_study(),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_table(
        "results",
        *_of_a_study(),
        sa.Column("made_at", sa.Double, nullable=False),
        sa.Column("fingerprint", sa.String(32), nullable=False),
        sa.Column("images_digest", sa.String(32)),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("summary", sa.JSON, nullable=False),
        sa.Column("reports", sa.JSON, nullable=False),
    )
    op.create_table(
        "objects",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("result_id", sa.Integer, sa.ForeignKey("results.id"), nullable=False, index=True),
        sa.Column("kind", sa.String(16), nullable=False),
        *(
            sa.Column(name, sa.String(64), nullable=False)
            for name in ("file_name", "series_uid", "class_uid", "instance_uid")
        ),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "deliveries",
        *_of_a_study(),
        sa.Column("object_id", sa.Integer, sa.ForeignKey("objects.id"), nullable=False, index=True),
        sa.Column("destination", sa.String(64), nullable=False),
        sa.Column("queued_at", sa.Double, nullable=False),
        sa.Column("due_at", sa.Double),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("error", sa.Text),
        sa.Index("ix_deliveries_queue", "destination", "due_at"),
    )


def _of_a_study() -> tuple[sa.Column[int], sa.Column[str]]:
    return (
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column(
            "study_key", sa.String(32), sa.ForeignKey("studies.key"), nullable=False, index=True
        ),
    )
