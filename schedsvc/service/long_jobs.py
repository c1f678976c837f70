"""Computations that are too long for the ledger's transaction, such as planning 500 servers.

Plugins may only be called from the scheduling thread, so these jobs run there too, between transactions. At
its checkpoints a job pauses for the requests that are waiting, and for any job of a higher priority.
"""

import enum
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar

from schedsvc.engine import checkpoints

T = TypeVar("T")

_SECONDS_BETWEEN_PAUSES = 0.003


def cancel_after(cpu_seconds: float) -> AbstractContextManager[None]:
    """Raise `Cancelled` once this thread has used that much processor time since its first checkpoint."""
    deadline: float | None = None

    def check() -> None:
        nonlocal deadline
        now = time.thread_time()
        deadline = now + cpu_seconds if deadline is None else deadline
        if now > deadline:
            raise checkpoints.Cancelled

    return checkpoints.calling(check)


class Priority(enum.IntEnum):
    DIAGNOSIS = 1
    SEVERAL_SERVERS = 2
    ONE_SERVER = 3


class LongJobs:
    """Any thread may submit a job. Those of one priority run one after another, in order."""

    def __init__(self, wake: threading.Event) -> None:
        self._wake = wake
        self._waiting = {each: deque[tuple[Callable[[], Any], Future[Any]]]() for each in Priority}
        self._running = 0
        self._next_pause = 0.0

    def submit(self, priority: Priority, work: Callable[[], T]) -> Future[T]:
        """`work` must use a copy of whatever requests change, since they run while it pauses."""
        result: Future[T] = Future()
        self._waiting[priority].append((work, result))
        self._wake.set()
        return result

    def run_next(self, serve_requests: Callable[[], None]) -> bool:
        """Run the first job that outranks the one that has paused, and return whether there was one."""
        priority = max((each for each, jobs in self._waiting.items() if jobs), default=0)
        if priority <= self._running:
            return False
        work, result = self._waiting[Priority(priority)].popleft()
        paused, self._running = self._running, priority
        try:
            if result.set_running_or_notify_cancel():
                with checkpoints.calling(partial(self._pause, serve_requests)):
                    result.set_result(work())
        except Exception as error:
            result.set_exception(error)
        finally:
            self._running = paused
        return True

    def _pause(self, serve_requests: Callable[[], None]) -> None:
        if time.monotonic() > self._next_pause:
            with checkpoints.calling(None):
                serve_requests()
            self._next_pause = time.monotonic() + _SECONDS_BETWEEN_PAUSES
