"""Learn how often each kind of request arrives. Recent requests count more."""

import threading
from abc import abstractmethod
from collections.abc import Hashable, Mapping
from heapq import nlargest
from typing import Annotated, Any, ClassVar, Generic, Protocol, TypeVar

import msgspec

from schedsvc.engine.options import PACKING_HALF_LIFE
from schedsvc.engine.stateful import Learning


class Kind(Hashable, Protocol):
    @property
    def is_particular(self) -> bool:
        """Whether it needs something that only some hosts may have."""


D = TypeVar("D", bound=Kind)
M = TypeVar("M")

_MAX_KINDS = 256
_LONGEST_GAP = 512
# Each new summary makes every cached score stale, so one is made only after a real change in the shares.
_LEAST_DRIFT = 0.1
_Count = Annotated[float, msgspec.Meta(gt=0, lt=1e15)]


class DemandLearner(Learning, Generic[D, M]):
    """Counts requests by their kind D, and keeps `mix`, the summary M of the counts that decisions use."""

    demand_type: ClassVar[type]

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.mix: M | None = None
        self._decay = 0.5 ** (1 / settings[PACKING_HALF_LIFE.dest])
        self._lock = threading.Lock()
        self._counts: dict[D, float] = {}
        self._shares_in_mix: dict[D, float] = {}
        self._since_review = 0
        self._gap = 1
        self._has_new_kinds = False

    @abstractmethod
    def demand_of(self, request: Any, /) -> D | None:
        """Return the request's kind, or None if it takes no capacity."""

    @abstractmethod
    def summarize(self, shares: Mapping[D, float], /) -> M: ...

    def observe(self, request: Any) -> None:
        if (demand := self.demand_of(request)) is None:
            return
        with self._lock:
            is_new = demand not in self._counts and len(self._counts) < _MAX_KINDS
            self._has_new_kinds |= is_new
            self._counts[demand] = self._counts.get(demand, 0) + 1
            self._since_review += 1
            if (is_new and demand.is_particular) or self._since_review >= self._gap:
                self._review()

    def _review(self) -> None:
        decay, self._since_review = self._decay**self._since_review, 0
        commonest = nlargest(_MAX_KINDS, self._counts.items(), key=lambda pair: pair[1])
        self._counts = {demand: count * decay for demand, count in commonest if count * decay > 1e-6}
        total = sum(self._counts.values())
        self._gap = min(int(total) // 2 + 1, _LONGEST_GAP)
        shares = {demand: count / total for demand, count in self._counts.items()}
        drift = sum(abs(share - self._shares_in_mix.get(demand, 0)) for demand, share in shares.items())
        if shares and (self._has_new_kinds or drift > _LEAST_DRIFT):
            self._shares_in_mix, self.mix, self._has_new_kinds = shares, self.summarize(shares), False

    def saved_state(self) -> object:
        with self._lock:
            return msgspec.json.decode(msgspec.json.encode(list(self._counts.items()))) or None

    def restore_state(self, state: object) -> None:
        pairs: Any = list[tuple[self.demand_type, _Count]]  # type: ignore[name-defined]
        counts = dict(msgspec.convert(state, pairs))
        with self._lock:
            self._counts, self._has_new_kinds = counts, True
            self._review()
