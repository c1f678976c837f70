"""The columns of Cinder's tables that the scheduler uses. Cinder soft-deletes its rows."""

from collections.abc import Mapping
from datetime import datetime

import sqlalchemy as sa

REPLICATION_LAG_SECONDS = 30
"""How long to wait for a row that Cinder wrote on another database node to replicate to ours."""

_ColumnType = type[sa.Integer | sa.Boolean | sa.DateTime]

metadata = sa.MetaData()


def _table(name: str, key: type[sa.String | sa.Integer], texts: str = "", **others: _ColumnType) -> sa.Table:
    """Define a table with Cinder's common columns. `texts` names its string columns, separated by spaces."""
    return sa.Table(
        name,
        metadata,
        sa.Column("id", sa.String(36) if key is sa.String else key, primary_key=True),
        *(sa.Column(column, sa.DateTime) for column in ("created_at", "updated_at", "deleted_at")),
        sa.Column("deleted", sa.Boolean),
        *(sa.Column(column, sa.String(255)) for column in texts.split()),
        *(sa.Column(column, kind) for column, kind in others.items()),
    )


services = _table(
    "services",
    sa.Integer,
    "host binary topic cluster_name availability_zone uuid disabled_reason "
    "rpc_current_version object_current_version replication_status active_backend_id",
    report_count=sa.Integer,
    disabled=sa.Boolean,
    frozen=sa.Boolean,
    modified_at=sa.DateTime,
)
clusters = _table("clusters", sa.Integer, "name binary", disabled=sa.Boolean, frozen=sa.Boolean)
volumes = _table(
    "volumes",
    sa.String,
    "project_id host cluster_name availability_zone status previous_status migration_status "
    "volume_type_id replication_status group_id consistencygroup_id",
    size=sa.Integer,
    scheduled_at=sa.DateTime,
)
snapshots = _table("snapshots", sa.String, "status volume_id")
volume_attachment = _table("volume_attachment", sa.String, "volume_id")
groups = _table("groups", sa.String, "status host cluster_name")
backups = _table("backups", sa.String, "status host fail_reason restore_volume_id")
workers = _table(
    "workers",
    sa.Integer,
    "resource_type resource_id status",
    service_id=sa.Integer,
    race_preventer=sa.Integer,
)
messages = _table(
    "messages",
    sa.String,
    "project_id request_id resource_type resource_uuid event_id action_id detail_id message_level",
    expires_at=sa.DateTime,
)
reservations = _table(
    "reservations", sa.Integer, "uuid", usage_id=sa.Integer, delta=sa.Integer, expire=sa.DateTime
)
quota_usages = _table("quota_usages", sa.Integer, reserved=sa.Integer)
volume_types = _table("volume_types", sa.String, "name qos_specs_id", is_public=sa.Boolean)
volume_type_extra_specs = _table("volume_type_extra_specs", sa.Integer, "volume_type_id key value")


def live(table: sa.FromClause) -> sa.ColumnElement[bool]:
    return table.c.deleted == sa.false()


def find(db: sa.Connection, table: sa.Table, row_id: str) -> sa.RowMapping | None:
    row = find_even_deleted(db, table, row_id)
    return None if row is None or row["deleted"] else row


def find_even_deleted(db: sa.Connection, table: sa.Table, row_id: str) -> sa.RowMapping | None:
    return db.execute(sa.select(table).where(table.c.id == row_id)).mappings().first()


def update(
    db: sa.Connection,
    table: sa.Table,
    row_id: str,
    now: datetime,
    values: Mapping[str, object],
    **expected: object,
) -> bool:
    """Update one row. Return False if it is deleted, or does not have the `expected` values."""
    conditions = [table.c[column] == value for column, value in expected.items()]
    statement = table.update().where(table.c.id == row_id, live(table), *conditions)
    return bool(db.execute(statement.values(updated_at=now, **values)).rowcount)
