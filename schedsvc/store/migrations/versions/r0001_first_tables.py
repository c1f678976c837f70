"""Create the tables for the ledger, reports, claims, the journal, decisions and standalone requests."""

import sqlalchemy as sa
from alembic import op

from schedsvc.store.migrations.steps import create_table
from schedsvc.store.schema import Document, Instant, Serial

revision = "0001"
down_revision = None


def upgrade() -> None:
    ledger = create_table(
        "schedsvc_ledger",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("releases_pruned_to", sa.BigInteger, nullable=False),
    )
    create_table(
        "schedsvc_reports",
        sa.Column("service", sa.String(32), primary_key=True),
        sa.Column("backend", sa.String(255), primary_key=True),
        sa.Column("version", sa.BigInteger, nullable=False, index=True),
        sa.Column("stamp", Instant, nullable=False),
        sa.Column("received_at", Instant, nullable=False),
        sa.Column("capabilities", Document, nullable=False),
        sa.Column("history", Document, nullable=False),
    )
    create_table(
        "schedsvc_claims",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("version", sa.BigInteger, nullable=False, index=True),
        sa.Column("service", sa.String(32), nullable=False),
        sa.Column("backend", sa.String(255), nullable=False),
        sa.Column("target", sa.String(255), nullable=False),
        sa.Column("amounts", sa.String(1024), nullable=False),
        sa.Column("work", sa.String(32), nullable=False),
        sa.Column("resource_id", sa.String(64), nullable=False),
        sa.Column("message_id", sa.String(64), nullable=False),
        sa.Column("goal", sa.BigInteger),
        sa.Column("created_at", Instant, nullable=False),
        sa.Column("finished_at", Instant),
        sa.Column("detail", Document),
    )
    create_table(
        "schedsvc_releases",
        sa.Column("version", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("claim_ids", Document, nullable=False),
    )
    create_table(
        "schedsvc_journal",
        sa.Column("message_id", sa.String(64), primary_key=True),
        sa.Column("event", sa.String(32), primary_key=True),
        sa.Column("created_at", Instant, nullable=False, index=True),
        sa.Column("detail", Document),
    )
    create_table(
        "schedsvc_decisions",
        sa.Column("id", Serial, primary_key=True),
        sa.Column("created_at", Instant, nullable=False, index=True),
        sa.Column("scheduler", sa.String(255), nullable=False),
        sa.Column("request_id", sa.String(64), index=True),
        sa.Column("resource_id", sa.String(64), index=True),
        sa.Column("operation", sa.String(64), nullable=False),
        sa.Column("chosen", sa.String(255)),
        sa.Column("record", Document, nullable=False),
    )
    create_table(
        "schedsvc_requests",
        sa.Column("id", sa.String(300), primary_key=True),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("updated_at", Instant, nullable=False, index=True),
        sa.Column("detail", Document, nullable=False),
    )
    if op.get_bind().scalar(sa.select(ledger.c.id)) is None:
        op.execute(ledger.insert().values(id=1, version=0, releases_pruned_to=0))
