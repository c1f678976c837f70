"""The operations that are ready for the scheduling thread."""

import logging
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from typing import Generic, TypeVar

from schedsvc.service.long_jobs import LongJobs
from schedsvc.service.operation import C, Job, Operation

LOG = logging.getLogger(__name__)

T = TypeVar("T")

# It takes two reports from a backend to end a claim.
_KEPT_OF_A_SERIES = 2
_KEPT_OF_OTHER_FANOUTS = 10_000
_OTHER_FANOUTS = object()


class OperationQueue(Generic[C]):
    """A queue that stays bounded through an outage of any length. Any thread may add to it.

    The broker's prefetch bounds the requests. Of a series, such as one backend's reports, only the newest
    are kept. A job is never dropped, because its caller may be waiting for it.
    """

    def __init__(self) -> None:
        self.lost_fanouts = 0
        self.wake = threading.Event()
        """Set whenever the scheduling thread has something new to look at."""
        self.long_jobs = LongJobs(self.wake)
        self._lock = threading.Lock()
        self._requests: deque[Operation[C]] = deque()
        self._updates: OrderedDict[Operation[C], Hashable] = OrderedDict()
        """Fanouts and jobs, each with its series."""
        self._series: dict[Hashable, deque[Operation[C]]] = {}

    def transact(self, name: str, work: Callable[[C], T]) -> Future[T]:
        """Run `work` in the ledger's transaction, however long the database is away.

        The rules of `Operation.schedule` apply. The result is set once the transaction has committed.
        """
        self.add(job := Job(name, work))
        return job.result

    def add(self, operation: Operation[C]) -> None:
        with self._lock:
            if operation.receipt is not None:
                self._requests.append(operation)
            else:
                series = operation.series or (_OTHER_FANOUTS if operation.message.fanout else None)
                self._updates[operation] = series
                if series is not None:
                    self._keep_newest(series, operation)
        self.wake.set()

    def add_again(self, operations: Iterable[Operation[C]]) -> None:
        """Queue operations that have waited. They no longer belong to a series."""
        with self._lock:
            self._requests.extend(operations)

    def _keep_newest(self, series: Hashable, operation: Operation[C]) -> None:
        members = self._series.setdefault(series, deque())
        members.append(operation)
        if len(members) > (_KEPT_OF_OTHER_FANOUTS if series is _OTHER_FANOUTS else _KEPT_OF_A_SERIES):
            del self._updates[members.popleft()]
            if series is _OTHER_FANOUTS:
                if not self.lost_fanouts:
                    LOG.warning("Dropping the oldest fanout messages: %d are waiting", len(members))
                self.lost_fanouts += 1

    def take(self, most: int) -> list[Operation[C]]:
        """Return up to that many fanouts and jobs, followed by up to that many requests."""
        with self._lock:
            updates = [self._take_update() for _ in range(min(len(self._updates), most))]
            return updates + [self._requests.popleft() for _ in range(min(len(self._requests), most))]

    def _take_update(self) -> Operation[C]:
        operation, series = self._updates.popitem(last=False)
        if series is not None:
            self._series[series].popleft()
            if not self._series[series]:
                del self._series[series]
        return operation

    def drop_returned(self) -> None:
        """Drop the requests that the broker has taken back. Each lost connection leaves a copy of them."""
        with self._lock:
            self._requests = deque(operation for operation in self._requests if operation.is_held)
