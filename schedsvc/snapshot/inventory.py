"""Placement's part of a decision, offline: the daemon's query on the totals of each host's providers."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from schedsvc.compute import aggregates
from schedsvc.compute.host import AGGREGATES, Host
from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.compute.query import prefilters
from schedsvc.compute.query.demands import DISABLED, STAGE, Supply, lack_of_room
from schedsvc.compute.query.model import Query
from schedsvc.compute.query.prefilters import Surroundings, Switches
from schedsvc.compute.refusal import Refusal
from schedsvc.compute.request import ComputeRequest, Offer
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.diagnosis import Filters
from schedsvc.engine.filtering import Funnel
from schedsvc.engine.fleet import Floats, Hosts, Mask
from schedsvc.engine.requirements import Rejected
from schedsvc.engine.text import plain
from schedsvc.snapshot import case_keys
from schedsvc.snapshot.cases import amount, expect, optional

_ANY_SIZE = 2**31 - 1
_ESTIMATED = {"VCPU", "MEMORY_MB", "DISK_GB"}


@dataclass(slots=True)
class Stock:
    capacity: float
    used: float
    max_unit: float = _ANY_SIZE


@dataclass(slots=True)
class Inventory:
    resources: dict[str, Stock]
    traits: frozenset[str] | None = None
    """None where they are not known, so that any will do."""

    def largest(self, resource: str) -> float:
        stock = self.resources.get(resource)
        if stock is None:
            # A host with no disk of its own draws on a shared one, which is not modelled.
            return math.inf if self.traits is None or resource == "DISK_GB" else 0
        return max(min(stock.capacity - stock.used, stock.max_unit), 0)

    def serves(self, query: Query) -> bool:
        """By resources and traits alone."""
        traits = self.traits
        return all(self.largest(name) >= size for name, size in totals(query).items()) and (
            traits is None or (query.required_traits <= traits and not query.forbidden_traits & traits)
        )

    def as_json(self) -> dict[str, Any]:
        resources = {
            name: {"capacity": stock.capacity, "used": stock.used, "max_unit": stock.max_unit}
            for name, stock in self.resources.items()
        }
        return {"resources": resources, "traits": sorted(self.traits or ())}


def read(value: object, where: str) -> Inventory:
    given, resources = expect(value, dict, where), {}
    case_keys.require(given, ("resources", "traits"), where)
    for name, entry in expect(given.get("resources"), dict, f"{where}.resources").items():
        figures = {
            "used": 0,
            "max_unit": _ANY_SIZE,
            **expect(entry, dict, place := f"{where}.resources.{plain(name)}"),
        }
        case_keys.require(figures, Stock.__slots__, place)
        resources[name] = Stock(*(amount(figures.get(key), f"{place}.{key}") for key in Stock.__slots__))
    traits = optional(given.get("traits"), list, f"{where}.traits")
    return Inventory(resources, frozenset(expect(trait, str, f"{where}.traits") for trait in traits))


def estimate(host: Host) -> Inventory:
    """For a host of which Placement's figures are not to hand."""
    ram_used, disk_used = host.memory_mb - host.free_ram_mb, host.disk_mb_used / 1024
    return Inventory(
        {
            "VCPU": Stock(host.vcpus * host.cpu_allocation_ratio, host.vcpus_used, host.vcpus),
            "MEMORY_MB": Stock(host.memory_mb * host.ram_allocation_ratio, ram_used, host.memory_mb),
            "DISK_GB": Stock(host.local_gb * host.disk_allocation_ratio, disk_used, host.local_gb),
        }
    )


