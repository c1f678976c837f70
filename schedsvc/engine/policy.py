"""Run the configured filters and weighers on a request, and select a host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

import numpy as np

from schedsvc.engine import weighing
from schedsvc.engine.checkpoints import checkpoint
from schedsvc.engine.contracts import Accept, Filter, R, Rejection, Weigher
from schedsvc.engine.filtering import Funnel, Observer, top
from schedsvc.engine.fleet import Floats, H, Hosts, Mask
from schedsvc.engine.record import MAX_LEADERS, Leader, Record
from schedsvc.engine.stateful import Learning
from schedsvc.engine.weighing import Handler, WeigherResult

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Decision(Generic[H]):
    host: H | None
    record: Record
    passing: Hosts[H]
    terms: Accept | None = None
    totals: Floats | None = None
    """The score of each host in `passing`."""
    request: Any = None
    """The request for which no host was found, if any. A volume group has several requests."""


class Ranking(Generic[H]):
    """The hosts that passed, with their scores. Removing some later does not normalize the rest again."""

    def __init__(
        self, funnel: Funnel[H], results: list[WeigherResult], policy: Policy[H, R], request: R, seed: int
    ) -> None:
        self._request = request
        self._funnel = funnel
        self._results = results
        self._seed = seed
        self.totals = np.zeros(len(funnel.hosts))
        for result in results:
            self.totals += result.weighted
        self._preference = weighing.preference(policy.handler, self.totals, seed)
        if policy.shuffle_ties and len(funnel.hosts) > 1:
            self._preference = weighing.with_ties_shuffled(self._preference, seed)
        if policy.subset_size > 1 and len(funnel.hosts) > 1:
            self._preference = weighing.with_one_drawn(self._preference, policy.subset_size, seed)

    @property
    def hosts(self) -> Hosts[H]:
        return self._funnel.hosts

    def keep(self, stage: str, keep: Mask, rejection: Rejection) -> None:
        self._funnel.keep(stage, keep, rejection)
        self._results = [result.where(keep) for result in self._results]
        self.totals = self.totals[keep]
        self._preference = self._preference[keep]

    def best(self, count: int, among: Mask) -> list[H]:
        most = min(count, int(np.count_nonzero(among)))
        return [self.hosts[i] for i in top(np.where(among, self._preference, -np.inf), most) if among[i]]

    def pick(self) -> Decision[H]:
        funnel = self._funnel
        best = top(self._preference, MAX_LEADERS)
        leaders = tuple(
            Leader(
                self.hosts[i].name, float(self.totals[i]), tuple(result.score(i) for result in self._results)
            )
            for i in best
        )
        record = Record(self._seed, funnel.considered, tuple(funnel.stages), funnel.nearest(), leaders)
        if not best:
            return Decision(None, record, self.hosts, request=self._request)
        host = self.hosts[best[0]]
        return Decision(host, record, self.hosts, funnel.terms.get(host.name), self.totals)


@dataclass(frozen=True)
class Policy(Generic[H, R]):
    """The configured filters and weighers, in order, each with its name."""

    filters: Sequence[tuple[str, Filter[H, R]]]
    weighers: Sequence[tuple[str, Weigher[H, R]]]
    handler: Handler = Handler.ORDERED
    subset_size: int = 1
    """The host is chosen at random from this many of the best."""
    shuffle_ties: bool = False
    sample_size: int = 0
    """If not 0, `rank` with `may_sample` weighs only this many of the hosts that pass, drawn at random."""
    weigh_lone_host: bool = True

    @cached_property
    def needs(self) -> frozenset[str]:
        return frozenset(fact for _, plugin in (*self.filters, *self.weighers) for fact in plugin.needs)

    def plugins_of(self, kind: Callable[..., T]) -> dict[str, T]:
        """Return the filters and weighers that are instances of the class `kind`, by name."""
        plugins = (*self.filters, *self.weighers)
        return {name: cast("T", plugin) for name, plugin in plugins if isinstance(plugin, cast("type", kind))}

    @cached_property
    def _learning(self) -> Sequence[Learning]:
        return list(self.plugins_of(Learning).values())

    def observe(self, request: R) -> None:
        """Tell the plugins that learn about a new server or volume, once it has been placed or refused."""
        for plugin in self._learning:
            plugin.observe(request)

    def screen(self, hosts: Hosts[H], request: R, observer: Observer | None = None) -> Funnel[H]:
        funnel = Funnel(hosts, observer)
        self.filter(funnel, request)
        return funnel

    def filter(
        self, funnel: Funnel[H], request: R, applies: Callable[[Filter[H, R]], bool] = lambda _: True
    ) -> None:
        for name, plugin in self.filters:
            if funnel.hosts and applies(plugin):
                checkpoint()
                funnel.apply(name, plugin, request)

    def weigh(self, funnel: Funnel[H], request: R, seed: int) -> Ranking[H]:
        checkpoint()
        weighers = self.weighers if self.weigh_lone_host or len(funnel.hosts) > 1 else ()
        results = weighing.run_weighers(weighers, self.handler, funnel, request)
        if funnel.observer is not None:
            for result in results:
                for index, host in enumerate(funnel.hosts):
                    funnel.observer.weighed(host.name, result.score(index))
        return Ranking(funnel, results, self, request, seed)

    def rank(
        self,
        hosts: Hosts[H],
        request: R,
        seed: int,
        observer: Observer | None = None,
        may_sample: bool = False,
    ) -> Ranking[H]:
        funnel = self.screen(hosts, request, observer)
        if may_sample and 0 < self.sample_size < len(funnel.hosts):
            drawn = weighing.sample(len(funnel.hosts), self.sample_size, seed)
            funnel.keep("Sample", drawn, Rejection("not_in_the_sample"))
        return self.weigh(funnel, request, seed)
