"""Set the database session timeouts that stop one stuck client from blocking the others."""

import logging
from contextlib import closing

import sqlalchemy as sa
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.engine.default import DefaultExecutionContext
from sqlalchemy.engine.interfaces import DBAPIConnection, DBAPICursor
from sqlalchemy.pool import ConnectionPoolEntry

LOG = logging.getLogger(__name__)

IDLE_TRANSACTION_SECONDS = 20
"""The server ends a transaction that is idle for this long, so a frozen replica cannot keep its locks."""
LOCK_WAIT_SECONDS = 3
"""This is short because a transaction that waits for a row holds the ledger's lock, blocking all requests."""

_PROXYSQL_HOSTGROUP_LOCKED = {9005, 9006}
_PACKET_LIMIT = "max_allowed_packet"
_USUAL_WAIT_TIMEOUT = "usual wait_timeout"
_WAIT_TIMEOUT_IS_SHORT = "wait_timeout is short"


def error_code(error: BaseException) -> object:
    """Return the code of a driver's error: MySQL's number, PostgreSQL's SQLSTATE or SQLite's text."""
    first = error.args[0] if error.args and isinstance(error.args[0], int | str) else None
    if isinstance(first, int):
        return first
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or first


def packet_limit(db: sa.Connection) -> int | None:
    """Return the statement size at which MySQL drops the connection, or None on other databases."""
    return db.info.get(_PACKET_LIMIT)


def _execute(connection: DBAPIConnection, statement: str, *values: object) -> list[tuple[str, str]]:
    with closing(connection.cursor()) as cursor:
        cursor.execute(statement, values or None)
        return list(cursor.fetchall()) if cursor.description else []


def configure_postgresql(engine: sa.Engine) -> None:
    @sa.event.listens_for(engine, "connect")
    def configure(connection: DBAPIConnection, _record: object) -> None:
        _execute(connection, f"SET idle_in_transaction_session_timeout = '{IDLE_TRANSACTION_SECONDS}s'")
        _execute(connection, f"SET lock_timeout = '{LOCK_WAIT_SECONDS}s'")
        connection.commit()


def configure_mysql(engine: sa.Engine, sql_mode: str | None, sync_wait: int | None) -> None:
    """Configure new sessions. ProxySQL only tracks a variable set to a literal in its own statement."""
    limit_idle_transactions = True
    sa.event.listen(engine, "do_execute", _shorten_wait_timeout)
    sa.event.listen(engine, "do_executemany", _shorten_wait_timeout)
    sa.event.listen(engine, "checkin", _restore_wait_timeout)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: DBAPIConnection, record: ConnectionPoolEntry) -> None:
        if sql_mode:
            _execute(connection, "SET SESSION sql_mode = %s", sql_mode)
        if sync_wait is not None:
            _execute(connection, "SET SESSION wsrep_sync_wait = %s", sync_wait)
        _execute(connection, "SET SESSION innodb_lock_wait_timeout = %s", LOCK_WAIT_SECONDS)
        names = ("idle_transaction_timeout", "max_allowed_packet", "wait_timeout")
        variables = dict(_execute(connection, "SHOW VARIABLES WHERE variable_name IN (%s, %s, %s)", *names))
        record.info[_PACKET_LIMIT] = int(variables["max_allowed_packet"])
        if "idle_transaction_timeout" not in variables:
            record.info[_USUAL_WAIT_TIMEOUT] = int(variables["wait_timeout"])
        elif limit_idle_transactions:
            _execute(connection, "SET SESSION idle_transaction_timeout = %s", IDLE_TRANSACTION_SECONDS)

    @sa.event.listens_for(engine, "handle_error")
    def handle_proxysql_lock(context: ExceptionContext) -> None:
        """Stop setting idle_transaction_timeout, which makes ProxySQL pin a session to one hostgroup."""
        nonlocal limit_idle_transactions
        if error_code(context.original_exception) in _PROXYSQL_HOSTGROUP_LOCKED:
            context.is_disconnect = True
            if limit_idle_transactions:
                limit_idle_transactions = False
                LOG.warning(
                    "No longer setting idle_transaction_timeout: ProxySQL routes the scheduler's queries to "
                    "several hostgroups. Set mysql-max_transaction_idle_time to %d in ProxySQL, or a frozen "
                    "replica can block the others",
                    IDLE_TRANSACTION_SECONDS * 1000,
                )


def _shorten_wait_timeout(
    cursor: DBAPICursor, statement: str, _values: object, context: DefaultExecutionContext
) -> None:
    """Shorten the idle session timeout while locks are held, as MySQL has no idle transaction timeout."""
    if not (context.is_crud or statement.endswith("FOR UPDATE")):
        return
    info = context.root_connection.info
    if _USUAL_WAIT_TIMEOUT in info and not info.get(_WAIT_TIMEOUT_IS_SHORT):
        info[_WAIT_TIMEOUT_IS_SHORT] = True
        cursor.execute(f"SET SESSION wait_timeout = {IDLE_TRANSACTION_SECONDS}")


def _restore_wait_timeout(connection: DBAPIConnection | None, record: ConnectionPoolEntry) -> None:
    if connection is not None and record.info.pop(_WAIT_TIMEOUT_IS_SHORT, False):
        try:
            _execute(connection, "SET SESSION wait_timeout = %s", record.info[_USUAL_WAIT_TIMEOUT])
        except Exception as error:
            # The transaction has already ended, and raising here would make it look as if it had failed.
            record.invalidate(error)
