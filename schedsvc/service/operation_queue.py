"""The tasks that wait for the deciding thread."""

from __future__ import annotations

import logging
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from schedsvc.service.loop import Operation

LOG = logging.getLogger(__name__)

T = TypeVar("T")

RECHECK_SECONDS = 0.2
# Two, because it takes a pair of reports to end a claim.
_KEPT_OF_A_SERIES = 2
_KEPT_OF_OTHER_FANOUTS = 10_000
_OTHER_FANOUTS = object()


class OperationQueue(Generic[T]):
    """It stays bounded through an outage of any length. `add` is for any thread, the rest for one.

    The broker's prefetch bounds requests. Of a series, such as one backend's reports, only the newest
    are kept. A job of our own that is in no series is never dropped, because its caller may wait for it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests: deque[Operation[T]] = deque()
        self._updates: OrderedDict[Operation[T], Hashable] = OrderedDict()
        """Fanouts and jobs of our own, each with its series."""
        self._series: dict[Hashable, deque[Operation[T]]] = {}
        self._recheck_at = 0.0
        self.postponed: list[Operation[T]] = []
        self.lost_fanouts = 0

    @property
    def has_work(self) -> bool:
        return bool(self._updates or self._requests)

    def add(self, task: Operation[T]) -> None:
        with self._lock:
            if task.receipt is not None:
                self._requests.append(task)
                return
            series = task.series or (_OTHER_FANOUTS if task.message.fanout else None)
            self._updates[task] = series
            if series is not None:
                self._keep_newest(series, task)

    def _keep_newest(self, series: Hashable, task: Operation[T]) -> None:
        members = self._series.setdefault(series, deque())
        members.append(task)
        if len(members) > (_KEPT_OF_OTHER_FANOUTS if series is _OTHER_FANOUTS else _KEPT_OF_A_SERIES):
            del self._updates[members.popleft()]
            if series is _OTHER_FANOUTS:
                if not self.lost_fanouts:
                    LOG.warning("Dropping the oldest fanout messages: %d are waiting", len(members))
                self.lost_fanouts += 1

    def take(self, most: int) -> list[Operation[T]]:
        """Up to that many updates, and then as many requests."""
        with self._lock:
            if self.postponed and (now := time.monotonic()) >= self._recheck_at:
                self._recheck_at = now + RECHECK_SECONDS
                self._requests.extend(task for task in self.postponed if task.not_before <= now)
                self.postponed = [task for task in self.postponed if task.not_before > now]
            updates = [self._take_update() for _ in range(min(len(self._updates), most))]
            return updates + [self._requests.popleft() for _ in range(min(len(self._requests), most))]

    def _take_update(self) -> Operation[T]:
        task, series = self._updates.popitem(last=False)
        if series is not None:
            self._series[series].popleft()
            if not self._series[series]:
                del self._series[series]
        return task

    def forget_returned(self) -> None:
        """Each lost connection to the broker leaves a copy of every request that it will deliver again."""
        with self._lock:
            self._requests = deque(task for task in self._requests if task.is_ours)
