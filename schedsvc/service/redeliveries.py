"""What replicas record about a message in case the broker redelivers it: its crashes, and a doubtful cast.

These records have transactions of their own, because they must outlive a process or a batch that fails.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import sqlalchemy as sa
import tenacity

from schedsvc.rpc.messages import Message
from schedsvc.service import metrics
from schedsvc.service.operation import BaseOperation, C, Done, PoisonMessage
from schedsvc.store import database, journal

LOG = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_CRASHES = 3
_MOST_CRASHES_WHILE_FAILING = 2
_QUIET_TRIES = 7


class Redeliveries:
    """Each method waits out an outage of the database, unless the process is stopping."""

    def __init__(self, engine: sa.Engine, stopping: threading.Event) -> None:
        self._engine = engine
        self._stopping = stopping

    def crashes(self, messages: Sequence[Message]) -> dict[str, int]:
        """Return, by message id, how many schedulers have crashed while working on it, if any has."""
        ids = [message.id for message in messages]
        return self._transact(lambda db: journal.details(db, ids, journal.CRASHES)) or {}

    def reject_if_poison(self, operation: BaseOperation[C], crashes: int) -> Done | None:
        """Send it to its `fail` phase. If that crashes too, return a bare failure to send in its place."""
        if crashes < _MOST_CRASHES:
            return None
        error = PoisonMessage(
            f"Rejecting message {operation.message.id}: it crashed the scheduler {crashes} times"
        )
        operation.set_error(error)
        hopeless = crashes >= _MOST_CRASHES + _MOST_CRASHES_WHILE_FAILING
        return Done(operation.message.reply_failure(error)) if hopeless else None

    @contextmanager
    def counting_a_crash(self, messages: Sequence[Message], crashes: int) -> Iterator[None]:
        """Record one more crash beforehand, and undo that afterwards. So an outage never counts as one."""
        ids = [message.id for message in messages]
        self._set_crashes(ids, crashes + 1)
        yield
        self._set_crashes(ids, crashes)

    def _set_crashes(self, message_ids: Sequence[str], count: int) -> None:
        def write(db: sa.Connection) -> None:
            if count:
                journal.note_all(db, message_ids, journal.CRASHES, database.utcnow(), count)
            else:
                journal.forget(db, message_ids, journal.CRASHES)

        self._transact(write)

    def note_doubtful_casts(self, message_ids: Sequence[str]) -> None:
        """Record that the casts of these requests may have been sent, even if the requests come back."""
        self._transact(lambda db: journal.note_all(db, message_ids, journal.MAYBE_SENT, database.utcnow()))

    def _transact(self, work: Callable[[sa.Connection], T]) -> T | None:
        health = metrics.VITALS.database

        def run() -> T:
            with health.waiting("no answer from schedsvc_journal"), self._engine.begin() as db:
                return work(db)

        def report(tries: int, error: BaseException) -> None:
            if tries > _QUIET_TRIES:
                metrics.pulse()
                health.failed(database.brief(error))
            if tries == _QUIET_TRIES + 1:
                LOG.error("Holding requests until the database is back: %s", database.brief(error))

        retrying = database.retrying(
            lambda error: isinstance(error, sa.exc.SQLAlchemyError),
            tenacity.wait_exponential(0.01, max=1) + tenacity.wait_random(0, 0.01),
            stopping=self._stopping,
            on_error=report,
        )
        try:
            result = retrying(run)
        except sa.exc.SQLAlchemyError:
            return None
        if retrying.statistics["attempt_number"] > _QUIET_TRIES + 1:
            health.answered()
        return result
