"""One response to GET /allocation_candidates, and what has been claimed from it since."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from schedsvc.compute.host import Host
from schedsvc.compute.query.demands import SHARING
from schedsvc.compute.query.model import Query
from schedsvc.compute.request import MAIN_RESOURCES, OTHER_RESOURCES, Candidate
from schedsvc.engine.fleet import Floats, Hosts, Mask
from schedsvc.nova.placement.client import Allocations, JsonHook, amounts

_MAIN = frozenset(MAIN_RESOURCES)

_next_serial = itertools.count()
_serials: dict[str, int] = {}


def _serial(provider: str) -> int:
    """Return the provider's permanent index, which aligns a response's arrays with the fleet's."""
    found = _serials.get(provider)
    return _serials.setdefault(provider, next(_next_serial)) if found is None else found


def _host_serial(host: Host) -> float:
    return _serial(host.uuid)


def _watched(query: Query) -> frozenset[str]:
    return frozenset({*query.traits, SHARING})


def compacting_hook(query: Query, also_kept: frozenset[str] = frozenset()) -> JsonHook:
    """Return a JSON hook that saves memory: it drops unrequested traits, and shares equal amounts."""
    watched, shared = _watched(query) | also_kept, dict[object, Any]()

    def hook(found: dict[str, Any]) -> Any:
        if isinstance(traits := found.get("traits"), list) and "resources" in found:
            kept = watched.intersection(traits)
            found["traits"] = shared.setdefault(kept, kept)
        elif type(next(iter(found.values()), None)) is int:
            return shared.setdefault(tuple(found.items()), found)
        return found

    return hook


