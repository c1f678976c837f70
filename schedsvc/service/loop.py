"""The whole life of a request, for all three front ends.

    Phase      Thread       Rule
    decode     broker       No I/O. A redelivery is first counted, and is decoded where it will run
    gather     its own      Blocking operations only. It reads other services, and holds no transaction
    schedule   scheduling   One batch, one transaction. It may run again, and sends nothing
    bind       its own      Blocking operations only, after the commit. `Retry` goes back to gather
    finish     broker       The reply, the casts and the acknowledgement, last, in one AMQP transaction

An operation that raises `Wait` is parked until what it waits for has happened. One that raises anything else
goes to its `fail` phase, unless `recovery` finds the database at fault. A decision that would hold up the
others is taken out of the transaction: see `long_jobs`.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from itertools import groupby
from typing import Generic
from weakref import WeakValueDictionary

from schedsvc.engine.checkpoints import Cancelled
from schedsvc.engine.text import plain
from schedsvc.rpc.messages import Message, RemoteError
from schedsvc.rpc.server import Receipt, Settlement
from schedsvc.service import metrics
from schedsvc.service.frontend import Frontend
from schedsvc.service.operation import (
    BaseOperation,
    BlockingOperation,
    C,
    Done,
    Interrupted,
    Operation,
    Retry,
)
from schedsvc.service.recovery import Attempt, Recovery
from schedsvc.service.threads import DaemonExecutor
from schedsvc.service.waiting import Wait, WaitingOperations

LOG = logging.getLogger(__name__)

_LONGEST_TRANSACTION_SECONDS = 0.5
_LONGEST_SEND_SECONDS = 5
_MOST_BLOCKING_OPERATIONS = 128


class SchedulingLoop(Generic[C]):
    def __init__(self, frontend: Frontend[C], settle: Callable[[Iterable[Settlement]], None]) -> None:
        """`settle` hands the broker's thread the messages to send and the requests to acknowledge."""
        self.blocking: set[BlockingOperation[C]] = set()
        """The blocking operations that have not finished."""
        self._frontend, self._queue, self._closing = frontend, frontend.queue, frontend.closing
        self._redeliveries = frontend.redeliveries
        self._settle = settle
        self._batch_size: int = frontend.conf.schedsvc.batch_size
        self._waiting: WaitingOperations[C] = WaitingOperations(frontend.ledger, self._queue.wake.set)
        self._recovery = Recovery(frontend, self._waiting, partial(self._transact, []), settle)
        self._threads = DaemonExecutor("call", _MOST_BLOCKING_OPERATIONS)
        self._message_locks: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._crash_suspect_lock = threading.Lock()

    # On the broker's thread.

    def receive(self, message: Message, receipt: Receipt | None) -> None:
        operation = self._frontend.operation_for(message, receipt)
        if isinstance(operation, Done):
            self._settle([(receipt, operation.send)])
        elif isinstance(operation, BlockingOperation):
            self.blocking.add(operation)
            # A call can be delivered again while its first delivery is still running here.
            lock = self._message_locks.setdefault(message.id, threading.Semaphore())
            self._threads.submit(partial(self._serve_blocking, operation, lock))
        else:
            # Decoding may be what crashed the last process, so a redelivery is counted before it is decoded.
            operation.needs_decoding = message.redelivered
            if not message.redelivered:
                self._decode(operation)
            self._queue.add(operation)

    def _decode(self, operation: BaseOperation[C]) -> None:
        try:
            self._frontend.check_method(operation.message)
            self._frontend.decode(operation)
        except Exception as error:
            operation.set_error(error)

    # On the scheduling thread.

    def step(self, idle: float) -> None:
        """Schedule one batch and run one long job, or wait up to `idle` seconds for either."""
        with suppress(Cancelled):
            if not self._serve_once():
                self._queue.wake.wait(min(idle, self._waiting.next_check - time.monotonic()))

    def _serve_once(self) -> bool:
        metrics.pulse()
        self._queue.wake.clear()
        self._queue.add_again(self._waiting.take_due())
        batch = self._queue.take(self._batch_size)
        for (redelivered, _), group in groupby(batch, lambda o: (o.message.redelivered, o.backoff and id(o))):
            (self._schedule_redelivered if redelivered else self._schedule)(list(group))
        return self._queue.long_jobs.run_next(self._serve_during_long_job) or bool(batch)

    def _serve_during_long_job(self) -> None:
        if self._closing.is_set():
            raise Cancelled
        self._serve_once()

    def resume_waiting(self) -> None:
        self._queue.add_again(self._waiting.take_all())

    def _schedule_redelivered(self, batch: list[Operation[C]]) -> None:
        """Schedule together those that have never crashed a scheduler, and then each of the others alone."""
        batch = [operation for operation in batch if operation.is_held]
        crashes = self._redeliveries.crashes([operation.message for operation in batch])
        never_crashed = [operation for operation in batch if operation.message.id not in crashes]
        suspects = [[operation] for operation in batch if operation.message.id in crashes]
        for group in filter(None, [never_crashed, *suspects]):
            if self._closing.is_set():
                return
            count = crashes.get(group[0].message.id, 0)
            if rejection := self._redeliveries.reject_if_poison(group[0], count):
                self._settle([(group[0].receipt, rejection.send)])
                continue
            with self._redeliveries.counting_a_crash([operation.message for operation in group], count):
                self._schedule(group)
                self._wait_until_sent(group)

    def _schedule(self, batch: list[Operation[C]]) -> None:
        for operation in batch:
            if operation.needs_decoding and operation.error is None:
                self._decode(operation)
            operation.needs_decoding = False
        failures = 0
        while (batch := [o for o in batch if o.is_held]) and not self._closing.is_set():
            attempt: Attempt[C] = Attempt()
            try:
                finished, count = self._transact(batch, attempt)
            except Exception as error:
                failures += 1
                alone, batch = self._recovery.after_failure(batch, attempt, error, failures)
                for operation in alone:
                    self._schedule([operation])
            else:
                self._finish(finished)
                batch = batch[count:]

    def _transact(
        self, batch: list[Operation[C]], attempt: Attempt[C]
    ) -> tuple[list[tuple[Operation[C], Done]], int]:
        """Run operations in one transaction, until the batch ends or other replicas have waited long enough.

        It returns those that have finished, and how many have run. The others that have run are parked.
        """
        finished, waiting, health = [], [], metrics.VITALS.database
        with ExitStack() as transaction:
            with health.waiting("a transaction has not begun; the server is slow, or a lock is held"):
                cycle = transaction.enter_context(self._frontend.begin(batch))
            attempt.begun, deadline = True, time.monotonic() + _LONGEST_TRANSACTION_SECONDS
            for operation in batch:
                attempt.running, operation.began_at = operation, time.monotonic()
                try:
                    finished.append((operation, self._schedule_one(operation, cycle)))
                except Wait as wait:
                    waiting.append((operation, wait.with_traceback(None), self._frontend.ledger.changes))
                operation.decided_at = time.monotonic()
                if operation.decided_at > deadline:
                    break
            attempt.running = None
            with health.waiting("a commit has not been answered"):
                transaction.close()
        health.answered()
        for operation, parked, ledger_changes in waiting:
            operation.disconnects, operation.backoff = 0, 0.0
            self._waiting.park(operation, parked, ledger_changes)
        return finished, len(finished) + len(waiting)

    def _schedule_one(self, operation: Operation[C], cycle: C) -> Done:
        why = f"{plain(operation.message.method)} is waiting for SQL or a plugin; SIGUSR2 shows which"
        with metrics.VITALS.scheduling_thread.waiting(why):
            if operation.error is not None:
                return operation.fail(cycle, operation.error)
            try:
                return operation.schedule(cycle)
            except RemoteError as error:
                return operation.fail(cycle, error)

    def _wait_until_sent(self, batch: list[Operation[C]]) -> None:
        """A crash while sending must count against these requests too."""
        deadline = time.monotonic() + _LONGEST_SEND_SECONDS
        receipts = [o.receipt for o in batch if o.receipt and o not in self._waiting]
        while any(receipt.pending for receipt in receipts) and time.monotonic() < deadline:
            if self._closing.wait(0.002):
                return

    # On a blocking operation's own thread.

    def _serve_blocking(self, operation: BlockingOperation[C], message_lock: threading.Semaphore) -> None:
        message = operation.message
        try:
            with message_lock, ExitStack() as redelivery:
                if message.redelivered:
                    crashes = self._redeliveries.crashes([message]).get(message.id, 0)
                    if rejection := self._redeliveries.reject_if_poison(operation, crashes):
                        self._finish([(operation, rejection)])
                        return
                    redelivery.enter_context(self._crash_suspect_lock if crashes else nullcontext())
                    redelivery.enter_context(self._redeliveries.counting_a_crash([message], crashes))
                if (done := self._run_blocking(operation)) is not None:
                    self._finish([(operation, done)])
        finally:
            self.blocking.remove(operation)

    def _run_blocking(self, operation: BlockingOperation[C]) -> Done | None:
        """Return the operation's result or its failure, or None if the broker will redeliver it."""
        operation.began_at = time.monotonic()
        if operation.error is None:
            self._decode(operation)
        while (error := operation.error) is None:
            try:
                if not isinstance(result := self._gather_schedule_bind(operation), Retry):
                    return result
                time.sleep(result.pause)
            except Interrupted:
                extra = {"context": operation.message.identity()}
                LOG.debug("Request interrupted; the broker will redeliver it", extra=extra)
                return None
            except Exception as failure:
                operation.set_error(failure)
        failing = self._queue.transact(operation.message.method, partial(operation.fail, error=error))
        return Done(operation.message.reply_failure(error)) if failing.exception() else failing.result()

    def _gather_schedule_bind(self, operation: BlockingOperation[C]) -> Done | Retry:
        try:
            if (done := operation.gather()) is not None:
                return done
            self._queue.transact(operation.message.method, operation.schedule).result()
            operation.decided_at = time.monotonic()
            return operation.bind()
        except Exception as error:
            return operation.recover(error)

    def send_call_heartbeats(self) -> None:
        """Keep the callers of blocking operations waiting: each gives up after its `heartbeat_timeout`."""
        now = time.monotonic()
        for operation in list(self.blocking):
            timeout = operation.message.heartbeat_timeout
            if timeout and now > operation.heartbeat_at + timeout / 3 and operation.is_held:
                operation.heartbeat_at = now
                self._settle([(None, operation.message.reply(None, ending=False))])

    # On either.

    def _finish(self, finished: Sequence[tuple[BaseOperation[C], Done]]) -> None:
        self._settle([(operation.receipt, done.send) for operation, done in finished])
        now = time.monotonic()
        for operation, done in finished:
            if operation.receipt is not None:
                began, decided = operation.began_at or now, operation.decided_at or now
                metrics.time_request(operation.message.arrived, began, decided, now)
            for step in done.after_commit:
                try:
                    step()
                except Exception:
                    LOG.exception("A step after request %s failed", plain(operation.message.method))
