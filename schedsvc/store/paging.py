"""Read a large table of a running service without holding a long transaction."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

_PAGE_SIZE = 2000


def rows(engine: sa.Engine, query: sa.Select[Any]) -> Iterator[sa.RowMapping]:
    """Yield the query's rows in order of the column `id`, which it must select."""
    key = query.selected_columns.id
    page_query = query = query.order_by(key).limit(_PAGE_SIZE)
    while True:
        with engine.connect() as db:
            page = db.execute(page_query).mappings().all()
        yield from page
        if len(page) < _PAGE_SIZE:
            return
        page_query = query.where(key > page[-1]["id"])