class AllocationCandidates:
    """Any thread may build this, but only the scheduling thread changes it.

    It is `flat` if each candidate is one whole host. Then no candidate is stored, and it also serves queries
    for larger amounts.
    """

    def __init__(self, query: Query, body: Mapping[str, Any], asked_at: float, asked_on: datetime) -> None:
        self.query = query
        self.asked_at = asked_at
        self.asked_on = asked_on
        """The same moment as `asked_at`, by the clock that replicas share."""
        summaries, candidates = body["provider_summaries"], body["allocation_requests"]
        self.size = len(candidates)
        self._row = {provider: row for row, provider in enumerate(summaries)}
        classes = sorted({name for group in query.groups.values() for name in group.resources})
        self._column = {name: column for column, name in enumerate(classes)}
        self._free = np.zeros((len(classes), len(summaries)))
        self._claimed = np.zeros_like(self._free)
        self._refused: dict[str, set[str]] = {}
        self.watched_traits = _watched(query)
        self._traits: list[frozenset[str]] = []
        self._roots: dict[str, str] = {}
        self.with_pcpu = {provider for provider, each in summaries.items() if "PCPU" in each["resources"]}
        self._supplies: defaultdict[str, Counter[int]] = defaultdict(Counter)
        """The free amount of each unusual resource class, and the traits that were kept, by host serial."""
        self._supply_columns: dict[str, Floats] = {}
        self._read_summaries(summaries)
        self.flat = bool(query.amounts) and not any(
            len(each["allocations"]) > 1 or each["allocations"].keys() & self._roots for each in candidates
        )
        self._by_host: dict[str, list[Candidate]] = {}
        self._index(candidates)

    def _read_summaries(self, summaries: Mapping[str, Any]) -> None:
        shared: dict[frozenset[str], frozenset[str]] = {}
        for row, (provider, summary) in enumerate(summaries.items()):
            for name, column in self._column.items():
                if figures := summary["resources"].get(name):
                    self._free[column, row] = figures["capacity"] - figures["used"]
            traits = self.watched_traits.intersection(summary["traits"])
            self._traits.append(shared.setdefault(traits, traits))
            if summary["parent_provider_uuid"]:
                self._roots[provider] = summary["root_provider_uuid"]
            if summary["traits"] or not _MAIN.issuperset(summary["resources"]):
                self._add_supplies(_serial(self.root(provider)), summary)

    def _add_supplies(self, serial: int, summary: Mapping[str, Any]) -> None:
        for trait in summary["traits"]:
            self._supplies[trait][serial] = 1
        for name in summary["resources"].keys() - _MAIN:
            figures = summary["resources"][name]
            for each in (name, OTHER_RESOURCES):
                self._supplies[each][serial] += max(figures["capacity"] - figures["used"], 0)

    def supply(self, hosts: Hosts[Host], name: str) -> Floats:
        """Do as `Offer.supply` says, as of the response."""
        if not (by_serial := self._supplies.get(name)):
            return np.zeros(len(hosts))
        if name not in self._supply_columns:
            # The last entry stands for every host with a higher serial.
            column = self._supply_columns[name] = np.zeros(max(by_serial) + 2)
            column[list(by_serial)] = list(by_serial.values())
        return self._supply_columns[name].take(hosts.column(_host_serial).astype(np.intp), mode="clip")

    def _index(self, candidates: Sequence[Candidate]) -> None:
        owners, entries = [], []
        for number, candidate in enumerate(candidates):
            for provider, resources in amounts(candidate["allocations"]).items():
                if provider not in self._roots:
                    owners.append((number, _serial(provider), self._row[provider]))
                if not self.flat:
                    self._by_host.setdefault(provider, []).append(candidate)
                    entries += [
                        (number, self._column[n], self._row[provider], a) for n, a in resources.items()
                    ]
        self._owners = np.array(owners, dtype=np.intp).reshape(-1, 3).T.copy()
        self._entries = np.array(entries, dtype=np.int64).reshape(-1, 4).T.copy()
        self._offered = {provider for each in candidates for provider in each["allocations"]}

    def traits(self, provider: str) -> frozenset[str]:
        """Return the provider's traits that are among `watched_traits`."""
        return self._traits[self._row[provider]]

    def root(self, provider: str) -> str:
        return self._roots.get(provider, provider)

    def candidates(self, host: Host, wanted: Query) -> Sequence[Candidate]:
        if not self.flat:
            return self._by_host.get(host.uuid, ())
        if host.uuid not in self._offered:
            return ()
        resources = dict(sorted(wanted.amounts.items()))
        return [{"allocations": {host.uuid: {"resources": resources}}, "mappings": {"": [host.uuid]}}]

    def room(self, provider: str, resource: str, count_claimed: bool) -> float:
        where = self._column[resource], self._row[provider]
        return float(self._free[where] - (self._claimed[where] if count_claimed else 0))

    def add_usage(self, allocations: Allocations, sign: int) -> None:
        for provider, resources in allocations.items():
            for name, amount in resources.items() if provider in self._row else ():
                if name in self._column:
                    self._claimed[self._column[name], self._row[provider]] += sign * amount

    def refused_providers(self, wanted: Query) -> set[str]:
        """Return the providers on which Placement has since refused an allocation of this size."""
        return self._refused.get(str(wanted.amounts), set())

    def exclude(self, wanted: Query, providers: set[str]) -> None:
        """Record that Placement refused an allocation on these providers. Any thread may call this."""
        self._refused[str(wanted.amounts)] = self.refused_providers(wanted) | providers

    def has_room(self, hosts: Hosts[Host], wanted: Query, count_claimed: bool, avoid: set[str]) -> Mask:
        """Return a mask of the hosts that have a candidate that fits and uses no `excluded` provider."""
        room: Floats = self._free - self._claimed if count_claimed else self._free
        if rows := [self._row[provider] for provider in avoid if provider in self._row]:
            room = room.copy()
            room[:, rows] = -1
        numbers, serials, host_rows = self._owners
        if self.flat:
            enough = np.ones(room.shape[1], dtype=np.bool_)
            for name, amount in wanted.amounts.items():
                enough &= room[self._column[name]] >= amount
            fits = enough.take(host_rows)
        else:
            of_entry, column, row, needed = self._entries
            fits = (np.bincount(of_entry[room[column, row] < needed], minlength=self.size) == 0).take(numbers)
        host_serials = hosts.column(_host_serial).astype(np.intp)
        by_serial = np.zeros(max(host_serials.max(initial=0), serials.max(initial=0)) + 1, dtype=np.bool_)
        by_serial[serials.compress(fits)] = True
        return by_serial.take(host_serials)
