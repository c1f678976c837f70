"""Migration steps that can be repeated: MySQL cannot roll DDL back, and replicas start together."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from schedsvc.store.schema import MYSQL


def create_table(name: str, *columns: sa.Column[Any]) -> sa.Table:
    table = sa.Table(name, sa.MetaData(), *columns, **MYSQL)
    table.create(op.get_bind(), checkfirst=True)
    for index in table.indexes:
        index.create(op.get_bind(), checkfirst=True)
    return table
