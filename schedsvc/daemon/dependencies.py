"""The servers that requests wait for. One that is down or slow shows in the log, /readyz and the metrics."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

LOG = logging.getLogger(__name__)

SLOW_SECONDS = 5.0
_REPEAT_WARNING_SECONDS = 60


class Dependency:
    """Safe from any thread. `metrics.depends_on` puts it under watch."""

    def __init__(self, name: str, title: str) -> None:
        """`name` is its condition in /readyz, and `title` is what the log calls it, such as `the broker`."""
        self.name = name
        self._title = title
        self._lock = threading.Lock()
        self._waits: dict[object, tuple[float, str]] = {}
        self._failure: tuple[float, str] | None = None
        self._answered_at = -math.inf
        self._warned_at: float | None = None

    @contextmanager
    def waiting(self, why: str) -> Iterator[None]:
        """Around a call that may hang. `why` is for the warning: what has not been answered."""
        key = object()
        with self._lock:
            self._waits[key] = time.monotonic(), why
        try:
            yield
        finally:
            with self._lock:
                del self._waits[key]

    def failed(self, why: str) -> None:
        """It counts as down from now until `answered`."""
        with self._lock:
            self._failure = (self._failure[0] if self._failure else time.monotonic()), why

    def answered(self) -> None:
        with self._lock:
            self._failure, self._answered_at = None, time.monotonic()

    @property
    def seconds_since_answer(self) -> float:
        return time.monotonic() - self._answered_at

    @property
    def ready(self) -> bool:
        return self._failure is None and self.blocked_seconds < SLOW_SECONDS

    @property
    def blocked_seconds(self) -> float:
        """For how long it has been down, or has answered nothing while a call was waiting."""
        return self._blockage()[0]

    def _blockage(self) -> tuple[float, str]:
        with self._lock:
            since, why = self._failure or min(self._waits.values(), default=(math.inf, ""))
            return max(0.0, time.monotonic() - max(since, self._answered_at)), why

    def log_changes(self) -> None:
        """From one thread, at least once a second. The threads that wait cannot speak for themselves."""
        (seconds, why), now = self._blockage(), time.monotonic()
        if seconds >= SLOW_SECONDS:
            if self._warned_at is None or now - self._warned_at >= _REPEAT_WARNING_SECONDS:
                self._warned_at = now
                LOG.warning("Requests have been held up by %s for %d s: %s", self._title, seconds, why)
        elif self._warned_at is not None and self.ready:
            self._warned_at = None
            LOG.info("Requests are no longer held up by %s", self._title)
