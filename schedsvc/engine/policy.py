"""Filter, weigh, pick."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic

import numpy as np

from schedsvc.engine import weighing
from schedsvc.engine.contracts import Accept, Filter, R, Rejection, Weigher
from schedsvc.engine.filtering import Funnel, Observer, top
from schedsvc.engine.fleet import H, Hosts, Mask
from schedsvc.engine.record import MAX_LEADERS, Leader, Record
from schedsvc.engine.weighing import Handler, Tally


@dataclass(frozen=True, slots=True)
class Decision(Generic[H]):
    host: H | None
    record: Record
    passing: Hosts[H]
    terms: Accept | None = None


class Ranking(Generic[H]):
    """The hosts that passed, with their scores. Ruling some out later does not rescale the rest."""

    def __init__(self, funnel: Funnel[H], tallies: list[Tally], handler: Handler, seed: int) -> None:
        self._funnel = funnel
        self._tallies = tallies
        self._seed = seed
        self.totals = np.zeros(len(funnel.hosts))
        for each in tallies:
            self.totals += each.weighted
        self._preference = weighing.preference(handler, self.totals, seed)

    @property
    def hosts(self) -> Hosts[H]:
        return self._funnel.hosts

    def keep(self, stage: str, keep: Mask, rejection: Rejection) -> None:
        if not self.hosts:
            return
        self._funnel.drop(stage, (~keep).astype(np.intp), lambda _: rejection)
        self._tallies = [each.where(keep) for each in self._tallies]
        self.totals = self.totals[keep]
        self._preference = self._preference[keep]

    def pick(self) -> Decision[H]:
        funnel = self._funnel
        best = top(self._preference, MAX_LEADERS)
        leaders = tuple(
            Leader(self.hosts[i].name, float(self.totals[i]), tuple(each.score(i) for each in self._tallies))
            for i in best
        )
        record = Record(self._seed, funnel.considered, tuple(funnel.stages), funnel.nearest(), leaders)
        if not best:
            return Decision(None, record, self.hosts)
        host = self.hosts[best[0]]
        return Decision(host, record, self.hosts, funnel.terms.get(host.name))


@dataclass(frozen=True)
class Policy(Generic[H, R]):
    """The configured plugins, by name and in order."""

    filters: Sequence[tuple[str, Filter[H, R]]]
    weighers: Sequence[tuple[str, Weigher[H, R]]]
    handler: Handler = Handler.ORDERED

    @cached_property
    def needs(self) -> frozenset[str]:
        return frozenset(fact for _, plugin in (*self.filters, *self.weighers) for fact in plugin.needs)

    def screen(self, hosts: Hosts[H], request: R, observer: Observer | None = None) -> Funnel[H]:
        funnel = Funnel(hosts, observer)
        for name, plugin in self.filters:
            if not funnel.hosts:
                break
            funnel.apply(name, plugin, request)
        return funnel

    def rank(self, hosts: Hosts[H], request: R, seed: int, observer: Observer | None = None) -> Ranking[H]:
        funnel = self.screen(hosts, request, observer)
        tallies = weighing.tally(self.weighers, self.handler, funnel, request)
        if observer is not None:
            for each in tallies:
                for index, host in enumerate(funnel.hosts):
                    observer.weighed(host.name, each.score(index))
        return Ranking(funnel, tallies, self.handler, seed)