@dataclass(frozen=True)
class Demand(Offer):
    """What the daemon would ask Placement for. A host is a candidate if it meets any one of the queries."""

    queries: Sequence[Query] = ()
    refusal: Rejection | None = None
    """Set if a prefilter refuses the request before Placement is asked."""

    @classmethod
    def of(cls, request: ComputeRequest, around: Surroundings, switches: Switches) -> "Demand":
        if request.is_rebuild:
            return cls()
        try:
            return cls(prefilters.queries(request, OBJECTS.flattened(request.spec), around, switches))
        except Refusal as refusal:
            return cls(refusal=Rejection(refusal.code or "refused_by_a_prefilter", str(refusal)))


def demand_of(request: ComputeRequest) -> Demand:
    return request.offer if isinstance(request.offer, Demand) else Demand()


def totals(query: Query) -> Counter[str]:
    """By resource class, over all of its groups."""
    return sum((Counter(group.resources) for group in query.groups.values()), Counter[str]())


class _Rule(NamedTuple):
    broken: Mask
    word: Callable[[int], Rejection]
    """Given the index of a host that breaks it."""


def _saying(rejection: Rejection) -> Callable[[int], Rejection]:
    return lambda _: rejection


def _is_disabled(host: Host) -> bool:
    return host.service.disabled


def _members(hosts: Hosts[Host], uuids: Collection[str]) -> Mask:
    return hosts.having(AGGREGATES, lambda host: any(each.uuid in uuids for each in host.aggregates))


def _aggregate_rules(hosts: Hosts[Host], query: Query, zone: str | None) -> Iterator[_Rule]:
    def outside(index: int) -> Rejection:
        found = aggregates.zone(hosts[index], "") or None
        if zone and (found or "").lower() != zone.lower():
            return Rejection("wrong_zone", wanted=zone, found=found)
        return Rejection("not_in_aggregate")

    for group in query.groups.values():
        for any_of in group.member_of:
            yield _Rule(~_members(hosts, any_of), outside)
        if group.not_member_of:
            yield _Rule(_members(hosts, group.not_member_of), _saying(Rejection("in_isolated_aggregate")))


