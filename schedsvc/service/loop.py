"""The one thread that decides. Requests that wait together commit together."""

from __future__ import annotations

import logging
import random
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from itertools import groupby
from typing import Generic, TypeVar

from sqlalchemy import exc

from schedsvc.engine.text import plain
from schedsvc.rpc.messages import Message, Outgoing, RemoteError
from schedsvc.rpc.server import Receipt, Settlement
from schedsvc.service import metrics
from schedsvc.service.operation_queue import RECHECK_SECONDS, OperationQueue
from schedsvc.service.redeliveries import Redeliveries
from schedsvc.store import database

LOG = logging.getLogger(__name__)

T = TypeVar("T")

_LONGEST_TURN_SECONDS = 0.5
_LONGEST_OUTAGE_PAUSE = 2.0
_TRIES = 3
_MOST_RACES_IN_A_ROW = 20
_MOST_DISCONNECTS = 8
_PAUSE_AFTER_DISCONNECT = 0.1
_PAUSE_WHEN_BLOCKED = 2.0
_LONGEST_TASK_PAUSE = 30.0
_MOST_CRASHES = 3
_MOST_CRASHES_WHILE_FAILING = 2
_LONGEST_SEND_SECONDS = 5
_LEDGER_LOCKED = "the row of schedsvc_ledger is locked; look for a replica that is frozen or stuck"


class NotYet(Exception):
    """Raised by a task, before it has written anything, to be run again shortly."""


class PoisonMessage(ValueError):
    """The process has died every time that it took this message."""


@dataclass(slots=True)
class Done:
    send: list[Outgoing] = field(default_factory=list)
    afterwards: list[Callable[[], None]] = field(default_factory=list)
    """Run once the transaction has committed."""


class Operation(ABC, Generic[T]):
    """A task may be run any number of times, and only the last run's transaction counts."""

    def __init__(self, message: Message, receipt: Receipt | None = None) -> None:
        self.message = message
        self.receipt = receipt
        self.repeated = message.redelivered
        """An earlier run may have committed, but has sent nothing."""
        self.error: Exception | None = None
        self.tries = 0
        self.disconnects = 0
        """Runs in a row that lost their connection though the database was up."""
        self.pause = 0.0
        """How long it was last put off for trouble with the database. While it is not 0, it runs alone."""
        self.not_before = 0.0
        self.series: Hashable = None
        """For a task that no broker holds: later ones with the same value make it needless."""
        self.deferred: Callable[[], None] | None = None
        """Decoding that was put off until a redelivered message is on trial. It may `blame` the task."""
        self.ran = (0.0, 0.0)
        """When its latest run began and ended."""

    @property
    def is_ours(self) -> bool:
        """False once the broker has taken the request back."""
        return self.receipt is None or self.receipt.valid

    @abstractmethod
    def run(self, cycle: T) -> Done: ...

    def fail(self, cycle: T, error: Exception) -> Done:
        """In place of `run`, once that has raised."""
        return Done(self.message.reply_failure(error))

    def blame(self, error: Exception) -> None:
        """Give up running this task."""
        expected = isinstance(error, ValueError | RemoteError | exc.DBAPIError)
        LOG.error(
            "Cannot carry out %s: %s",
            plain(self.message.method),
            database.brief(error),
            exc_info=None if expected else error,
            extra={"context": self.message.identity()},
        )
        self.error = error


@dataclass
class _Attempt(Generic[T]):
    """How far a transaction got, which tells whose fault its failure can be."""

    started_at: float = field(default_factory=time.monotonic)
    begun: bool = False
    running: Operation[T] | None = None


