"""Find volumes, snapshots and servers by the names that their owners gave them."""

import logging
from collections.abc import Callable, Iterator
from functools import partial

import sqlalchemy as sa

from schedsvc.config.loading import ConfigError
from schedsvc.insight.inspector import Inspector, within
from schedsvc.nova.db import cell_urls, tables
from schedsvc.store import database

LOG = logging.getLogger(__name__)

_MOST_OF_ONE_NAME = 50
_PATIENCE = 15


def _ids(db: sa.Connection, table: str, key: str, name: str) -> list[str]:
    """Deleted ones too, because the owner of a failed one soon deletes it."""
    rows = sa.table(table, *map(sa.column, (key, "display_name", "created_at")))
    query = sa.select(rows.c[key]).where(rows.c.display_name == name).order_by(rows.c.created_at.desc())
    return list(db.scalars(query.limit(_MOST_OF_ONE_NAME)))


def _in_cinder(cloud: Inspector, table: str, name: str) -> list[str]:
    with cloud.connection() as db:
        return _ids(db, table, "id", name)


def _in_cell(cloud: Inspector, address: str, name: str) -> list[str]:
    engine = database.connect(cloud.conf, url=cell_urls.expand(address, cloud.conf.database.connection))
    try:
        with engine.connect() as db:
            return _ids(db, tables.instances.name, "uuid", name)
    finally:
        engine.dispose()


def _searches(cloud: Inspector, name: str) -> Iterator[tuple[str, Callable[[], list[str]]]]:
    if cloud.name == "cinder":
        for table in ("volumes", "snapshots"):
            yield table, partial(_in_cinder, cloud, table, name)
    elif cloud.name == "nova":
        # With cell0, where a refused server's row goes.
        mapping = tables.cell_mappings.c
        with cloud.connection() as db:
            cloud.require_own_table(db)
            rows = db.execute(sa.select(mapping.name, mapping.database_connection)).all()
        for cell, address in rows:
            yield f"cell {cell}", partial(_in_cell, cloud, address or "?", name)


def ids_named(cloud: Inspector, name: str) -> list[str]:
    """A standalone service has only ids."""
    found = []
    for where, search in _searches(cloud, name):
        try:
            found += within(_PATIENCE, search)
        except (sa.exc.SQLAlchemyError, TimeoutError, ConfigError, LookupError, ValueError) as error:
            LOG.warning("cannot search %s by name: %s", where, database.brief(error))
    return list(dict.fromkeys(found))
