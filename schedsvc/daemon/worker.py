"""The one thread that decides. Requests that wait together commit together."""

from __future__ import annotations

import logging
import random
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import groupby
from typing import Generic, TypeVar

from sqlalchemy import exc

from schedsvc.daemon import metrics
from schedsvc.daemon.redeliveries import Redeliveries
from schedsvc.engine.text import plain
from schedsvc.rpc.messages import Message, Outgoing, RemoteError
from schedsvc.rpc.server import Receipt, Settlement
from schedsvc.store import database

LOG = logging.getLogger(__name__)

T = TypeVar("T")

_RECHECK_SECONDS = 0.2
_LONGEST_TURN_SECONDS = 0.5
_LONGEST_OUTAGE_PAUSE = 2.0
_TRIES = 3
_MOST_UNACKNOWLEDGEABLE = 10_000
_MOST_CRASHES = 3
_MOST_CRASHES_WHILE_FAILING = 2
_LONGEST_SEND_SECONDS = 5


class NotYet(Exception):
    """Raised by a task, before it has written anything, to be run again shortly."""


class SetAside(ValueError):
    """The process has died every time that it took this message."""


@dataclass(slots=True)
class Outcome:
    send: list[Outgoing] = field(default_factory=list)
    afterwards: list[Callable[[], None]] = field(default_factory=list)
    """Run once the transaction has committed."""


class Task(ABC, Generic[T]):
    """A task may be run any number of times, and only the last run's transaction counts."""

    def __init__(self, message: Message, receipt: Receipt | None = None) -> None:
        self.message = message
        self.receipt = receipt
        self.repeated = message.redelivered
        """An earlier run may have committed, but has sent nothing."""
        self.error: Exception | None = None
        self.tries = 0
        self.deferred: Callable[[], None] | None = None
        """Decoding that was put off until a redelivered message is on trial. It may `blame` the task."""
        self.ran = (0.0, 0.0)
        """When its latest run began and ended."""

    @abstractmethod
    def run(self, turn: T) -> Outcome: ...

    def fail(self, turn: T, error: Exception) -> Outcome:
        """In place of `run`, once that has raised."""
        return Outcome(self.message.reply_failure(error))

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


