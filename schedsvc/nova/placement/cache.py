"""Cache Placement's allocation candidates. Plain queries that differ only in amounts share an entry."""

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from schedsvc.compute.query.model import Query
from schedsvc.nova.placement.candidates import AllocationCandidates, compacting_hook
from schedsvc.nova.placement.client import Placement, Unavailable
from schedsvc.service.threads import in_background
from schedsvc.store.database import utcnow

_MAX_ENTRIES = 128
_MOST_CANDIDATES = 300_000
_MOST_QUERIES_AT_ONCE = 8


@dataclass(slots=True)
class _Entry:
    query: Query
    at: float
    future: Future[AllocationCandidates]

    @property
    def response(self) -> AllocationCandidates | None:
        return self.future.result() if self.future.done() and not self.future.exception() else None

    @property
    def failed(self) -> bool:
        return self.future.done() and self.response is None


def _is_no_larger(smaller: Query, larger: Query) -> bool:
    return all(amount <= larger.amounts[name] for name, amount in smaller.amounts.items())


class CandidateCache:
    """A thread-safe cache that queries Placement only when a request needs it, never while idle."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self.traits_kept: frozenset[str] = frozenset()
        """The traits that weighers ask about, which responses keep beside those of their query."""
        self._lock = threading.Lock()
        self._by_shape: OrderedDict[Hashable, list[_Entry]] = OrderedDict()
        self._slots = threading.Semaphore(_MOST_QUERIES_AT_ONCE)

    def get(
        self, query: Query, since: float, max_age: float, exact: bool, limit: int | None, req_id: str | None
    ) -> AllocationCandidates:
        """Return a response requested at `since` or later. With `exact`, it is for these very amounts."""
        with self._lock:
            entry = self._find(query, since, max_age, exact, limit, req_id)
        response = entry.future.result()
        if response.flat or response.query.amounts == query.amounts:
            return response
        return self.get(query, since, max_age, True, limit, req_id)

    def _find(
        self, query: Query, since: float, max_age: float, exact: bool, limit: int | None, req_id: str | None
    ) -> _Entry:
        key = (query.shape, limit is None)
        entries = self._by_shape[key] = [each for each in self._by_shape.pop(key, ()) if not each.failed]
        sharing = not exact and all(each.response.flat for each in entries if each.response)
        usable = [
            each
            for each in reversed(entries)
            if each.at >= since
            and (_is_no_larger(each.query, query) if sharing else each.query.amounts == query.amounts)
        ]

        def start_fetch(to_fetch: Query) -> _Entry:
            fetch = partial(self._fetch, to_fetch, limit, req_id)
            entries.append(_Entry(to_fetch, time.monotonic(), in_background("placement", fetch)))
            return entries[-1]

        found = next((each for each in usable if each.response), None) or next(reversed(usable), None)
        if found is None:
            seen = [each.query.amounts for each in entries] if sharing else []
            least = {
                name: min([amount, *(each[name] for each in seen)]) for name, amount in query.amounts.items()
            }
            found = start_fetch(query if least == query.amounts else query.with_amounts(least))
        elif found is usable[0] and found.response and max_age and time.monotonic() > found.at + max_age / 2:
            start_fetch(found.query)
        self._trim(entries)
        return found

    def _fetch(self, query: Query, limit: int | None, request_id: str | None) -> AllocationCandidates:
        with self._slots:
            at, on = time.monotonic(), utcnow()
            query_string = f"{query}&limit={limit}" if limit else str(query)
            hook = compacting_hook(query, self.traits_kept)
            body = self._placement.candidates(query_string, request_id, hook)
            try:
                return AllocationCandidates(query, body, at, on)
            except (LookupError, TypeError, ValueError, AttributeError):
                raise Unavailable("its list of candidates cannot be read") from None

    def _trim(self, entries: list[_Entry]) -> None:
        newest = {str(each.query.amounts): each for each in entries if each.response}
        kept = [each for each in entries if not each.response or newest.get(str(each.query.amounts)) is each]
        entries[:] = kept[-_MAX_ENTRIES:]
        while len(self._by_shape) > 1 and self._is_overfull():
            self._by_shape.popitem(last=False)

    def _is_overfull(self) -> bool:
        sizes = [
            each.response.size if each.response else 0 for some in self._by_shape.values() for each in some
        ]
        return len(sizes) > _MAX_ENTRIES or sum(sizes) > _MOST_CANDIDATES

    def forget_before(self, moment: float) -> None:
        with self._lock:
            for key, entries in list(self._by_shape.items()):
                entries[:] = [each for each in entries if each.at >= moment]
                if not entries:
                    del self._by_shape[key]
