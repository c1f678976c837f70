"""What a driver is, and the two that suit any kind of host."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from schedsvc.engine.contracts import Filter, Plugin, Weigher
from schedsvc.engine.fleet import Floats, Hosts
from schedsvc.engine.policy import Policy
from schedsvc.engine.weighing import Handler, draws

Filters = Sequence[tuple[str, Filter[Any, Any]]]
Weighers = Sequence[tuple[str, Weigher[Any, Any]]]

_CHANCE = 5  # The purpose of its `draws`.


class Driver(Plugin[Any]):
    """Says how a topic's requests are decided. Claims, retries, records and casts are done for it."""

    topics: ClassVar[Collection[str]] = ("volume", "compute", "network")

    def filters(self, topic: str, configured: Filters) -> Filters:
        """The filters to run, each with its name. Asked once, when the configuration is read."""
        return configured

    def weighers(self, topic: str, configured: Weighers) -> Weighers:
        """Likewise, the weighers."""
        return configured

    def choose(self, hosts: Hosts[Any], request: Any, /) -> Any:
        """Optionally one of the hosts that passed, in place of all weighing. Raising refuses the request."""
        raise NotImplementedError


class FilterScheduler(Driver):
    """The configured filters, then the configured weighers."""


class _Dice(Weigher[Any, Any]):
    def weigh(self, host: Any, request: Any) -> float:
        return float(np.random.default_rng([request.seed, *host.name.encode()]).random())

    def weigh_all(self, hosts: Hosts[Any], request: Any) -> Floats:
        return draws(request.seed, _CHANCE, len(hosts))


class ChanceScheduler(Driver):
    """Any live host, at random."""

    def filters(self, topic: str, configured: Filters) -> Filters:
        return ()

    def weighers(self, topic: str, configured: Weighers) -> Weighers:
        return [("Chance", _Dice({}))]


class _Choice(Weigher[Any, Any]):
    """A driver's `choose` as a weigher, so that records and dry runs need no other path."""

    def __init__(self, driver: Driver) -> None:
        super().__init__({})
        self._driver = driver
        self._failure: Exception = LookupError()

    def weigh_all(self, hosts: Hosts[Any], request: Any) -> Floats | None:
        try:
            chosen = hosts.named([getattr(self._driver.choose(hosts, request), "name", "")])
            if not chosen.any():
                raise LookupError("choose() returned none of the hosts")
        except Exception as error:
            self._failure = error
            return None
        return chosen.astype(np.float64)

    def weigh(self, host: Any, request: Any) -> float:
        raise self._failure.with_traceback(None)


def driven(configured: Policy[Any, Any], driver: Driver, topic: str) -> Policy[Any, Any]:
    """The policy that `driver` makes of the configured one."""
    policy = replace(configured, filters=list(driver.filters(topic, configured.filters)))
    if type(driver).choose is not Driver.choose:
        return Policy(policy.filters, [(type(driver).__name__, _Choice(driver))])
    weighers = driver.weighers(topic, configured.weighers)
    if weighers is configured.weighers:
        return policy
    # The options that tune the pick were set for the configured weighers.
    return Policy(policy.filters, list(weighers), Handler.ORDERED)
