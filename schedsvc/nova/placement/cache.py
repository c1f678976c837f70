"""Placement's recent answers. Plain queries that differ only in their amounts share one."""

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from schedsvc.compute.query.model import Query
from schedsvc.nova.placement.candidates import AllocationCandidates, slimmer
from schedsvc.nova.placement.client import Placement, Unavailable
from schedsvc.service.threads import in_background
from schedsvc.store.database import utcnow

_MOST_ANSWERS = 128
_MOST_CANDIDATES = 300_000
_MOST_QUERIES_AT_ONCE = 8


@dataclass(slots=True)
class _Asked:
    query: Query
    at: float
    future: Future[AllocationCandidates]

    @property
    def answer(self) -> AllocationCandidates | None:
        return self.future.result() if self.future.done() and not self.future.exception() else None

    @property
    def failed(self) -> bool:
        return self.future.done() and self.answer is None


def _within(smaller: Query, larger: Query) -> bool:
    return all(amount <= larger.amounts[name] for name, amount in smaller.amounts.items())


class CandidateCache:
    """Safe from any thread. Nothing is asked unless a request wants it, so an idle cache costs nothing."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._lock = threading.Lock()
        self._by_shape: OrderedDict[Hashable, list[_Asked]] = OrderedDict()
        self._slots = threading.Semaphore(_MOST_QUERIES_AT_ONCE)

    def get(
        self,
        query: Query,
        since: float,
        max_age: float,
        exact: bool,
        limit: int | None,
        request_id: str | None,
    ) -> AllocationCandidates:
        """An answer asked for at `since` or later. With `exact`, for these very amounts."""
        with self._lock:
            asked = self._find(query, since, max_age, exact, limit, request_id)
        answer = asked.future.result()
        if answer.flat or answer.query.amounts == query.amounts:
            return answer
        return self.get(query, since, max_age, True, limit, request_id)

    def _find(
        self,
        query: Query,
        since: float,
        max_age: float,
        exact: bool,
        limit: int | None,
        request_id: str | None,
    ) -> _Asked:
        key = (query.shape, limit is None)
        listed = self._by_shape[key] = [each for each in self._by_shape.pop(key, ()) if not each.failed]
        sharing = not exact and all(each.answer.flat for each in listed if each.answer)
        usable = [
            each
            for each in reversed(listed)
            if each.at >= since
            and (_within(each.query, query) if sharing else each.query.amounts == query.amounts)
        ]

        def ask(what: Query) -> _Asked:
            now = time.monotonic()
            listed.append(
                _Asked(what, now, in_background("placement", partial(self._ask, what, limit, request_id)))
            )
            return listed[-1]

        found = next((each for each in usable if each.answer), None) or next(reversed(usable), None)
        if found is None:
            seen = [each.query.amounts for each in listed] if sharing else []
            least = {
                name: min([amount, *(each[name] for each in seen)]) for name, amount in query.amounts.items()
            }
            found = ask(query if least == query.amounts else query.with_amounts(least))
        elif found is usable[0] and found.answer and max_age and time.monotonic() > found.at + max_age / 2:
            ask(found.query)
        self._trim(listed)
        return found

    def _ask(self, query: Query, limit: int | None, request_id: str | None) -> AllocationCandidates:
        with self._slots:
            at, on = time.monotonic(), utcnow()
            asked = f"{query}&limit={limit}" if limit else str(query)
            body = self._placement.candidates(asked, request_id, slimmer(query))
            try:
                return AllocationCandidates(query, body, at, on)
            except (LookupError, TypeError, ValueError, AttributeError):
                raise Unavailable("its list of candidates cannot be read") from None

    def _trim(self, listed: list[_Asked]) -> None:
        newest = {str(each.query.amounts): each for each in listed if each.answer}
        kept = [each for each in listed if not each.answer or newest.get(str(each.query.amounts)) is each]
        listed[:] = kept[-_MOST_ANSWERS:]
        while len(self._by_shape) > 1 and self._is_overfull():
            self._by_shape.popitem(last=False)

    def _is_overfull(self) -> bool:
        sizes = [each.answer.size if each.answer else 0 for some in self._by_shape.values() for each in some]
        return len(sizes) > _MOST_ANSWERS or sum(sizes) > _MOST_CANDIDATES

    def forget_before(self, moment: float) -> None:
        with self._lock:
            for key, listed in list(self._by_shape.items()):
                listed[:] = [each for each in listed if each.at >= moment]
                if not listed:
                    del self._by_shape[key]
