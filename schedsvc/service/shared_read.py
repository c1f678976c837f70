"""Run one read at a time, and share its result with every caller for whom it is recent enough."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import partial
from typing import Generic, TypeVar

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class SharedRead(Generic[T]):
    def __init__(self, name: str, read: Callable[[], T]) -> None:
        self.began = -float("inf")
        """When the last good read began, by the monotonic clock."""
        self.took = 0.0
        self.tried_at = -float("inf")
        """When the last read began, whether or not it succeeded."""
        self._name = name
        self._read = read
        self._lock = threading.Lock()
        self._done: Future[T] | None = None
        self._running: tuple[float, Future[T]] | None = None
        self._next: Future[T] | None = None

    @property
    def busy(self) -> bool:
        return self._running is not None

    @property
    def last(self) -> T | None:
        """The result of the last good read, however old."""
        return None if self._done is None else self._done.result()

    def since(self, moment: float) -> Future[T]:
        """Return the result of a read that began at `moment` or later. A failure is not cached."""
        with self._lock:
            if self._done is not None and self.began >= moment:
                return self._done
            if self._running is None:
                self._running = (time.monotonic(), Future())
                threading.Thread(target=self._loop, name=self._name, daemon=True).start()
                return self._running[1]
            if self._running[0] >= moment:
                return self._running[1]
            self._next = self._next or Future()
            return self._next

    def _loop(self) -> None:
        running = self._running
        while running is not None:
            began, future = running
            self.tried_at = began
            try:
                result = self._read()
            except Exception as error:
                running = self._advance()
                future.set_exception(error)
            else:
                with self._lock:
                    self._done, self.began, self.took = future, began, time.monotonic() - began
                running = self._advance()
                future.set_result(result)

    def _advance(self) -> tuple[float, Future[T]] | None:
        with self._lock:
            self._running = None if self._next is None else (time.monotonic(), self._next)
            self._next = None
            return self._running


class SharedReads(Generic[K, T]):
    """A `SharedRead` for each key. Only the `most` recently used are kept."""

    def __init__(self, name: str, read: Callable[[K], T], most: int) -> None:
        self._name, self._read, self._most = name, read, most
        self._lock = threading.Lock()
        self._by_key: OrderedDict[K, SharedRead[T]] = OrderedDict()

    def of(self, key: K) -> SharedRead[T]:
        with self._lock:
            read = self._by_key.pop(key, None) or SharedRead(self._name, partial(self._read, key))
            self._by_key[key] = read
            if len(self._by_key) > self._most:
                self._by_key.popitem(last=False)
        return read

    def items(self) -> list[tuple[K, SharedRead[T]]]:
        """Return the keys and their reads, the most recently used last."""
        with self._lock:
            return list(self._by_key.items())