class Worker(Generic[T]):
    def __init__(
        self,
        begin: Callable[[Sequence[Task[T]]], AbstractContextManager[T]],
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
        self._requests: deque[Task[T]] = deque()
        # The broker's prefetch bounds requests. Nothing bounds fanouts, so in a long outage the oldest go.
        self._updates: deque[Task[T]] = deque(maxlen=_MOST_UNACKNOWLEDGEABLE)
        self._waiting: list[Task[T]] = []
        self._recheck_at = 0.0
        self._wake = threading.Event()
        self._running: Task[T] | None = None

    def submit(self, task: Task[T]) -> None:
        """From any thread."""
        (self._updates if task.receipt is None else self._requests).append(task)
        self._wake.set()

    def step(self, idle: float) -> None:
        """Carry out one batch, waiting up to `idle` seconds for one."""
        metrics.pulse()
        self._wake.clear()
        if batch := self._next_batch():
            for again, tasks in groupby(batch, lambda task: task.message.redelivered):
                if again and self._redeliveries is not None:
                    self._try_out(list(tasks), self._redeliveries)
                else:
                    self._carry_out(list(tasks))
        elif not (self._updates or self._requests):
            self._wake.wait(min(idle, _RECHECK_SECONDS) if self._waiting else idle)

    def _next_batch(self) -> list[Task[T]]:
        if self._waiting and (now := time.monotonic()) >= self._recheck_at:
            self._recheck_at = now + _RECHECK_SECONDS
            self._requests.extend(self._waiting)
            self._waiting.clear()
        return [
            source.popleft()
            for source in (self._updates, self._requests)
            for _ in range(min(len(source), self._batch_size))
        ]

    def _try_out(self, batch: list[Task[T]], redeliveries: Redeliveries) -> None:
        """Count a crash against the tasks beforehand, and take it back on surviving them.

        So only a death counts, never an outage. A broker restart marks a whole backlog as redelivered,
        so those with a clean record go together; after one crash, each goes alone.
        """
        batch = [task for task in batch if task.receipt is None or task.receipt.valid]
        counts = redeliveries.crashes([task.message.id for task in batch])
        clean = [task for task in batch if task.message.id not in counts]
        for group in filter(None, [clean, *([task] for task in batch if task.message.id in counts)]):
            if self._stopping.is_set():
                return
            ids = [task.message.id for task in group]
            crashes, suspect = counts.get(ids[0], 0), group[0]
            if crashes >= _MOST_CRASHES:
                cause = SetAside(f"message {ids[0]} is set aside: the process died on it {crashes} times")
                suspect.deferred = None
                suspect.blame(cause)
                if crashes >= _MOST_CRASHES + _MOST_CRASHES_WHILE_FAILING:
                    self._settle([(suspect.receipt, suspect.message.reply_failure(cause))])
                    continue
            redeliveries.set_crashes(ids, crashes + 1)
            self._carry_out(group)
            self._await_sending(group)
            redeliveries.set_crashes(ids, crashes)

    def _await_sending(self, tasks: list[Task[T]]) -> None:
        deadline = time.monotonic() + _LONGEST_SEND_SECONDS
        receipts = [task.receipt for task in tasks if task.receipt and task not in self._waiting]
        while any(receipt.pending for receipt in receipts) and time.monotonic() < deadline:
            if self._stopping.wait(0.002):
                return

    def _carry_out(self, batch: list[Task[T]]) -> None:
        for task in batch:
            deferred, task.deferred = task.deferred, None
            if deferred is not None:
                deferred()
        while not self._stopping.is_set():
            batch = [task for task in batch if task.receipt is None or task.receipt.valid]
            if not batch:
                return
            try:
                done, waiting = self._transact(batch)
            except Exception as error:
                culprit, self._running = self._running, None
                if self._is_passing(error, batch, culprit):
                    continue
                if culprit is None and len(batch) > 1:
                    for task in batch:
                        self._carry_out([task])
                    return
                batch = self._after_fault(batch, culprit or batch[0], error)
            else:
                self._finish(done)
                self._waiting += waiting
                batch = batch[len(done) + len(waiting) :]

    def _transact(self, batch: list[Task[T]]) -> tuple[list[tuple[Task[T], Outcome]], list[Task[T]]]:
        """Run tasks from the start of the batch until it ends, or other replicas have waited long enough."""
        done, waiting = [], []
        with self._begin(batch) as turn:
            deadline = time.monotonic() + _LONGEST_TURN_SECONDS
            for task in batch:
                self._running, began = task, time.monotonic()
                try:
                    done.append((task, task.run(turn) if task.error is None else task.fail(turn, task.error)))
                except NotYet:
                    waiting.append(task)
                except RemoteError as answer:
                    done.append((task, task.fail(turn, answer)))
                task.ran = began, time.monotonic()
                if task.ran[1] > deadline:
                    break
            self._running = None
        return done, waiting

    def _finish(self, done: list[tuple[Task[T], Outcome]]) -> None:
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

    def _is_passing(self, error: Exception, batch: list[Task[T]], culprit: Task[T] | None) -> bool:
        """Whether the database, and no task, was at fault. Returns once it is worth trying again."""
        if database.is_conflict(error):
            metrics.CONFLICTS.inc()
            LOG.debug("Trying a batch again: %s", database.brief(error))
            time.sleep(random.uniform(0, 0.02))
            return True
        if culprit is not None and not isinstance(error, exc.SQLAlchemyError):
            return False
        for task in batch:
            task.repeated = True
        return self._outlast_outage() or database.is_disconnect(error)

    def _outlast_outage(self) -> bool:
        """Hold the requests until an empty transaction commits. False if one does at once."""
        pause = 0.0
        while not self._stopping.wait(pause):
            try:
                with self._begin(()):
                    pass
            except Exception as error:
                metrics.pulse(database_up=False)
                if not pause:
                    LOG.error("Holding requests until the database is back: %s", database.brief(error))
                pause = min(2 * pause + 0.1, _LONGEST_OUTAGE_PAUSE)
            else:
                if pause:
                    LOG.info("The database is back")
                return bool(pause)
        return True

    def _after_fault(self, batch: list[Task[T]], task: Task[T], error: Exception) -> list[Task[T]]:
        task.tries += 1
        if isinstance(error, exc.SQLAlchemyError) and task.tries < _TRIES:
            return batch
        task.tries = 0
        could_not_even_fail = task.error is not None
        task.blame(error)
        if not could_not_even_fail:
            return batch
        self._settle([(task.receipt, task.message.reply_failure(error))])
        return [other for other in batch if other is not task]
