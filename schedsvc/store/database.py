"""Connect to the service's database, and tell its passing troubles from real faults."""

from contextlib import closing
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg
from sqlalchemy import exc

from schedsvc.config.loading import ConfigError, is_shadow, option_label
from schedsvc.engine.text import describe

# A replica that freezes inside a transaction would otherwise hold its locks against the others.
_IDLE_TRANSACTION_SECONDS = 20
_CONNECT_SECONDS = 10
_STATEMENT_SECONDS = 120

_MYSQL_CONFLICTS = {1020, 1205, 1213}
_POSTGRESQL_CONFLICTS = {"40001", "40P01", "55P03"}

OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt(
        "connection",
        secret=True,
        deprecated_opts=[cfg.DeprecatedOpt("sql_connection", group="DEFAULT")],
        help="The SQLAlchemy URL of the service's database.",
    ),
    cfg.StrOpt("connection_parameters", default="", help="More URL parameters, as a=1&b=2."),
    cfg.IntOpt("connection_recycle_time", default=3600, help="Seconds after which a connection is replaced."),
    cfg.StrOpt(
        "mysql_sql_mode", default="TRADITIONAL", help="The session's SQL mode; empty for the server's."
    ),
    cfg.IntOpt("mysql_wsrep_sync_wait", help="The session's wsrep_sync_wait, on Galera."),
]

API_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt("connection", secret=True, help="The SQLAlchemy URL of Nova's API database."),
    *OPTIONS[1:],
]


class Conflict(Exception):
    """A conditional update found that someone else got there first. Try the transaction again."""


def utcnow() -> datetime:
    """Without a zone, as the tables hold it."""
    return datetime.now(UTC).replace(tzinfo=None)


def connect(conf: cfg.ConfigOpts, group: str = "database", url: str | None = None) -> sa.Engine:
    """An engine on `url`, or else on the group's `connection`. Nothing is opened yet."""
    section, label = conf[group], option_label("connection", group)
    url = url or section.connection
    if not url:
        raise ConfigError(f"{label} is not set")
    try:
        parsed = sa.make_url(url).update_query_string(section.connection_parameters or "", append=True)
    except (exc.ArgumentError, ValueError):
        raise ConfigError(f"{label} is not a database URL") from None
    try:
        engine = create_engine(
            parsed, section.connection_recycle_time, section.mysql_sql_mode, section.mysql_wsrep_sync_wait
        )
    except (exc.ArgumentError, ImportError, ValueError) as error:
        raise ConfigError(f"{label}: cannot use {parsed.drivername}: {describe(error)}") from None
    if is_shadow(conf):
        _forbid_writes(engine)
    return engine


def _forbid_writes(engine: sa.Engine) -> None:
    """The server then refuses them, whatever we send."""
    statement = {
        "postgresql": "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY",
        "sqlite": "PRAGMA query_only = ON",
    }.get(engine.dialect.name, "SET SESSION TRANSACTION READ ONLY")

    @sa.event.listens_for(engine, "connect")
    def make_read_only(connection: Any, _record: object) -> None:
        with closing(connection.cursor()) as cursor:
            cursor.execute(statement)
        connection.commit()


def create_engine(
    url: sa.URL, recycle: int = 3600, sql_mode: str | None = "TRADITIONAL", sync_wait: int | None = None
) -> sa.Engine:
    backend = url.get_backend_name()
    timeouts = {
        "mysql": {"connect_timeout": _CONNECT_SECONDS, "read_timeout": _STATEMENT_SECONDS},
        "postgresql": {"connect_timeout": _CONNECT_SECONDS, "keepalives_idle": 30},
        "sqlite": {"timeout": 30},
    }.get("mysql" if backend == "mariadb" else backend, {})
    engine = sa.create_engine(
        url,
        pool_recycle=recycle,
        # Every transaction is ended explicitly, so a further rollback would only cost a round trip.
        pool_reset_on_return=None,
        hide_parameters=True,
        connect_args={name: value for name, value in timeouts.items() if name not in url.query},
    )

    @sa.event.listens_for(engine, "connect")
    def configure_session(connection: Any, _record: object) -> None:
        cursor = connection.cursor()
        if backend == "postgresql":
            cursor.execute(f"SET idle_in_transaction_session_timeout = {_IDLE_TRANSACTION_SECONDS * 1000}")
            connection.commit()
        elif backend in ("mysql", "mariadb"):
            if sql_mode:
                cursor.execute("SET SESSION sql_mode = %s", (sql_mode,))
            if sync_wait is not None:
                cursor.execute("SET SESSION wsrep_sync_wait = %s", (sync_wait,))
            cursor.execute("SHOW VARIABLES LIKE 'idle_transaction_timeout'")
            if cursor.fetchall():
                cursor.execute(f"SET SESSION idle_transaction_timeout = {_IDLE_TRANSACTION_SECONDS}")
        cursor.close()

    return engine


def is_conflict(error: BaseException) -> bool:
    """A deadlock or a lost race, Galera's failed certification included."""
    if isinstance(error, Conflict):
        return True
    if not isinstance(error, exc.DBAPIError) or error.orig is None:
        return False
    state = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None)
    first = error.orig.args[0] if error.orig.args else None
    return state in _POSTGRESQL_CONFLICTS or first in _MYSQL_CONFLICTS or first == "database is locked"


def is_disconnect(error: BaseException) -> bool:
    return isinstance(error, exc.DBAPIError) and (error.connection_invalidated or error.statement is None)


def brief(error: BaseException) -> str:
    """The cause without the statement."""
    return describe(error.orig if isinstance(error, exc.DBAPIError) and error.orig else error)