@dataclass
class Inventories:
    """A host that has none has any trait and any room. The fleet's hosts must stay the same ones."""

    by_host: Mapping[str, Inventory] = field(default_factory=dict)
    _positions: dict[str, int] = field(default_factory=dict)
    _largest: dict[str, Floats] = field(default_factory=dict)
    _having: dict[str, Floats] = field(default_factory=dict)

    def admit(self, funnel: Funnel[Host], request: ComputeRequest) -> None:
        hosts, demand = funnel.hosts, demand_of(request)
        if demand.refusal:
            funnel.keep(STAGE, np.zeros(len(hosts), dtype=np.bool_), demand.refusal)
        if not (self.by_host and demand.queries):
            return
        self._positions = self._positions or {host.name: index for index, host in enumerate(hosts)}
        rules, *fallbacks = (self._rules(hosts, each, request.availability_zone) for each in demand.queries)
        first_broken = np.zeros(len(hosts), dtype=np.intp)
        for number, rule in reversed(list(enumerate(rules, 1))):
            first_broken[rule.broken] = number
        for others in fallbacks:
            first_broken[~np.any([rule.broken for rule in others], axis=0)] = 0
        sizes = totals(demand.queries[0])

        def shortfall(rejected: Mask) -> Floats:
            gaps = sum(
                (np.maximum(1 - self._room(n) / size, 0) for n, size in sizes.items()), np.zeros(len(hosts))
            )
            # No amount of room makes up for a zone or a trait.
            return np.where(first_broken <= len(rules) - len(sizes), len(sizes) + 1, gaps).compress(rejected)

        funnel.drop(STAGE, first_broken, lambda index: rules[first_broken[index] - 1].word(index), shortfall)

    def requirements(self, hosts: Hosts[Host], request: ComputeRequest) -> Filters:
        """What `admit` applies, rule by rule, for a diagnosis."""
        demand = demand_of(request)
        if demand.refusal:
            return [(STAGE, Rejected({host.name: demand.refusal for host in hosts}))]
        if not (self.by_host and demand.queries):
            return []
        self.admit(funnel := Funnel(hosts, None), request)
        left_out = ~hosts.named(host.name for host in funnel.hosts)
        return [
            (
                STAGE,
                Rejected(
                    {hosts[i].name: rule.word(i) for i in np.flatnonzero(rule.broken & left_out).tolist()}
                ),
            )
            for rule in self._rules(hosts, demand.queries[0], request.availability_zone)
        ]

    def take(self, name: str, request: ComputeRequest) -> None:
        if (inventory := self.by_host.get(name)) is None:
            return
        offered = (query for query in demand_of(request).queries if inventory.serves(query))
        for resource, size in next(map(totals, offered), Counter[str]()).items():
            if resource in inventory.resources:
                inventory.resources[resource].used += size
                self._room(resource)[self._positions[name]] = inventory.largest(resource)

    def gaps(self, request: ComputeRequest, hosts: Hosts[Host]) -> Iterator[str]:
        """Where the real Placement may answer this request otherwise."""
        for query in demand_of(request).queries[:1]:
            known = [each for each in self.by_host.values() if each.traits is not None]
            sizes = totals(query)
            special = sorted({*sizes.keys() - _ESTIMATED, *query.traits - {DISABLED, "OWNER_NOVA"}})
            unchecked = ["its zone or aggregates"] * (query.names_aggregates and not self.by_host) + special
            if unchecked and len(known) < len(hosts):
                yield (
                    f"The file has no Placement figures for {len(hosts) - len(known):,} of {len(hosts):,} "
                    f"hosts. There, the request was not checked for {plain(', '.join(unchecked))}."
                )
            if known and query.is_granular:
                yield "Request groups were fitted to each host's totals, and not to its separate providers."
            if sizes["DISK_GB"] and any("DISK_GB" not in each.resources for each in known):
                yield "Hosts with no DISK_GB of their own were taken to share a disk that never fills."
        if request.spec.get("requested_networks"):
            yield "Neutron was not asked, so routed networks and the ports' needs played no part."

    def _rules(self, hosts: Hosts[Host], query: Query, zone: str | None) -> list[_Rule]:
        """Those for room come last."""
        disabled = (hosts.column(_is_disabled) != 0) | (self._trait_column(DISABLED) == 1)
        rules = [
            *_aggregate_rules(hosts, query, zone),
            _Rule(disabled, lambda i: Rejection("service_disabled", hosts[i].service.disabled_reason or "")),
        ]
        for trait in sorted(query.traits - {DISABLED}):
            if trait in query.required_traits:
                rules.append(
                    _Rule(self._trait_column(trait) == 0, _saying(Rejection("trait_missing", trait)))
                )
            if trait in query.forbidden_traits:
                why = Rejection("trait_forbidden", trait)
                rules.append(_Rule(self._trait_column(trait) == 1, _saying(why)))
        return rules + [self._room_rule(hosts, *each) for each in totals(query).items()]

    def _room_rule(self, hosts: Hosts[Host], resource: str, size: int) -> _Rule:
        room = self._room(resource)

        def word(index: int) -> Rejection:
            stock = self.by_host[hosts[index].name].resources.get(resource)
            supplies = [Supply(stock.capacity, stock.used, stock.max_unit)] if stock else []
            return lack_of_room(resource, [size], supplies) or Rejection("not_enough_room", resource, size)

        return _Rule(room < size, word)

    def _room(self, resource: str) -> Floats:
        if resource not in self._largest:
            known = map(self.by_host.get, self._positions)
            self._largest[resource] = np.array([i.largest(resource) if i else math.inf for i in known], float)
        return self._largest[resource]

    def _trait_column(self, trait: str) -> Floats:
        """1 or 0, and NaN where it is not known."""
        if trait not in self._having:
            known = (i.traits if i else None for i in map(self.by_host.get, self._positions))
            self._having[trait] = np.array([math.nan if t is None else trait in t for t in known], float)
        return self._having[trait]
