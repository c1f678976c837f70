"""The provider summaries in a response from Placement, and what has been claimed on those providers since."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime
from typing import Any

import numpy as np

from schedsvc.compute.host import Host
from schedsvc.compute.query.model import Query
from schedsvc.compute.request import MAIN_RESOURCES, OTHER_RESOURCES
from schedsvc.engine.fleet import Floats, Hosts, Mask, Rows
from schedsvc.nova.placement.client import Allocations, JsonHook

_MAIN = frozenset(MAIN_RESOURCES)

_next_serial = itertools.count()
_serials: dict[str, int] = {}


def _serial(provider: str) -> int:
    """Return the provider's permanent index, which aligns a response's arrays with the fleet's."""
    found = _serials.get(provider)
    return _serials.setdefault(provider, next(_next_serial)) if found is None else found


def serials_of(providers: Iterable[str]) -> Rows:
    return np.fromiter(map(_serial, providers), dtype=np.intp)


def _host_serial(host: Host) -> float:
    return _serial(host.uuid)


def _by_host(hosts: Hosts[Host], serials: Rows, values: Floats | float) -> Floats:
    """Return for each host the value that goes with its serial, or 0."""
    # The last entry stands for every host with a higher serial.
    by_serial = np.zeros(serials.max(initial=0) + 2)
    by_serial[serials] = values
    return by_serial.take(hosts.column(_host_serial).astype(np.intp), mode="clip")


def compacting_hook(summaries_only: bool = False) -> JsonHook:
    """Return a JSON hook that saves memory, by sharing equal sets of traits and equal amounts."""
    shared = dict[object, Any]()

    def hook(found: dict[str, Any]) -> Any:
        if isinstance(traits := found.get("traits"), list) and "resources" in found:
            as_set = frozenset(traits)
            found["traits"] = shared.setdefault(as_set, as_set)
        elif type(next(iter(found.values()), None)) is int:
            return shared.setdefault(tuple(found.items()), found)
        elif summaries_only and "allocations" in found:
            return None
        return found

    return hook


class ProviderSummaries:
    """Each provider is a row. Only the scheduling thread adds usage, and any thread may do the rest."""

    def __init__(
        self, summaries: Mapping[str, Any], classes: Collection[str], asked_at: float, asked_on: datetime
    ) -> None:
        """Only the room of these resource `classes` is kept."""
        self.asked_at = asked_at
        self.asked_on = asked_on
        """The same moment as `asked_at`, by the clock that replicas share."""
        self.row = {provider: row for row, provider in enumerate(summaries)}
        self.column = {name: column for column, name in enumerate(classes)}
        self.with_pcpu = {provider for provider, each in summaries.items() if "PCPU" in each["resources"]}
        self._roots: dict[str, str] = {
            provider: each["root_provider_uuid"]
            for provider, each in summaries.items()
            if each["parent_provider_uuid"]
        }
        self._serials = serials_of(summaries)
        self._root_serials = serials_of(map(self.root, summaries))
        self._free = np.zeros((len(classes), len(summaries)))
        self._claimed = np.zeros_like(self._free)
        self._refused: dict[str, set[str]] = {}
        numbers: dict[frozenset[str], int] = {}
        listed = [numbers.setdefault(frozenset(each["traits"]), len(numbers)) for each in summaries.values()]
        self._trait_set_of_row = np.array(listed, dtype=np.intp)
        self._trait_sets: list[frozenset[str] | None] = list(numbers)
        self._supplies = self._read_resources(summaries)

    def _read_resources(self, summaries: Mapping[str, Any]) -> dict[str, tuple[Rows, Floats]]:
        """Fill in the room, and return the free amount of each unusual resource class, by host serial."""
        supplies: defaultdict[str, Counter[int]] = defaultdict(Counter)
        for row, summary in enumerate(summaries.values()):
            for name, figures in summary["resources"].items():
                free = figures["capacity"] - figures["used"]
                if name in self.column:
                    self._free[self.column[name], row] = free
                for each in () if name in _MAIN else (name, OTHER_RESOURCES):
                    supplies[each][int(self._root_serials[row])] += max(free, 0)
        return {
            name: (np.array(list(free), dtype=np.intp), np.array(list(free.values()), dtype=np.float64))
            for name, free in supplies.items()
        }

    def root(self, provider: str) -> str:
        return self._roots.get(provider, provider)

    def traits(self, provider: str) -> frozenset[str]:
        return self._trait_sets[self._trait_set_of_row[self.row[provider]]] or frozenset()

    def all_traits(self) -> frozenset[str]:
        return frozenset[str]().union(*filter(None, list(self._trait_sets)))

    def set_traits(self, provider: str, traits: frozenset[str] | None) -> None:
        """Correct a provider's traits. None means that it has been deleted, and matches nothing."""
        if provider in self.row:
            if traits not in self._trait_sets:
                self._trait_sets.append(traits)
            self._trait_set_of_row[self.row[provider]] = self._trait_sets.index(traits)

    def rows_with_traits(self, test: Callable[[frozenset[str]], bool]) -> Mask:
        numbers = self._trait_set_of_row.copy()
        passing = [traits is not None and test(traits) for traits in list(self._trait_sets)]
        return np.array(passing, dtype=np.bool_).take(numbers)

    def rows_among(self, serials: Rows) -> Mask:
        return np.isin(self._serials, serials, kind="table")

    def hosts_with(self, hosts: Hosts[Host], rows: Mask | Rows) -> Mask:
        """Return a mask of the hosts whose root provider is among these rows."""
        return _by_host(hosts, self._serials[rows], 1).astype(np.bool_)

    def supply(self, hosts: Hosts[Host], name: str) -> Floats:
        """Do as `Offer.supply` says, as of the response."""
        if name in self._supplies:
            return _by_host(hosts, *self._supplies[name])
        return _by_host(hosts, self._root_serials[self.rows_with_traits(lambda traits: name in traits)], 1)

    def room(self, provider: str, resource: str, count_claimed: bool) -> float:
        where = self.column[resource], self.row[provider]
        return float(self._free[where] - (self._claimed[where] if count_claimed else 0))

    def all_room(self, count_claimed: bool, avoid: Collection[str] = ()) -> Floats:
        """Return the room by column and row. The providers in `avoid` have none."""
        room: Floats = self._free - self._claimed if count_claimed else self._free.copy()
        room[:, [self.row[provider] for provider in avoid if provider in self.row]] = -1
        return room

    def rows_with_room(
        self, amounts: Mapping[str, int], count_claimed: bool, avoid: Collection[str] = ()
    ) -> Mask:
        enough = np.ones(len(self.row), dtype=np.bool_)
        for name, amount in amounts.items():
            column = self.column[name]
            enough &= self._free[column] - (self._claimed[column] if count_claimed else 0) >= amount
        enough[[self.row[provider] for provider in avoid if provider in self.row]] = False
        return enough

    def add_usage(self, allocations: Allocations, sign: int) -> None:
        for provider, resources in allocations.items():
            for name, amount in resources.items() if provider in self.row else ():
                if name in self.column:
                    self._claimed[self.column[name], self.row[provider]] += sign * amount

    def refused_providers(self, wanted: Query) -> set[str]:
        """Return the providers on which Placement has since refused an allocation of this size."""
        return self._refused.get(str(wanted.amounts), set())

    def exclude(self, wanted: Query, providers: set[str]) -> None:
        """Record that Placement refused an allocation on these providers."""
        self._refused[str(wanted.amounts)] = self.refused_providers(wanted) | providers
