"""Explains why stock chose differently, by scheduling again on the inputs that stock may have had.

An explanation is accepted only if scheduling on those inputs gives stock's answer.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Generic, Protocol

import numpy as np

from schedsvc.engine.contracts import R
from schedsvc.engine.filtering import Observer
from schedsvc.engine.fleet import Floats, H, Hosts
from schedsvc.engine.policy import Policy
from schedsvc.engine.record import PLUGIN_ERROR, Record
from schedsvc.engine.trace import DecisionTrace
from schedsvc.engine.weighing import Handler
from schedsvc.shadow.verdicts import AGREED, INVALID_HOST, TIE, Assessment, Verdict

_MAX_REPLAYS = 500
_RANDOM = {"ChanceWeigher", "Chance"}
_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True)
class ReplayResult:
    """One of our decisions, and whether it is consistent with stock's."""

    record: Record
    matches_stock: bool  # Stock's host won or could have won, or both schedulers refused.

    @classmethod
    def of(
        cls, policy: Policy[H, R], record: Record, passing: Hosts[H], totals: Floats | None, stock: str | None
    ) -> "ReplayResult":
        if stock is None or totals is None or not len(passing):
            return cls(record, stock == record.chosen)
        scores = totals[passing.named([stock])]
        random = policy.handler is Handler.STOCHASTIC or any(name in _RANDOM for name, _ in policy.weighers)
        eligible = len(passing) if random else policy.subset_size
        return cls(record, bool(len(scores) and np.sum(totals > scores[0] + _ROUNDING) < eligible))


Decide = Callable[[Observer | None], ReplayResult]
Variant = tuple[Assessment | None, Decide]
"""An explanation to report, and a function that schedules the request as stock may have read it."""


@dataclass(frozen=True, slots=True)
class HostVersion(Generic[H]):
    """A state in which stock may have seen a host (None if absent), and the explanation if it matches."""

    host: H | None
    explanation: Assessment | None = None


class MutableFleet(Protocol[H]):  # type: ignore[misc]
    def put(self, host: H, place: tuple[int, int] | None = None) -> None: ...

    def remove(self, name: str) -> None: ...


class Replay(Generic[H]):
    """Replays decisions on `fleet`, which the `Decide` functions read and nothing else may change."""

    def __init__(self, fleet: MutableFleet[H]) -> None:
        self._fleet = fleet
        self._loaded: dict[str, H] = {}
        self._order: dict[str, int] = {}
        self._replays_left = 0

    def assess(
        self,
        stock: str | None,
        ours: Mapping[str, H],
        decide: Decide,
        host_versions: Callable[[], Mapping[str, Sequence[HostVersion[H]]]],
        variants: Iterable[Variant],
        has_invalid_hosts: bool,
    ) -> tuple[Record, Assessment]:
        """Schedule on `ours`, and return the record and how it compares with stock's choice.

        `host_versions` returns the states in which stock may have seen each host, likeliest first.
        It and `variants` are used only after a difference, because they can be expensive.
        """
        self.load_hosts(ours)
        record = (result := decide(None)).record
        if result.matches_stock:
            return record, AGREED if record.chosen == stock else TIE
        versions, self._replays_left = host_versions(), _MAX_REPLAYS
        for variant_explanation, variant in chain([(None, decide)], variants):
            if (explanation := self._search(stock, versions, variant)) is not None:
                return record, variant_explanation or explanation
        codes = {miss.rejection.code for stage in record.stages for miss in stage.reasons}
        if stock is None and (has_invalid_hosts or PLUGIN_ERROR in codes):
            return record, INVALID_HOST
        self.load_hosts(ours)
        return record, _unexplained(stock, record, decide)

    def _search(
        self, stock: str | None, versions: Mapping[str, Sequence[HostVersion[H]]], decide: Decide
    ) -> Assessment | None:
        """Look for host versions that give stock's answer. A state change is reported before a departure."""
        stock_hosts = [{stock: [version]} for version in versions.get(stock, ())] if stock else []
        for reverse, stock_host in product((False, True), stock_hosts or [{}]):
            # The first round starts from the likeliest state, and the second from the latest.
            untried = {name: list(reversed(known) if reverse else known) for name, known in versions.items()}
            untried.update(stock_host)
            for name, remaining in untried.items():
                self._load_host(name, remaining[0].host)
            while self._replays_left:
                self._replays_left -= 1
                result = decide(None)
                if result.matches_stock:
                    used = (remaining[0].explanation for remaining in untried.values())
                    return min(filter(None, used), key=lambda assessment: assessment.verdict, default=TIE)
                winner = result.record.chosen or ""
                if len(untried.get(winner, ())) < 2:
                    break
                del untried[winner][0]
                self._load_host(winner, untried[winner][0].host)
        return None

    def load_hosts(self, hosts: Mapping[str, H]) -> None:
        for name in self._loaded.keys() - hosts.keys():
            self._load_host(name, None)
        for name, host in hosts.items():
            self._load_host(name, host)

    def _load_host(self, name: str, host: H | None) -> None:
        if host is None:
            self._loaded.pop(name, None)
            self._fleet.remove(name)
        elif self._loaded.get(name) is not host:
            self._loaded[name] = host
            self._fleet.put(host, (0, self._order.setdefault(name, len(self._order))))


def _unexplained(stock: str | None, record: Record, decide: Decide) -> Assessment:
    if stock is None:
        return Assessment(Verdict.UNKNOWN, "stock refused what we would place")
    decide(trace := DecisionTrace())
    if stock in trace.rejected or not (stock_scores := trace.standing(stock)).scores:
        detail = "{}: {}".format(*trace.rejected[stock]) if stock in trace.rejected else "it is not on offer"
        return Assessment(Verdict.UNKNOWN, "we would not use stock's choice", detail)
    gaps = trace.standing(record.chosen or "").lead_over(stock_scores)
    weigher = max(gaps, key=gaps.__getitem__, default=None)
    detail = f"{weigher} scores our choice {gaps[weigher]:.3g} higher" if weigher else ""
    return Assessment(Verdict.UNKNOWN, "we rank stock's choice lower", detail)
