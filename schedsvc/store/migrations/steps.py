"""Idempotent migration steps, needed because MySQL cannot roll back DDL and replicas may start together."""

import sqlalchemy as sa
from alembic import op

from schedsvc.store import schema


def create_table(name: str, *columns: sa.schema.SchemaItem) -> sa.Table:
    table = schema.table(name, *columns, metadata=sa.MetaData())
    table.create(op.get_bind(), checkfirst=True)
    for index in table.indexes:
        index.create(op.get_bind(), checkfirst=True)
    return table
