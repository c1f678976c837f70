"""Background threads, for work that must never hold up a request."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

import tenacity

from schedsvc.store.database import brief, is_conflict, retrying

LOG = logging.getLogger(__name__)

T = TypeVar("T")

_RETRY_SECONDS = 10
_CONFLICT_TRIES = 4
_WARNING_INTERVAL = 60


def in_background(name: str, work: Callable[[], T]) -> Future[T]:
    """Run `work` on a new daemon thread, so that a read that hangs cannot even delay the exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return future


class DaemonExecutor:
    """A thread pool for blocking calls. Unlike ThreadPoolExecutor, it never delays the process's exit."""

    def __init__(self, name: str, max_workers: int) -> None:
        self._name = name
        self._unstarted = threading.Semaphore(max_workers)
        self._idle = threading.Semaphore(0)
        self._queue: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._queue.put((future, work))
        if not self._idle.acquire(blocking=False) and self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._loop, name=self._name, daemon=True).start()
        return future

    def _loop(self) -> None:
        while True:
            future, work = self._queue.get()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)
            del future, work
            self._idle.release()


def every(seconds: float, name: str, work: Callable[[], object], stopping: threading.Event) -> None:
    """Run `work` now and then at that interval, on its own thread. A failure is retried sooner."""

    def loop() -> None:
        failing = False
        # Replicas do the same periodic work. With one `host` for all, even their heartbeats share a row.
        through_conflicts = retrying(is_conflict, tenacity.wait_random(0, 0.1), tries=_CONFLICT_TRIES)
        while not stopping.is_set():
            try:
                through_conflicts(work)
                if failing:
                    LOG.info("The %s works again", name)
                failing = False
            except Exception as error:
                if not failing:
                    LOG.warning("The %s failed, and will be retried: %s", name, brief(error))
                failing = True
            stopping.wait(min(seconds, _RETRY_SECONDS) if failing else seconds)

    threading.Thread(target=loop, name=name, daemon=True).start()


class Spool(Generic[T]):
    """A bounded queue with its own thread. Items that overflow it or fail are counted and dropped."""

    def __init__(
        self,
        name: str,
        handle: Callable[[Sequence[T]], None],
        batch: int = 1,
        batch_wait: float = 0,
        limit: int = 10_000,
    ) -> None:
        self.lost = 0
        self._name = name
        self._handle = handle
        self._batch = batch
        self._batch_wait = batch_wait
        self._queue: queue.Queue[T] = queue.Queue(limit)
        self._next_warning = 0.0
        threading.Thread(target=self._loop, name=name, daemon=True).start()

    def put(self, item: T) -> None:
        try:
            self._queue.put_nowait(item)
        except queue.Full:
            self._lose(1, "too many are waiting")

    def drain(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while self._queue.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.01)

    def _loop(self) -> None:
        while True:
            items = [self._queue.get()]
            if self._batch_wait and self._queue.qsize() < self._batch:
                time.sleep(self._batch_wait)
            while len(items) < self._batch and not self._queue.empty():
                items.append(self._queue.get())
            try:
                self._handle(items)
            except Exception as error:
                self._lose(len(items), brief(error))
            for _ in items:
                self._queue.task_done()

    def _lose(self, count: int, why: str) -> None:
        self.lost += count
        if (now := time.monotonic()) >= self._next_warning:
            self._next_warning = now + _WARNING_INTERVAL
            LOG.warning("%d %s lost since start: %s", self.lost, self._name, why)


def call_each(calls: Sequence[Callable[[], None]]) -> None:
    for call in calls:
        call()
