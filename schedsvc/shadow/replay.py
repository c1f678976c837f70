"""Explain a difference by deciding again. An excuse counts only if it makes us choose what stock chose."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Generic, Protocol

import numpy as np

from schedsvc.engine.filtering import Observer
from schedsvc.engine.fleet import Floats, H, Hosts
from schedsvc.engine.policy import Policy
from schedsvc.engine.record import PLUGIN_ERROR, Record
from schedsvc.engine.trace import DecisionTrace
from schedsvc.engine.weighing import Handler
from schedsvc.shadow.verdicts import AGREED, ODD_HOST, TIE, Finding, Verdict

_MOST_REPLAYS = 500
_BY_LOT = {"ChanceWeigher", "Chance"}
_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True)
class Standing:
    """One decision, held against stock's."""

    record: Record
    fits_stock: bool
    """Stock's host won or could have, or both refused."""

    @classmethod
    def of(
        cls,
        policy: Policy[Any, Any],
        record: Record,
        passing: Hosts[Any],
        totals: Floats | None,
        stock: str | None,
    ) -> "Standing":
        if stock is None or totals is None or not len(passing):
            return cls(record, stock == record.chosen)
        own = totals[passing.named([stock])]
        by_lot = policy.handler is Handler.STOCHASTIC or any(name in _BY_LOT for name, _ in policy.weighers)
        places = len(passing) if by_lot else policy.subset_size
        return cls(record, bool(len(own) and np.sum(totals > own[0] + _ROUNDING) < places))


Decide = Callable[[Observer | None], Standing]
Way = tuple[Finding | None, Decide]
"""How stock may have read the request, and what that would excuse. None stands for our own way."""


@dataclass(frozen=True, slots=True)
class Version(Generic[H]):
    """How stock may have seen a host, and what that would excuse. No host means out of the fleet."""

    host: H | None
    excuse: Finding | None = None


class Board(Protocol[H]):  # type: ignore[misc]
    def put(self, host: H, place: tuple[int, int] | None = None) -> None: ...

    def remove(self, name: str) -> None: ...


class Replay(Generic[H]):
    """`board` is the fleet that the ways decide on. Nothing else may change it."""

    def __init__(self, board: Board[H]) -> None:
        self._board = board
        self._shown: dict[str, H] = {}
        self._order: dict[str, int] = {}
        self._replays_left = 0

    def judge(
        self,
        stock: str | None,
        ours: Mapping[str, H],
        decide: Decide,
        doubts: Callable[[], tuple[Mapping[str, Sequence[Version[H]]], Iterable[Way]]],
        odd_hosts: bool,
    ) -> tuple[Record, Finding]:
        """`doubts` gives the versions of the hosts that stock may have seen otherwise, likeliest first."""
        self.show_all(ours)
        standing = decide(None)
        record = standing.record
        if standing.fits_stock:
            return record, AGREED if record.chosen == stock else TIE
        versions, other_ways = doubts()
        self._replays_left = _MOST_REPLAYS
        for ways in ([(None, decide)], other_ways):
            for excuse, way in ways:
                if (found := self._search(stock, versions, way)) is not None:
                    return record, excuse or found[0]
        broke = any(miss.rejection.code == PLUGIN_ERROR for stage in record.stages for miss in stage.reasons)
        if stock is None and (odd_hosts or broke):
            return record, ODD_HOST
        self.show_all(ours)
        return record, _unknown(stock, record, decide)

    def _search(
        self, stock: str | None, versions: Mapping[str, Sequence[Version[H]]], decide: Decide
    ) -> list[Finding] | None:
        """The excuses that it took, changes of state first."""
        owns = [{stock: [own]} for own in versions.get(stock, ())] if stock else []
        for late, own in product((False, True), owns or [{}]):
            # The first round starts from the likeliest state, and the second from the latest.
            untried = {name: list(reversed(each) if late else each) for name, each in versions.items()}
            untried.update(own)
            for name, each in untried.items():
                self._show(name, each[0].host)
            while self._replays_left:
                self._replays_left -= 1
                standing = decide(None)
                if standing.fits_stock:
                    used = (each[0].excuse for each in untried.values())
                    return sorted(filter(None, used), key=lambda each: each.verdict) or [TIE]
                rival = standing.record.chosen or ""
                if len(untried.get(rival, ())) < 2:
                    break
                del untried[rival][0]
                self._show(rival, untried[rival][0].host)
        return None

    def show_all(self, hosts: Mapping[str, H]) -> None:
        for name in self._shown.keys() - hosts.keys():
            self._show(name, None)
        for name, host in hosts.items():
            self._show(name, host)

    def _show(self, name: str, host: H | None) -> None:
        if host is None:
            self._shown.pop(name, None)
            self._board.remove(name)
        elif self._shown.get(name) is not host:
            self._shown[name] = host
            self._board.put(host, (0, self._order.setdefault(name, len(self._order))))


def _unknown(stock: str | None, record: Record, decide: Decide) -> Finding:
    if stock is None:
        return Finding(Verdict.UNKNOWN, "stock refused what we would place")
    decide(trace := DecisionTrace())
    if stock in trace.rejected or not (theirs := trace.standing(stock)).scores:
        detail = "{}: {}".format(*trace.rejected[stock]) if stock in trace.rejected else "it is not on offer"
        return Finding(Verdict.UNKNOWN, "we would not use stock's choice", detail)
    gaps = trace.standing(record.chosen or "").lead_over(theirs)
    weigher = max(gaps, key=gaps.__getitem__, default=None)
    detail = f"{weigher} scores our choice {gaps[weigher]:.3g} higher" if weigher else ""
    return Finding(Verdict.UNKNOWN, "we rank stock's choice lower", detail)
