"""Park an operation until what it waits for has happened. A parked operation holds no transaction."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sqlalchemy import exc

from schedsvc.service import metrics
from schedsvc.service.operation import C, Operation
from schedsvc.store.ledger import Ledger

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class LedgerChange:
    """A report is stored, or a claim changes or ends, on any replica.

    Other replicas send no signal, so the ledger is read at this interval, without its lock.
    """

    interval: float


_LEAST_INTERVAL = 0.02

REPORT_OR_CLAIM = LedgerChange(0.2)
LEASE = LedgerChange(0.02)


class Wait(Exception):
    """Raised from `schedule` to run again later. It is raised because the need shows deep in a decision.

    The operation runs again when a future ends, the ledger changes, the settings are reloaded, or that many
    seconds have passed, whichever is first. A wait for Cinder's or Nova's own rows can only use the time.
    """

    def __init__(
        self, seconds: float, *, futures: Iterable[Future[Any]] = (), ledger: LedgerChange | None = None
    ) -> None:
        self.until = time.monotonic() + seconds
        self.futures = list(futures)
        self.ledger = ledger


def blocking(work: Callable[[], T]) -> T:
    """Call `work` until it no longer raises a `Wait` for futures. This is for threads that may block."""
    while True:
        try:
            return work()
        except Wait as waiting:
            seconds = waiting.until - time.monotonic()
            wait(waiting.futures, None if seconds == math.inf else seconds, FIRST_COMPLETED)


@dataclass(slots=True)
class _Parked:
    until: float
    futures: list[Future[Any]]
    ledger_interval: float
    ledger_changes: int
    """The ledger's count of changes when the operation ran, so that one later in its batch is not missed."""

    def is_due(self, now: float, ledger_changes: int) -> bool:
        ledger_changed = self.ledger_interval < math.inf and ledger_changes != self.ledger_changes
        return now >= self.until or ledger_changed or any(future.done() for future in self.futures)


class WaitingOperations(Generic[C]):
    """Only the scheduling thread uses it. `wake` interrupts that thread's sleep, from any thread."""

    def __init__(self, ledger: Ledger, wake: Callable[[], None]) -> None:
        self.next_check = math.inf
        """When `take_due` may next have something to return."""
        self._ledger = ledger
        self._wake = wake
        self._parked: dict[Operation[C], _Parked] = {}
        self._a_future_ended = False
        self._checked_at, self._changes_seen = 0.0, 0

    def __contains__(self, operation: object) -> bool:
        return operation in self._parked

    def park(self, operation: Operation[C], waiting: Wait, ledger_changes: int = 0) -> None:
        interval, now = waiting.ledger.interval if waiting.ledger else math.inf, time.monotonic()
        self._parked[operation] = _Parked(waiting.until, waiting.futures, interval, ledger_changes)
        self.next_check = min(self.next_check, waiting.until, now + interval)
        for future in waiting.futures:
            future.add_done_callback(self._on_future_ended)

    def _on_future_ended(self, _: object) -> None:
        self._a_future_ended = True
        self._wake()

    def take_due(self) -> list[Operation[C]]:
        if self._parked and self._ledger.changes != self._changes_seen:
            self.next_check = min(self.next_check, self._checked_at + _LEAST_INTERVAL)
        if (now := time.monotonic()) < self.next_check and not self._a_future_ended:
            return []
        self._a_future_ended, self._checked_at, self._changes_seen = False, now, self._ledger.changes
        interval = min((parked.ledger_interval for parked in self._parked.values()), default=math.inf)
        # Any transaction reads what other replicas changed, and until one has, the count is behind.
        changes = -1 if interval < math.inf and self._changed_elsewhere() else self._ledger.changes
        due = [operation for operation, parked in self._parked.items() if parked.is_due(now, changes)]
        for operation in due:
            del self._parked[operation]
        self.next_check = min([now + interval, *(parked.until for parked in self._parked.values())])
        return due

    def take_all(self) -> list[Operation[C]]:
        parked, self._parked = self._parked, {}
        return list(parked)

    def _changed_elsewhere(self) -> bool:
        try:
            with metrics.VITALS.database.waiting("no answer to a read of schedsvc_ledger"):
                return self._ledger.changed_elsewhere()
        except exc.SQLAlchemyError:
            return True  # The operation's own transaction then deals with the outage.
