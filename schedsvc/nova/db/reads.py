"""Read from Nova's databases, on pooled connections that may have gone stale."""

from collections.abc import Callable
from typing import TypeVar

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.store import database

T = TypeVar("T")

POOL_OPTIONS: list[cfg.Opt] = [
    cfg.IntOpt("max_pool_size", default=5, help="Connections to keep open to each database; 0 for no limit."),
    cfg.IntOpt("max_overflow", default=50, help="Further connections to open under load; -1 for no limit."),
    cfg.IntOpt("pool_timeout", default=30, help="Seconds to wait for a free connection before asking again."),
]


def pooled_engine(conf: cfg.ConfigOpts, group: str, url: str | None = None) -> sa.Engine:
    section = conf[group]
    given = {
        "pool_size": section.max_pool_size,
        "max_overflow": section.max_overflow,
        "pool_timeout": section.pool_timeout,
    }
    return database.connect(conf, group, url, {name: n for name, n in given.items() if n is not None})


def read(engine: sa.Engine, work: Callable[[sa.Connection], T]) -> T:
    try:
        with engine.connect() as db:
            return work(db)
    except sa.exc.DBAPIError as error:
        if not error.connection_invalidated:
            raise
    with engine.connect() as db:
        return work(db)
