"""Run the look-ups of filters and weighers outside the scheduling thread."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from schedsvc.engine.policy import Policy
from schedsvc.engine.text import describe
from schedsvc.service.waiting import Wait, blocking

LOG = logging.getLogger(__name__)

T = TypeVar("T")

LONGEST_WAIT = 30.0


class DaemonExecutor:
    """A thread pool for blocking calls. Unlike ThreadPoolExecutor, it never delays the process's exit."""

    def __init__(self, name: str, most: int) -> None:
        self._name = name
        self._unstarted = threading.Semaphore(most)
        self._idle = threading.Semaphore(0)
        self._queue: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()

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


_LOOKUPS = DaemonExecutor("lookups", 8)


awaited = blocking


class PluginLookups:
    """One request's look-ups. One that fails or takes too long is left out of the result."""

    def __init__(self) -> None:
        self._policy: Policy[Any, Any] | None = None
        self._running: list[tuple[str, object, Future[Any]]] = []
        self._deadline = 0.0

    def gathered(
        self, policy: Policy[Any, Any], request: object, hosts: Callable[[], Sequence[str]]
    ) -> dict[object, Any]:
        """Return the value for `request.gathered`. It raises `Wait` while a look-up is running."""
        if policy is not self._policy:
            self._start(policy, request, hosts)
        unfinished = [future for *_, future in self._running if not future.done()]
        if unfinished and (seconds := self._deadline - time.monotonic()) > 0:
            raise Wait(seconds, futures=unfinished)
        found = {}
        for name, plugin, future in list(self._running):
            try:
                found[plugin] = future.result(0)
            except Exception as error:
                future.cancel()
                self._running.remove((name, plugin, future))
                LOG.warning("The look-up of %s failed: %s", name, describe(error))
        return found

    def _start(self, policy: Policy[Any, Any], request: object, hosts: Callable[[], Sequence[str]]) -> None:
        self._policy, self._running = policy, []
        self._deadline = time.monotonic() + LONGEST_WAIT
        for name, plugin in (*policy.filters, *policy.weighers):
            try:
                lookup = plugin.lookup(request)
            except Exception as error:
                LOG.warning("The look-up of %s failed: %s", name, describe(error))
                continue
            if lookup is not None:
                self._running.append((name, plugin, _LOOKUPS.submit(partial(lookup, hosts()))))
