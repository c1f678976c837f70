"""After a batch's transaction has failed, tell a database that is away from an operation that fails."""

import logging
import random
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic

from sqlalchemy import exc

from schedsvc.engine.text import plain
from schedsvc.rpc.server import Settlement
from schedsvc.service import metrics
from schedsvc.service.frontend import Frontend
from schedsvc.service.operation import C, Operation
from schedsvc.service.waiting import Wait, WaitingOperations
from schedsvc.store import database

LOG = logging.getLogger(__name__)

_MOST_SQL_ERRORS = 3
_MOST_CONFLICTS_IN_A_ROW = 20
_MOST_DISCONNECTS = 8
_PAUSE_AFTER_DISCONNECT = 0.1
_PAUSE_WHEN_BLOCKED = 2.0
_LONGEST_OUTAGE_PAUSE = 2.0
_LONGEST_BACKOFF = 30.0
_LEDGER_LOCKED = "the row of schedsvc_ledger is locked; look for a replica that is frozen or stuck"


@dataclass
class Attempt(Generic[C]):
    """How far a transaction got, which shows what can have caused its failure."""

    started_at: float = field(default_factory=time.monotonic)
    begun: bool = False
    running: Operation[C] | None = None


def _release_frames(error: BaseException | None) -> None:
    """The frames hold copies of the failed statement in a reference cycle, which is seldom collected."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


class Recovery(Generic[C]):
    def __init__(
        self,
        frontend: Frontend[C],
        waiting: WaitingOperations[C],
        commit_nothing: Callable[[Attempt[C]], object],
        settle: Callable[[Iterable[Settlement]], None],
    ) -> None:
        self._queue, self._closing = frontend.queue, frontend.closing
        self._waiting = waiting
        self._commit_nothing = commit_nothing
        self._settle = settle

    def after_failure(
        self, batch: list[Operation[C]], attempt: Attempt[C], error: Exception, failures: int
    ) -> tuple[list[Operation[C]], list[Operation[C]]]:
        """Return the operations to run again one by one, and those to run again together."""
        _release_frames(error)
        if self._is_the_databases_fault(batch, attempt, error, failures):
            return [], batch
        if attempt.running is None and len(batch) > 1:
            return batch, []
        failed = attempt.running or batch[0]
        if database.is_conflict(error) or database.is_blocked(error):
            # Whoever has locked the rows may release them at any time, so this never fails a request.
            self._back_off(failed, error, _PAUSE_WHEN_BLOCKED)
        elif database.is_disconnect(error) and failed.disconnects + 1 < _MOST_DISCONNECTS:
            failed.disconnects += 1
            self._back_off(failed, error, _PAUSE_AFTER_DISCONNECT)
        elif self._retry_or_fail(failed, error):
            return [], batch
        return [], [operation for operation in batch if operation is not failed]

    def _is_the_databases_fault(
        self, batch: list[Operation[C]], attempt: Attempt[C], error: Exception, failures: int
    ) -> bool:
        """If it is, this also waits until another try is worthwhile."""
        is_sql = isinstance(error, exc.SQLAlchemyError)
        if database.is_conflict(error):
            if attempt.begun and (database.is_blocked(error) or failures >= _MOST_CONFLICTS_IN_A_ROW):
                return False
            self._after_conflict(attempt, error)
            return True
        if not is_sql and attempt.running is not None:
            return False
        for operation in batch:
            operation.repeated = True
        if self._wait_out_outage():
            for operation in batch:
                operation.disconnects = 0
            return True
        if not (database.is_unavailable(error) or (is_sql and not attempt.begun)):
            return False
        # A single failure is only a pooled connection that had gone stale.
        if failures > 1:
            metrics.VITALS.database.failed(database.brief(error))
            self._closing.wait(min(failures * _PAUSE_AFTER_DISCONNECT, _LONGEST_OUTAGE_PAUSE))
        return True

    def _after_conflict(self, attempt: Attempt[C], error: Exception) -> None:
        metrics.pulse()
        metrics.CONFLICTS.inc()
        LOG.debug("Retrying a batch: %s", database.brief(error))
        if database.is_blocked(error):
            metrics.VITALS.database.still_waiting(_LEDGER_LOCKED, attempt.started_at)
            self._queue.drop_returned()
        time.sleep(random.uniform(0, 0.02))

    def _wait_out_outage(self) -> bool:
        """Hold the requests until an empty transaction commits. Return whether the database was away."""
        pause = 0.0
        while not self._closing.wait(pause):
            attempt: Attempt[C] = Attempt()
            try:
                self._commit_nothing(attempt)
            except Exception as error:
                if database.is_conflict(error):
                    self._after_conflict(attempt, error)
                    continue
                metrics.pulse()
                metrics.VITALS.database.failed(database.brief(error))
                self._queue.drop_returned()
                if not pause:
                    LOG.error("Holding requests until the database is back: %s", database.brief(error))
                pause = min(2 * pause + 0.1, _LONGEST_OUTAGE_PAUSE)
            else:
                if pause:
                    LOG.info("The database is back")
                return bool(pause)
        return True

    def _back_off(self, operation: Operation[C], error: Exception, first_pause: float) -> None:
        operation.backoff = min(max(2 * operation.backoff, first_pause), _LONGEST_BACKOFF)
        self._waiting.park(operation, Wait(operation.backoff))
        LOG.warning(
            "Retrying %s in %.1f s, while other requests go on: %s",
            plain(operation.message.method),
            operation.backoff,
            database.brief(error),
            extra={"context": operation.message.identity()},
        )

    def _retry_or_fail(self, operation: Operation[C], error: Exception) -> bool:
        """Return whether it runs again. If even its `fail` phase fails, it is acknowledged as it is."""
        operation.sql_errors += 1
        may_pass = isinstance(error, exc.SQLAlchemyError) and not database.is_disconnect(error)
        if may_pass and operation.sql_errors < _MOST_SQL_ERRORS:
            return True
        operation.sql_errors, operation.disconnects, operation.backoff = 0, 0, 0.0
        was_failing = operation.error is not None
        operation.set_error(error)
        if was_failing:
            self._settle([(operation.receipt, operation.message.reply_failure(error))])
        return not was_failing
