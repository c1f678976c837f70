"""Keep statements and transactions small."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa

T = TypeVar("T")

_MOST_PER_STATEMENT = 900


def chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[i : i + _MOST_PER_STATEMENT] for i in range(0, len(items), _MOST_PER_STATEMENT))


def delete_in_steps(engine: sa.Engine, table: sa.TableClause, key: sa.ColumnElement[Any], where: Any) -> int:
    """Delete any number of rows without a long lock or a write set too large for Galera."""
    total = 0
    while True:
        with engine.begin() as db:
            keys = db.scalars(sa.select(key).where(where).limit(_MOST_PER_STATEMENT)).all()
            deleted = db.execute(table.delete().where(key.in_(keys), where)).rowcount if keys else 0
        if not deleted:
            return total
        total += deleted
