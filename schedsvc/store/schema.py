"""The scheduler's tables. They share the service's database, so none has `deleted` or a foreign key."""

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

metadata = sa.MetaData()

Instant = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql", "mariadb")
Document = sa.Text().with_variant(mysql.LONGTEXT(), "mysql", "mariadb")
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def table(name: str, *columns: sa.schema.SchemaItem, metadata: sa.MetaData = metadata) -> sa.Table:
    """Define a table that on MySQL and MariaDB is transactional and compares text exactly."""
    defined = sa.Table(name, metadata, *columns)
    for option, value in {"engine": "InnoDB", "charset": "utf8mb4", "collate": "utf8mb4_bin"}.items():
        defined.dialect_kwargs[f"mysql_{option}"] = defined.dialect_kwargs[f"mariadb_{option}"] = value
    return defined


# This has one row. A transaction on reports or claims first increments `version`, and tags its rows with it.
ledger = table(
    "schedsvc_ledger",
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("version", sa.BigInteger, nullable=False),
    sa.Column("releases_pruned_to", sa.BigInteger, nullable=False),
)

reports = table(
    "schedsvc_reports",
    sa.Column("service", sa.String(32), primary_key=True),
    sa.Column("backend", sa.String(255), primary_key=True),
    sa.Column("version", sa.BigInteger, nullable=False, index=True),
    sa.Column("stamp", Instant, nullable=False),
    sa.Column("received_at", Instant, nullable=False),
    sa.Column("capabilities", Document, nullable=False),
    sa.Column("history", Document, nullable=False),
)

claims = table(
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

# The ids of deleted claims, so that other replicas can drop them without reading every claim again.
releases = table(
    "schedsvc_releases",
    sa.Column("version", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("claim_ids", Document, nullable=False),
)

# What happened to each message, for use if the broker redelivers it.
journal = table(
    "schedsvc_journal",
    sa.Column("message_id", sa.String(64), primary_key=True),
    sa.Column("event", sa.String(32), primary_key=True),
    sa.Column("created_at", Instant, nullable=False, index=True),
    sa.Column("detail", Document),
)

decisions = table(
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

# The standalone service's requests, each with its placement or the reason for its refusal.
requests = table(
    "schedsvc_requests",
    sa.Column("id", sa.String(300), primary_key=True),
    sa.Column("state", sa.String(16), nullable=False),
    sa.Column("updated_at", Instant, nullable=False, index=True),
    sa.Column("detail", Document, nullable=False),
)
