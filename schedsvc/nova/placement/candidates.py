"""The allocation candidates for one query."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any

import numpy as np

from schedsvc.compute.host import Host
from schedsvc.compute.query.model import Query
from schedsvc.compute.request import Candidate
from schedsvc.engine.fleet import Hosts, Mask
from schedsvc.nova.placement.client import amounts
from schedsvc.nova.placement.summaries import ProviderSummaries

# Summaries have no `max_unit`, but computes set it to the inventory's total.
_MAX_UNITS: dict[str, Callable[[Host], float]] = {
    "VCPU": attrgetter("vcpus"),
    "MEMORY_MB": attrgetter("memory_mb"),
    "DISK_GB": attrgetter("local_gb"),
}


class AllocationCandidates(ABC):
    def __init__(self, query: Query, summaries: ProviderSummaries, size: int) -> None:
        self.query = query
        self.summaries = summaries
        self.size = size

    @abstractmethod
    def candidates(self, host: Host) -> Sequence[Candidate]: ...

    @abstractmethod
    def has_room(self, hosts: Hosts[Host], count_claimed: bool, avoid: set[str]) -> Mask:
        """Return a mask of the hosts that have a candidate that fits and uses no provider in `avoid`."""

    @abstractmethod
    def traits(self, provider: str) -> frozenset[str]:
        """Return the provider's traits when it was offered, or at least those that the query names."""


class RootCandidates(AllocationCandidates):
    """Each candidate takes everything from one root provider, so none needs to be stored."""

    def __init__(self, query: Query, summaries: ProviderSummaries, rows: Mask) -> None:
        super().__init__(query, summaries, int(np.count_nonzero(rows)))
        self._rows = rows
        self._resources = dict(sorted(query.amounts.items()))

    def candidates(self, host: Host) -> Sequence[Candidate]:
        if (row := self.summaries.row.get(host.uuid)) is None or not self._rows[row]:
            return ()
        allocation = {"resources": dict(self._resources)}
        return [{"allocations": {host.uuid: allocation}, "mappings": {"": [host.uuid]}}]

    def has_room(self, hosts: Hosts[Host], count_claimed: bool, avoid: set[str]) -> Mask:
        enough = self.summaries.rows_with_room(self._resources, count_claimed, avoid)
        return self.summaries.hosts_with(hosts, self._rows & enough)

    def traits(self, provider: str) -> frozenset[str]:
        return frozenset(self.query.required_traits)


class MatchingProviders(RootCandidates):
    """Candidates that Placement was not asked for: the query was applied to the cached providers."""

    def has_room(self, hosts: Hosts[Host], count_claimed: bool, avoid: set[str]) -> Mask:
        fits = super().has_room(hosts, count_claimed, avoid)
        for name in self._resources.keys() & _MAX_UNITS:
            fits &= hosts.column(_MAX_UNITS[name]) >= self._resources[name]
        return fits


class TreeCandidates(AllocationCandidates):
    """Candidates that use child or sharing providers, or several request groups. A host can have many."""

    def __init__(self, query: Query, summaries: ProviderSummaries, listed: Sequence[Candidate]) -> None:
        super().__init__(query, summaries, len(listed))
        self._by_host: dict[str, list[Candidate]] = {}
        owners: list[int] = []
        entries: list[int] = []
        for number, candidate in enumerate(listed):
            for provider, resources in amounts(candidate["allocations"]).items():
                row = summaries.row[provider]
                if summaries.root(provider) == provider:
                    owners += (number, row)
                    self._by_host.setdefault(provider, []).append(candidate)
                for name, amount in resources.items():
                    entries += (number, summaries.column[name], row, amount)
        self._owners = np.array(owners, dtype=np.intp).reshape(-1, 2).T.copy()
        self._entries = np.array(entries, dtype=np.int64).reshape(-1, 4).T.copy()

    def candidates(self, host: Host) -> Sequence[Candidate]:
        return self._by_host.get(host.uuid, ())

    def has_room(self, hosts: Hosts[Host], count_claimed: bool, avoid: set[str]) -> Mask:
        (numbers, root_rows), (of_entry, column, row, needed) = self._owners, self._entries
        short = self.summaries.all_room(count_claimed, avoid)[column, row] < needed
        fits = np.bincount(of_entry[short], minlength=self.size) == 0
        return self.summaries.hosts_with(hosts, root_rows.compress(fits.take(numbers)))

    def traits(self, provider: str) -> frozenset[str]:
        return self.summaries.traits(provider)


def from_response(
    query: Query, body: Mapping[str, Any], asked_at: float, asked_on: datetime
) -> AllocationCandidates:
    classes = sorted({name for group in query.groups.values() for name in group.resources})
    summaries = ProviderSummaries(body["provider_summaries"], classes, asked_at, asked_on)
    listed = body["allocation_requests"]
    used = [provider for each in listed for provider in each["allocations"]] if query.amounts else None
    if used is None or len(used) > len(listed) or any(summaries.root(each) != each for each in used):
        return TreeCandidates(query, summaries, listed)
    rows = np.zeros(len(summaries.row), dtype=np.bool_)
    rows[[summaries.row[provider] for provider in used]] = True
    return RootCandidates(query, summaries, rows)
