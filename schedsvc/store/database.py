"""Connect to the service's database, and tell its temporary errors from permanent ones."""

import math
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from datetime import UTC, datetime

import sqlalchemy as sa
import tenacity
from oslo_config import cfg
from sqlalchemy import exc
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.engine.interfaces import DBAPIConnection

from schedsvc.config.loading import ConfigError, is_shadow, option_label
from schedsvc.engine.text import describe
from schedsvc.store import sessions

_MISSING_DRIVER = {
    "mysql": "; write mysql+pymysql:// in place of mysql://, or install mysqlclient",
    "mariadb": "; write mysql+pymysql:// in place of mariadb://, or install mysqlclient",
    "postgresql": "; install schedsvc with the extra `postgresql`",
}
_CONNECT_SECONDS = 10
_STATEMENT_SECONDS = 120

_LOCK_TIMEOUTS = {1205, "55P03"}
_CONFLICTS = {1020, 1213, "40001", "40P01", "database is locked", *_LOCK_TIMEOUTS}
_UNAVAILABLE = {
    1047,  # A Galera node that is outside the primary component, or is receiving a state transfer.
    1053,  # Shutting down.
    1290,  # Read-only, as a former primary is after a failover.
    1836,  # The same, from InnoDB.
    9001,  # ProxySQL has no server to offer.
    9002,  # ProxySQL cannot connect to one.
    "25006",  # PostgreSQL's standby, which is read-only.
}
"""The server answers, but can serve no transaction."""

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

_process_only_reads = threading.Event()


class Conflict(Exception):
    """A conditional update found that someone else got there first. Try the transaction again."""


def utcnow() -> datetime:
    """Return the time in UTC without a time zone, as the tables store it."""
    return datetime.now(UTC).replace(tzinfo=None)


def connect(
    conf: cfg.ConfigOpts,
    group: str = "database",
    url: str | None = None,
    pool: Mapping[str, object] | None = None,
) -> sa.Engine:
    """Return an engine for `url`, or else for the group's `connection`. Nothing is opened yet.

    `pool` holds SQLAlchemy's arguments for the pool of connections.
    """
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
            parsed,
            section.connection_recycle_time,
            section.mysql_sql_mode,
            section.mysql_wsrep_sync_wait,
            pool,
        )
    except (exc.ArgumentError, ImportError, ValueError) as error:
        advice = _MISSING_DRIVER.get(parsed.drivername, "") if isinstance(error, ImportError) else ""
        raise ConfigError(f"{label}: cannot use {parsed.drivername}: {describe(error)}{advice}") from None
    if is_shadow(conf) or _process_only_reads.is_set():
        _forbid_writes(engine)
    return engine


def forbid_writes_in_this_process() -> None:
    """Make the sessions of every engine that `connect` returns from now on read-only."""
    _process_only_reads.set()


def _forbid_writes(engine: sa.Engine) -> None:
    """Make every session read-only, so that the server refuses any write."""
    statement = {
        "postgresql": "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY",
        "sqlite": "PRAGMA query_only = ON",
    }.get(engine.dialect.name, "SET SESSION TRANSACTION READ ONLY")

    @sa.event.listens_for(engine, "connect")
    def make_read_only(connection: DBAPIConnection, _record: object) -> None:
        with closing(connection.cursor()) as cursor:
            cursor.execute(statement)
        connection.commit()


def create_engine(
    url: sa.URL,
    recycle: int = 3600,
    sql_mode: str | None = "TRADITIONAL",
    sync_wait: int | None = None,
    pool: Mapping[str, object] | None = None,
) -> sa.Engine:
    backend = url.get_backend_name()
    timeouts = {
        "mysql": {
            "connect_timeout": _CONNECT_SECONDS,
            "read_timeout": _STATEMENT_SECONDS,
            "write_timeout": _STATEMENT_SECONDS,
        },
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
        **(pool or {}),
    )

    if backend == "postgresql":
        sessions.configure_postgresql(engine)
    elif backend in ("mysql", "mariadb"):
        sessions.configure_mysql(engine, sql_mode, sync_wait)

    @sa.event.listens_for(engine, "handle_error")
    def reconnect_if_unavailable(context: ExceptionContext) -> None:
        """A new connection may reach another node."""
        if sessions.error_code(context.original_exception) in _UNAVAILABLE:
            context.is_disconnect = True

    return engine


def _code(error: BaseException) -> object:
    return sessions.error_code(error.orig) if isinstance(error, exc.DBAPIError) and error.orig else None


def is_conflict(error: BaseException) -> bool:
    """Whether it is a deadlock, a lock timeout or a lost race, such as a failed Galera certification."""
    return isinstance(error, Conflict) or _code(error) in _CONFLICTS


def is_blocked(error: BaseException) -> bool:
    """Whether a statement timed out, on a row lock or with no answer, as behind a schema change."""
    driver_error = error.orig if isinstance(error, exc.DBAPIError) else None
    return _code(error) in _LOCK_TIMEOUTS or isinstance(
        getattr(driver_error, "__context__", None), TimeoutError
    )


def is_unavailable(error: BaseException) -> bool:
    """Whether the server itself says that it is out of service."""
    return _code(error) in _UNAVAILABLE


def is_disconnect(error: BaseException) -> bool:
    return isinstance(error, exc.DBAPIError) and (error.connection_invalidated or error.statement is None)


def may_pass(error: BaseException) -> bool:
    return is_disconnect(error) or is_conflict(error)


def retrying(
    should_retry: Callable[[BaseException], bool],
    wait: tenacity.wait.wait_base,
    *,
    tries: float = math.inf,
    stopping: threading.Event | None = None,
    on_error: Callable[[int, BaseException], None] = lambda *_: None,
) -> tenacity.Retrying:
    """It raises the last error when it gives up. `on_error` gets the tries so far, before each pause."""

    def report(state: tenacity.RetryCallState) -> None:
        if state.outcome and (error := state.outcome.exception()):
            on_error(state.attempt_number, error)

    stopping = stopping or threading.Event()
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(should_retry),
        wait=wait,
        stop=lambda state: state.attempt_number >= tries or stopping.is_set(),
        sleep=tenacity.sleep_using_event(stopping),
        before_sleep=report,
        reraise=True,
    )


def brief(error: BaseException) -> str:
    """Describe the error in one line, without the SQL statement."""
    return describe(error.orig if isinstance(error, exc.DBAPIError) and error.orig else error)
