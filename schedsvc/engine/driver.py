"""The base class of scheduler drivers, and the two drivers that work with any kind of host."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Protocol

import numpy as np

from schedsvc.engine.contracts import Filter, Plugin, R, Weigher
from schedsvc.engine.fleet import Floats, H, Hosts
from schedsvc.engine.policy import Policy
from schedsvc.engine.weighing import Handler, draws

Filters = Sequence[tuple[str, Filter[Any, Any]]]
Weighers = Sequence[tuple[str, Weigher[Any, Any]]]


class Seeded(Protocol):
    @property
    def seed(self) -> int: ...


class Driver(Plugin[Any]):
    """Decides how a topic's hosts are chosen. The service handles claims, retries, records and casts."""

    topics: ClassVar[Collection[str]] = ("volume", "compute", "network")

    def filters(self, topic: str, configured: Filters) -> Filters:
        """Return the filters to run, with their names. This is called when the configuration is read."""
        return configured

    def weighers(self, topic: str, configured: Weighers) -> Weighers:
        """Return the weighers to run, with their names. This is called when the configuration is read."""
        return configured

    def choose(self, hosts: Hosts[Any], request: Any, /) -> object:
        """Optionally return one of the hosts that passed, in place of weighing. Raising fails the request."""
        raise NotImplementedError


class FilterScheduler(Driver):
    """Runs the configured filters, and then the configured weighers."""


class RandomWeigher(Weigher[H, Seeded]):
    """Gives each host a random weight that is repeatable from the request's seed."""

    purpose: ClassVar[int] = 5
    """Selects the random sequence; see `draws`."""

    def weigh(self, host: H, request: Seeded) -> float:
        return float(np.random.default_rng([request.seed, *host.name.encode()]).random())

    def weigh_all(self, hosts: Hosts[H], request: Seeded) -> Floats:
        return draws(request.seed, self.purpose, len(hosts))


class ChanceScheduler(Driver):
    """Chooses any live host at random, with no filters."""

    def filters(self, topic: str, configured: Filters) -> Filters:
        return ()

    def weighers(self, topic: str, configured: Weighers) -> Weighers:
        return [("Chance", RandomWeigher({}))]


class _DriverChoice(Weigher[H, R]):
    """Wraps a driver's `choose` as a weigher, so that records and dry runs need no special case."""

    def __init__(self, driver: Driver) -> None:
        super().__init__({})
        self._driver = driver
        self._failure: Exception = LookupError()

    def weigh_all(self, hosts: Hosts[H], request: R) -> Floats | None:
        try:
            chosen = hosts.named([getattr(self._driver.choose(hosts, request), "name", "")])
            if not chosen.any():
                raise LookupError("choose() returned none of the hosts")
        except Exception as error:
            self._failure = error
            return None
        return chosen.astype(np.float64)

    def weigh(self, host: H, request: R) -> float:
        raise self._failure.with_traceback(None)


def driven(configured: Policy[H, R], driver: Driver, topic: str) -> Policy[H, R]:
    """Return the configured policy as modified by the driver."""
    policy = replace(configured, filters=list(driver.filters(topic, configured.filters)))
    if type(driver).choose is not Driver.choose:
        return Policy(policy.filters, [(type(driver).__name__, _DriverChoice(driver))])
    weighers = driver.weighers(topic, configured.weighers)
    if weighers is configured.weighers:
        return policy
    # The handler, subset and sample options were meant for the configured weighers, so drop them.
    return Policy(policy.filters, list(weighers), Handler.ORDERED)
