"""Cache Placement's responses to whole queries: those that `ProviderCache` cannot or must not answer."""

import threading
import time
from collections import OrderedDict
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from schedsvc.compute.query.model import Query
from schedsvc.nova.placement.candidates import AllocationCandidates, from_response
from schedsvc.nova.placement.client import Placement, reading_response
from schedsvc.nova.placement.summaries import compacting_hook
from schedsvc.service.threads import in_background
from schedsvc.store.database import utcnow

_MAX_QUERIES = 128
_MOST_CANDIDATES = 100_000
_MOST_QUERIES_AT_ONCE = 8


@dataclass(slots=True)
class _Entry:
    at: float
    future: Future[AllocationCandidates]

    @property
    def response(self) -> AllocationCandidates | None:
        return self.future.result() if self.future.done() and not self.future.exception() else None


class CandidateCache:
    """A thread-safe cache that queries Placement only when a request needs it."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._lock = threading.Lock()
        self._by_query: OrderedDict[tuple[str, bool], list[_Entry]] = OrderedDict()
        """By the query and whether it had no limit, the newest response and the requests under way."""
        self._slots = threading.Semaphore(_MOST_QUERIES_AT_ONCE)

    def get(
        self, query: Query, since: float, max_age: float, limit: int | None, req_id: str | None
    ) -> AllocationCandidates:
        """Return a response requested at `since` or later. One that is half `max_age` old is renewed."""
        key, now = (str(query), limit is None), time.monotonic()
        with self._lock:
            entries = self._by_query[key] = _without_obsolete(self._by_query.pop(key, []))
            usable = [each for each in entries if each.at >= since]
            if not usable or (max_age and usable[-1].response and now > usable[-1].at + max_age / 2):
                fetch = partial(self._fetch, query, limit, req_id)
                entries.append(_Entry(now, in_background("placement", fetch)))
            found = usable[0] if usable else entries[-1]
            self._trim()
        return found.future.result()

    def newer_than(self, query: Query, moment: float) -> AllocationCandidates | None:
        """Return an unlimited response that was requested after that moment, without waiting for one."""
        with self._lock:
            entries = self._by_query.get((str(query), True), [])
            return next(filter(None, (each.response for each in reversed(entries) if each.at > moment)), None)

    def _fetch(self, query: Query, limit: int | None, request_id: str | None) -> AllocationCandidates:
        with self._slots:
            at, on = time.monotonic(), utcnow()
            query_string = f"{query}&limit={limit}" if limit else str(query)
            body = self._placement.candidates(query_string, request_id, compacting_hook())
            with reading_response("candidates"):
                return from_response(query, body, at, on)

    def _trim(self) -> None:
        responses = (each.response for entries in self._by_query.values() for each in entries)
        size = sum(response.size for response in responses if response)
        while len(self._by_query) > 1 and (len(self._by_query) > _MAX_QUERIES or size > _MOST_CANDIDATES):
            size -= sum(each.response.size for each in self._by_query.popitem(last=False)[1] if each.response)

    def forget_before(self, moment: float) -> None:
        with self._lock:
            for key, entries in list(self._by_query.items()):
                entries[:] = [each for each in entries if each.at >= moment]
                if not entries:
                    del self._by_query[key]


def _without_obsolete(entries: list[_Entry]) -> list[_Entry]:
    newest = max((index for index, each in enumerate(entries) if each.response), default=0)
    return [each for each in entries[newest:] if each.response or not each.future.done()]
