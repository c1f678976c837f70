"""The base classes for a private copy of a fleet, live or from a file, on which decisions have no effect."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, NotRequired, TypedDict

from schedsvc.compute.host import Host
from schedsvc.engine import stateful
from schedsvc.engine.contracts import Plugin, R, Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.policy import Policy
from schedsvc.engine.record import Record
from schedsvc.engine.stateful import Measuring, Stateful
from schedsvc.engine.trace import DecisionTrace
from schedsvc.volume.names import backend_of, node_of
from schedsvc.volume.pool import Pool

MAX_COUNT = 100_000
"""The most requests in one dry run or simulation."""

_MAX_WARNINGS = 10


@dataclass(frozen=True, slots=True)
class Usage:
    """The use of one resource on one host. `capacity` allows for over-subscription and reserved amounts."""

    resource: str
    capacity: float
    used: float
    in_flight: float = 0
    """The amount that is claimed but not yet part of `used`."""

    @property
    def free(self) -> float:
        return max(self.capacity - self.used - self.in_flight, 0)

    @property
    def share(self) -> float:
        return 1 - self.free / self.capacity if self.capacity > 0 else 1


@dataclass(frozen=True, slots=True)
class HostView:
    """A pool or a compute host, as it is shown to an operator."""

    name: str
    zone: str | None
    usages: tuple[Usage, ...]
    reported_at: datetime | None
    note: str = ""
    problem: Rejection | None = None
    """Why it cannot take any request, if it cannot."""

    @property
    def fullness(self) -> float | None:
        """Return the share in use of its scarcest resource."""
        return max((usage.share for usage in self.usages), default=None)


@dataclass(frozen=True, slots=True)
class DryRunResult:
    entry: Entry
    passing: list[str] = field(default_factory=list)

    @property
    def record(self) -> Record:
        return self.entry.record or Record(0, 0)


class ExportedFleet(TypedDict):
    hosts: list[dict[str, object]]
    groups: NotRequired[list[dict[str, object]]]
    volumes: NotRequired[dict[str, dict[str, object]]]
    volume_counts: NotRequired[dict[str, int]]


@dataclass(frozen=True, slots=True)
class Environment:
    """What the caller supplies because a sandbox does no I/O."""

    now: datetime
    run_lookups: Callable[[FleetView, object], Mapping[object, object]] = lambda fleet, request: {}
    """Runs the plugins' look-ups for a request, and returns its `gathered`. The default runs none."""


def aliases(name: str) -> tuple[str, ...]:
    """Return the names that match a host: also a pool's backend and node, or either half of `host/node`."""
    return name, backend_of(name), node_of(name), *name.split("/")


