"""The session settings that keep one stuck client from holding up the others."""

import logging
from contextlib import closing
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.pool import ConnectionPoolEntry

LOG = logging.getLogger(__name__)

IDLE_TRANSACTION_SECONDS = 20
"""The server then ends a transaction, so that a replica which has frozen in one does not keep its locks."""
LOCK_WAIT_SECONDS = 3
"""Short, because a transaction that waits for one row holds the ledger against every other request."""

_PROXYSQL_HOSTGROUP_LOCKED = {9005, 9006}
_PACKET_LIMIT = "max_allowed_packet"
_USUAL_WAIT_TIMEOUT = "usual wait_timeout"
_WAIT_TIMEOUT_IS_SHORT = "wait_timeout is short"


def error_code(error: BaseException) -> object:
    """Of a driver's error: MySQL's number, PostgreSQL's SQLSTATE or SQLite's text."""
    first = error.args[0] if error.args and isinstance(error.args[0], int | str) else None
    if isinstance(first, int):
        return first
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or first


def packet_limit(db: sa.Connection) -> int | None:
    """The size of statement at which MySQL drops the connection. None on other servers."""
    return db.info.get(_PACKET_LIMIT)


def _execute(connection: Any, statement: str, *values: object) -> list[Any]:
    with closing(connection.cursor()) as cursor:
        cursor.execute(statement, values or None)
        return list(cursor.fetchall()) if cursor.description else []


def configure_postgresql(engine: sa.Engine) -> None:
    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        _execute(connection, f"SET idle_in_transaction_session_timeout = '{IDLE_TRANSACTION_SECONDS}s'")
        _execute(connection, f"SET lock_timeout = '{LOCK_WAIT_SECONDS}s'")
        connection.commit()


def configure_mysql(engine: sa.Engine, sql_mode: str | None, sync_wait: int | None) -> None:
    """Each variable gets its own statement and a literal value, the form that ProxySQL tracks."""
    limit_idle_transactions = True
    sa.event.listen(engine, "do_execute", _shorten_wait_timeout)
    sa.event.listen(engine, "do_executemany", _shorten_wait_timeout)
    sa.event.listen(engine, "checkin", _restore_wait_timeout)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, record: ConnectionPoolEntry) -> None:
        if sql_mode:
            _execute(connection, "SET SESSION sql_mode = %s", sql_mode)
        if sync_wait is not None:
            _execute(connection, "SET SESSION wsrep_sync_wait = %s", sync_wait)
        _execute(connection, "SET SESSION innodb_lock_wait_timeout = %s", LOCK_WAIT_SECONDS)
        names = ("idle_transaction_timeout", "max_allowed_packet", "wait_timeout")
        found = dict(_execute(connection, "SHOW VARIABLES WHERE variable_name IN (%s, %s, %s)", *names))
        record.info[_PACKET_LIMIT] = int(found["max_allowed_packet"])
        if "idle_transaction_timeout" not in found:
            record.info[_USUAL_WAIT_TIMEOUT] = int(found["wait_timeout"])
        elif limit_idle_transactions:
            _execute(connection, "SET SESSION idle_transaction_timeout = %s", IDLE_TRANSACTION_SECONDS)

    @sa.event.listens_for(engine, "handle_error")
    def make_way_for_proxysql(context: ExceptionContext) -> None:
        """It does not know idle_transaction_timeout, so it ties a session that sets it to one hostgroup."""
        nonlocal limit_idle_transactions
        if error_code(context.original_exception) in _PROXYSQL_HOSTGROUP_LOCKED:
            context.is_disconnect = True
            if limit_idle_transactions:
                limit_idle_transactions = False
                LOG.warning(
                    "ProxySQL routes our queries to more than one hostgroup, so idle_transaction_timeout "
                    "is no longer set. Set its mysql-max_transaction_idle_time to %d, or a frozen replica "
                    "can hold up the others",
                    IDLE_TRANSACTION_SECONDS * 1000,
                )


def _shorten_wait_timeout(cursor: Any, statement: str, _values: object, context: Any) -> None:
    """MySQL has no limit for idle transactions, so the one for idle sessions serves while we hold locks."""
    if not (context.is_crud or statement.endswith("FOR UPDATE")):
        return
    info = context.root_connection.info
    if _USUAL_WAIT_TIMEOUT in info and not info.get(_WAIT_TIMEOUT_IS_SHORT):
        info[_WAIT_TIMEOUT_IS_SHORT] = True
        cursor.execute(f"SET SESSION wait_timeout = {IDLE_TRANSACTION_SECONDS}")


def _restore_wait_timeout(connection: Any, record: ConnectionPoolEntry) -> None:
    if connection is not None and record.info.pop(_WAIT_TIMEOUT_IS_SHORT, False):
        try:
            _execute(connection, "SET SESSION wait_timeout = %s", record.info[_USUAL_WAIT_TIMEOUT])
        except Exception as error:
            # The transaction is over, so this must not look like its failure.
            record.invalidate(error)
