"""Find volumes, snapshots and servers by their display names."""

import logging

import sqlalchemy as sa

from schedsvc.config.loading import ConfigError
from schedsvc.insight.inspector import Inspector, with_timeout
from schedsvc.store import database

LOG = logging.getLogger(__name__)

_MAX_MATCHES = 50
_TIMEOUT = 15


def ids_in_table(db: sa.Connection, table: str, key: str, name: str) -> list[str]:
    """Return the newest matching ids. Deleted rows count, because users soon delete a failed resource."""
    rows = sa.table(table, sa.column(key), sa.column("display_name"), sa.column("created_at"))
    query = sa.select(rows.c[key]).where(rows.c.display_name == name).order_by(rows.c.created_at.desc())
    return list(db.scalars(query.limit(_MAX_MATCHES)))


def ids_named(inspector: Inspector, name: str) -> list[str]:
    """Return the ids of the resources with this name. A table or cell that cannot be read is skipped."""
    ids = []
    for place, search in inspector.name_searches(name):
        try:
            ids += with_timeout(_TIMEOUT, search)
        except (sa.exc.SQLAlchemyError, TimeoutError, ConfigError, LookupError, ValueError) as error:
            LOG.warning("cannot search %s by name: %s", place, database.brief(error))
    return list(dict.fromkeys(ids))