def _release_frames(error: BaseException | None) -> None:
    """They hold copies of the failed statement in a cycle, which a rare full collection alone would free."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


class SchedulingLoop(Generic[T]):
    def __init__(
        self,
        begin: Callable[[Sequence[Operation[T]]], AbstractContextManager[T]],
        settle: Callable[[Iterable[Settlement]], None],
        batch_size: int,
        stopping: threading.Event,
        redeliveries: Redeliveries | None = None,
    ) -> None:
        """With `redeliveries`, a message that keeps killing the process is failed instead of run."""
        self._redeliveries = redeliveries
        self._begin = begin
        self._settle = settle
        self._batch_size = batch_size
        self._stopping = stopping
        self._backlog: OperationQueue[T] = OperationQueue()
        self._wake = threading.Event()
        metrics.watch_losses("fanouts", lambda: self._backlog.lost_fanouts)

    def submit(self, task: Operation[T]) -> None:
        """From any thread."""
        self._backlog.add(task)
        self._wake.set()

    def step(self, idle: float) -> None:
        """Carry out one batch, waiting up to `idle` seconds for one."""
        metrics.pulse()
        self._wake.clear()
        if batch := self._backlog.take(self._batch_size):
            for (again, _), tasks in groupby(batch, lambda t: (t.message.redelivered, t.pause and id(t))):
                if again and self._redeliveries is not None:
                    self._try_out(list(tasks), self._redeliveries)
                else:
                    self._carry_out(list(tasks))
        elif not self._backlog.has_work:
            self._wake.wait(min(idle, RECHECK_SECONDS) if self._backlog.postponed else idle)

    def _try_out(self, batch: list[Operation[T]], redeliveries: Redeliveries) -> None:
        """Count a crash against the tasks beforehand, and take it back on surviving them.

        So only a death counts, never an outage. A broker restart marks a whole backlog as redelivered,
        so those with a clean record go together; after one crash, each goes alone.
        """
        batch = [task for task in batch if task.is_ours]
        counts = redeliveries.crashes([task.message.id for task in batch])
        clean = [task for task in batch if task.message.id not in counts]
        for group in filter(None, [clean, *([task] for task in batch if task.message.id in counts)]):
            if self._stopping.is_set():
                return
            ids = [task.message.id for task in group]
            crashes, suspect = counts.get(ids[0], 0), group[0]
            if crashes >= _MOST_CRASHES:
                cause = PoisonMessage(
                    f"message {ids[0]} is set aside: the process died on it {crashes} times"
                )
                suspect.deferred = None
                suspect.blame(cause)
                if crashes >= _MOST_CRASHES + _MOST_CRASHES_WHILE_FAILING:
                    self._settle([(suspect.receipt, suspect.message.reply_failure(cause))])
                    continue
            redeliveries.set_crashes(ids, crashes + 1)
            self._carry_out(group)
            self._await_sending(group)
            redeliveries.set_crashes(ids, crashes)

    def _await_sending(self, tasks: list[Operation[T]]) -> None:
        deadline = time.monotonic() + _LONGEST_SEND_SECONDS
        receipts = [task.receipt for task in tasks if task.receipt and task not in self._backlog.postponed]
        while any(receipt.pending for receipt in receipts) and time.monotonic() < deadline:
            if self._stopping.wait(0.002):
                return

    def _carry_out(self, batch: list[Operation[T]]) -> None:
        for task in batch:
            deferred, task.deferred = task.deferred, None
            if deferred is not None:
                deferred()
        failures = 0
        while (batch := [task for task in batch if task.is_ours]) and not self._stopping.is_set():
            attempt: _Attempt[T] = _Attempt()
            try:
                done, waiting = self._transact(batch, attempt)
            except Exception as error:
                _release_frames(error)
                failures += 1
                batch = self._recover(batch, attempt, error, failures)
            else:
                self._finish(done)
                self._backlog.postponed += waiting
                batch = batch[len(done) + len(waiting) :]

    def _transact(
        self, batch: list[Operation[T]], attempt: _Attempt[T]
    ) -> tuple[list[tuple[Operation[T], Done]], list[Operation[T]]]:
        """Run tasks from the start of the batch until it ends, or other replicas have waited long enough."""
        done, waiting, health = [], [], metrics.VITALS.database
        with ExitStack() as transaction:
            with health.waiting("a transaction has not begun; the server is slow, or a lock is held"):
                cycle = transaction.enter_context(self._begin(batch))
            attempt.begun, deadline = True, time.monotonic() + _LONGEST_TURN_SECONDS
            for task in batch:
                attempt.running, began = task, time.monotonic()
                if (outcome := self._run(task, cycle)) is None:
                    waiting.append(task)
                else:
                    done.append((task, outcome))
                task.ran = began, time.monotonic()
                if task.ran[1] > deadline:
                    break
            attempt.running = None
            with health.waiting("a commit has not been answered"):
                transaction.close()
        health.answered()
        for task in waiting:
            task.disconnects, task.pause = 0, 0.0
        return done, waiting

    def _run(self, task: Operation[T], cycle: T) -> Done | None:
        """None if it has to wait."""
        why = f"{plain(task.message.method)} is waiting for SQL or a plugin; SIGUSR2 shows which"
        with metrics.VITALS.decider.waiting(why):
            try:
                return task.run(cycle) if task.error is None else task.fail(cycle, task.error)
            except NotYet:
                return None
            except RemoteError as answer:
                return task.fail(cycle, answer)

    def _finish(self, done: list[tuple[Operation[T], Done]]) -> None:
        self._settle([(task.receipt, outcome.send) for task, outcome in done])
        now = time.monotonic()
        for task, outcome in done:
            if task.receipt is not None:
                metrics.time_request(task.message.arrived, *task.ran, now)
            for step in outcome.afterwards:
                try:
                    step()
                except Exception:
                    LOG.exception("A step after %s failed", plain(task.message.method))

    def _recover(
        self, batch: list[Operation[T]], attempt: _Attempt[T], error: Exception, failures: int
    ) -> list[Operation[T]]:
        """Tell a database that is away from a task that fails. Returns the tasks to run again now."""
        blocked, conflict = database.is_blocked(error), database.is_conflict(error)
        is_sql = isinstance(error, exc.SQLAlchemyError)
        if conflict:
            if not attempt.begun or (not blocked and failures < _MOST_RACES_IN_A_ROW):
                self._after_conflict(attempt, error)
                return batch
        elif is_sql or attempt.running is None:
            for task in batch:
                task.repeated = True
            if self._outlast_outage():
                for task in batch:
                    task.disconnects = 0
                return batch
            if database.is_unavailable(error) or (is_sql and not attempt.begun):
                # One in a row is only a pooled connection that had gone stale.
                if failures > 1:
                    metrics.VITALS.database.failed(database.brief(error))
                    self._stopping.wait(min(failures * _PAUSE_AFTER_DISCONNECT, _LONGEST_OUTAGE_PAUSE))
                return batch
        if attempt.running is None and len(batch) > 1:
            for task in batch:
                self._carry_out([task])
            return []
        culprit = attempt.running or batch[0]
        if conflict or blocked:
            # Whoever holds the rows may let go at any time, so this is never cause to fail it.
            self._postpone(culprit, error, _PAUSE_WHEN_BLOCKED)
        elif database.is_disconnect(error) and culprit.disconnects + 1 < _MOST_DISCONNECTS:
            culprit.disconnects += 1
            self._postpone(culprit, error, _PAUSE_AFTER_DISCONNECT)
        elif self._retry_or_fail(culprit, error):
            return batch
        return [task for task in batch if task is not culprit]

    def _after_conflict(self, attempt: _Attempt[T], error: Exception) -> None:
        metrics.pulse()
        metrics.CONFLICTS.inc()
        LOG.debug("Trying a batch again: %s", database.brief(error))
        if database.is_blocked(error):
            metrics.VITALS.database.still_waiting(_LEDGER_LOCKED, attempt.started_at)
            self._backlog.forget_returned()
        time.sleep(random.uniform(0, 0.02))

    def _outlast_outage(self) -> bool:
        """Hold the requests until an empty transaction commits. False if the database was not away."""
        pause = 0.0
        while not self._stopping.wait(pause):
            attempt: _Attempt[T] = _Attempt()
            try:
                self._transact([], attempt)
            except Exception as error:
                if database.is_conflict(error):
                    self._after_conflict(attempt, error)
                    continue
                metrics.pulse()
                metrics.VITALS.database.failed(database.brief(error))
                self._backlog.forget_returned()
                if not pause:
                    LOG.error("Holding requests until the database is back: %s", database.brief(error))
                pause = min(2 * pause + 0.1, _LONGEST_OUTAGE_PAUSE)
            else:
                if pause:
                    LOG.info("The database is back")
                return bool(pause)
        return True

    def _postpone(self, task: Operation[T], error: Exception, first_pause: float) -> None:
        task.pause = min(max(2 * task.pause, first_pause), _LONGEST_TASK_PAUSE)
        task.not_before = time.monotonic() + task.pause
        self._backlog.postponed.append(task)
        LOG.warning(
            "Retrying %s in %.1f s, while other requests go on: %s",
            plain(task.message.method),
            task.pause,
            database.brief(error),
            extra={"context": task.message.identity()},
        )

    def _retry_or_fail(self, task: Operation[T], error: Exception) -> bool:
        """False if even its failure cannot be written, so that it has been acknowledged as it is."""
        task.tries += 1
        if (
            isinstance(error, exc.SQLAlchemyError)
            and not database.is_disconnect(error)
            and task.tries < _TRIES
        ):
            return True
        task.tries, task.disconnects, task.pause = 0, 0, 0.0
        could_not_even_fail = task.error is not None
        task.blame(error)
        if could_not_even_fail:
            self._settle([(task.receipt, task.message.reply_failure(error))])
        return not could_not_even_fail
