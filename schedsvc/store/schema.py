"""Our tables. They live in the service's database, so none has a `deleted` column or a foreign key."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

metadata = sa.MetaData()

MYSQL: dict[str, Any] = {
    f"{dialect}_{option}": value
    for dialect in ("mysql", "mariadb")
    for option, value in {"engine": "InnoDB", "charset": "utf8mb4", "collate": "utf8mb4_bin"}.items()
}
Instant = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql", "mariadb")
Document = sa.Text().with_variant(mysql.LONGTEXT(), "mysql", "mariadb")
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

# One row. Each transaction on reports or claims first raises `version`, and stamps what it writes with it.
ledger = sa.Table(
    "schedsvc_ledger",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("version", sa.BigInteger, nullable=False),
    sa.Column("releases_pruned_to", sa.BigInteger, nullable=False),
    **MYSQL,
)

reports = sa.Table(
    "schedsvc_reports",
    metadata,
    sa.Column("service", sa.String(32), primary_key=True),
    sa.Column("backend", sa.String(255), primary_key=True),
    sa.Column("version", sa.BigInteger, nullable=False, index=True),
    sa.Column("stamp", Instant, nullable=False),
    sa.Column("received_at", Instant, nullable=False),
    sa.Column("capabilities", Document, nullable=False),
    sa.Column("history", Document, nullable=False),
    **MYSQL,
)

claims = sa.Table(
    "schedsvc_claims",
    metadata,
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
    **MYSQL,
)

# How other replicas learn of deleted claims without reading all the rest.
releases = sa.Table(
    "schedsvc_releases",
    metadata,
    sa.Column("version", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("claim_ids", Document, nullable=False),
    **MYSQL,
)

# What is known of a message, for when it is delivered again.
journal = sa.Table(
    "schedsvc_journal",
    metadata,
    sa.Column("message_id", sa.String(64), primary_key=True),
    sa.Column("event", sa.String(32), primary_key=True),
    sa.Column("created_at", Instant, nullable=False, index=True),
    sa.Column("detail", Document),
    **MYSQL,
)

decisions = sa.Table(
    "schedsvc_decisions",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("created_at", Instant, nullable=False, index=True),
    sa.Column("scheduler", sa.String(255), nullable=False),
    sa.Column("request_id", sa.String(64), index=True),
    sa.Column("resource_id", sa.String(64), index=True),
    sa.Column("operation", sa.String(64), nullable=False),
    sa.Column("chosen", sa.String(255)),
    sa.Column("record", Document, nullable=False),
    **MYSQL,
)

# The standalone service's requests: where each went, or why it went nowhere.
requests = sa.Table(
    "schedsvc_requests",
    metadata,
    sa.Column("id", sa.String(300), primary_key=True),
    sa.Column("state", sa.String(16), nullable=False),
    sa.Column("updated_at", Instant, nullable=False, index=True),
    sa.Column("detail", Document, nullable=False),
    **MYSQL,
)
