"""Track the services that requests need. One that is down or slow shows in the log, /readyz and metrics."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from schedsvc.rpc.server import Blockage

LOG = logging.getLogger(__name__)

SLOW_SECONDS = 5.0
_REPEAT_WARNING_SECONDS = 60


class Condition:
    """A readiness condition. `metrics.depends_on` registers it."""

    def __init__(
        self,
        name: str,
        problem: str,
        find_blockage: Callable[[], Blockage | None],
        tolerance: float = SLOW_SECONDS,
    ) -> None:
        """`problem` begins the warning. Other threads call `find_blockage`, which must not block."""
        self.name = name
        self._problem = problem
        self._find_blockage = find_blockage
        self._tolerance = tolerance
        self._warned_at: float | None = None

    @property
    def ready(self) -> bool:
        blockage = self._find_blockage()
        return blockage is None or not (blockage.down or blockage.seconds >= self._tolerance)

    @property
    def blocked_seconds(self) -> float:
        return blockage.seconds if (blockage := self._find_blockage()) else 0.0

    def log_changes(self) -> None:
        """Log a delay and its end. The main thread calls this, because a blocked thread cannot log."""
        blockage, now = self._find_blockage(), time.monotonic()
        if blockage and blockage.seconds >= self._tolerance:
            if self._warned_at is None or now - self._warned_at >= _REPEAT_WARNING_SECONDS:
                self._warned_at = now
                LOG.warning("%s for %d s: %s", self._problem, blockage.seconds, blockage.why)
        elif self._warned_at is not None and self.ready:
            self._warned_at = None
            LOG.info("The readiness condition `%s` holds again", self.name)


class Dependency(Condition):
    """A service whose callers report whether it answers. Any thread may use it."""

    def __init__(self, name: str, title: str) -> None:
        """`name` is its condition in /readyz, and `title` is what the log calls it, such as `Placement`."""
        super().__init__(name, f"Requests have been held up by {title}", self._blockage)
        self._lock = threading.Lock()
        self._waits: dict[object, tuple[float, str]] = {}
        self._failure: Blockage | None = None
        self._answered_at = -math.inf

    @contextmanager
    def waiting(self, why: str) -> Iterator[None]:
        """Wrap a call that may hang. `why` says, for the warning, what has not been answered."""
        key = object()
        with self._lock:
            self._waits[key] = time.monotonic(), why
        try:
            yield
        finally:
            with self._lock:
                del self._waits[key]

    def failed(self, why: str) -> None:
        """Count the service as down, until `answered` is called."""
        self._note(Blockage(time.monotonic(), why, down=True))

    def still_waiting(self, why: str, since: float) -> None:
        """A call that began then has timed out and will be repeated, so the wait lasts until `answered`."""
        self._note(Blockage(since, why))

    def _note(self, blockage: Blockage) -> None:
        with self._lock:
            self._failure = blockage._replace(since=(self._failure or blockage).since)

    def answered(self) -> None:
        with self._lock:
            self._failure, self._answered_at = None, time.monotonic()

    @property
    def seconds_since_answer(self) -> float:
        return time.monotonic() - self._answered_at

    def _blockage(self) -> Blockage | None:
        """One slow call does not count while other calls are being answered."""
        with self._lock:
            if self._failure or not self._waits:
                return self._failure
            since, why = min(self._waits.values())
            return Blockage(max(since, self._answered_at), why)