class FleetView(ABC):
    """The part of a sandbox that does not depend on the type of request."""

    kind: str
    noun: str
    policy: Policy[Any, Any]
    environment: Environment
    warnings: list[str]
    """The keys, options and hosts in the files that were ignored."""

    @abstractmethod
    def hosts(self) -> Sequence[Pool | Host]:
        """Return the hosts as plugins see them."""

    @abstractmethod
    def host_view(self, name: str) -> HostView: ...

    def host_views(self) -> list[HostView]:
        return [self.host_view(host.name) for host in self.hosts()]

    @abstractmethod
    def excluded(self) -> Mapping[str, Rejection]:
        """Return why each host, backend or cell that is excluded from scheduling is excluded."""

    def excluded_views(self) -> list[HostView]:
        """Return the excluded hosts or pools that are known, as they were last seen."""
        return self.excluded_pool_views()

    def assume_inventories(self) -> None:
        """Derive an inventory from the compute node record of each host that has none from Placement."""
        return

    def excluded_pool_views(self) -> list[HostView]:
        """Return the pools of the excluded backends, as they were last reported."""
        return []

    @abstractmethod
    def capabilities(self) -> Mapping[str, Mapping[str, object]]:
        """Return by host the values that extra specs are matched with, also for excluded hosts if known."""

    @abstractmethod
    def remove(self, names: Sequence[str]) -> None: ...

    @abstractmethod
    def export(self) -> ExportedFleet:
        """Return the keys of a case that describe the fleet."""

    def restore_plugins(self, states: Mapping[str, object]) -> list[str]:
        """Give plugins what they have learned or measured, and return a warning for what is missing."""
        warnings = stateful.restore(self.policy.plugins_of(Stateful), states)
        for name, plugin in self.policy.plugins_of(Measuring).items():
            plugin.freeze(self.hosts())
            if plugin.saved_state() is None:
                warnings.append(f"{name} has no figures of load, so it played no part.")
        return warnings

    def fleet_view(self) -> FleetView:
        """Return the view that holds the hosts, without any scheduler driver around it."""
        return self

    def place_residents(
        self, names: Sequence[str], templates: Mapping[str, Mapping[str, object]]
    ) -> list[bool]:
        """Place what these removed hosts held, largest first. Return for each whether it found a host."""
        return []

    def load_residents(self, flavors_or_types: Mapping[str, Mapping[str, object]]) -> list[str]:
        """Fetch the servers or volumes for `export`, if the fleet is live. Return what could not be read."""
        return []

    def load_inventories(self) -> None:
        """Fetch Placement's inventories, if the fleet is live. Only views and `export` need them."""
        return


class Sandbox(FleetView, Generic[R]):
    """A fleet on which requests of type R can be decided."""

    @abstractmethod
    def read(self, document: Mapping[str, object], seed: int = 0) -> R:
        """Validate and convert a request in the case format."""

    @abstractmethod
    def request_from_entry(self, entry: Entry) -> tuple[R, list[str]]:
        """Return the request behind a stored decision, and the parts of it that could not be recovered."""

    @abstractmethod
    def decide(self, request: R, trace: DecisionTrace | None = None) -> DryRunResult:
        """Decide the request without consuming capacity."""

    @abstractmethod
    def place(self, request: R) -> tuple[Record, R]:
        """Decide the request and consume its capacity. Also return the next request of the same series."""

    def with_lookups(self, request: R) -> R:
        """Return the request with the results of its plugins' look-ups."""
        return request

    def require_zone(self, request: R) -> None:
        """Raise CaseError for an availability zone that the API would refuse, but no filter would."""
        return

    def caveats(self, request: R) -> list[str]:
        """Return the ways in which a dry run of this request may differ from the daemon's decision."""
        return []

    def offline_caveats(self, requests: Iterable[R]) -> list[str]:
        """Return the requests' caveats and those of deciding from a file, without duplicates."""
        notes = self.warnings[:_MAX_WARNINGS]
        if rest := len(self.warnings) - len(notes):
            notes.append(f"{rest:,} more keys, options or pools were ignored.")
        for name, plugin in (*self.policy.filters, *self.policy.weighers):
            if type(plugin).lookup is not Plugin.lookup:
                notes.append(f"{name} ran without the facts that it looks up outside.")
        return list(dict.fromkeys(notes + [note for request in requests for note in self.caveats(request)]))

    def place_many(
        self, request: R, count: int, tick: Callable[[], object] = int
    ) -> tuple[list[str], Entry | None]:
        """Place up to `count` copies in turn. Return their hosts, and the refusal that ended the series."""
        placed: list[str] = []
        while len(placed) < count:
            record, following = self.place(request)
            if record.chosen is None:
                return placed, self.decide(request).entry
            placed.append(record.chosen)
            request = following
            tick()
        return placed, None

    def _result(self, summary: Mapping[str, object], record: Record, passing: Iterable[str]) -> DryRunResult:
        cause = None if record.chosen else record.cause()
        entry = Entry(self.environment.now, "try", None, None, summary, record.chosen, cause, record)
        return DryRunResult(entry, sorted(passing))
