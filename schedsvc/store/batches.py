"""Split large statements and deletions into batches."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import sqlalchemy as sa

T = TypeVar("T")

_BATCH_SIZE = 900


def chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[i : i + _BATCH_SIZE] for i in range(0, len(items), _BATCH_SIZE))


def delete_in_steps(
    engine: sa.Engine, table: sa.TableClause, key: sa.ColumnElement[T], where: sa.ColumnElement[bool]
) -> int:
    """Delete any number of rows without a long lock or a write set too large for Galera."""
    total = 0
    while True:
        with engine.begin() as db:
            keys = db.scalars(sa.select(key).where(where).limit(_BATCH_SIZE)).all()
            deleted = db.execute(table.delete().where(key.in_(keys), where)).rowcount if keys else 0
        if not deleted:
            return total
        total += deleted
