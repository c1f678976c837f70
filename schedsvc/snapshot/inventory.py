"""Stand in for Placement offline, by applying the daemon's query to the totals of each host's providers."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from schedsvc.compute import aggregates
from schedsvc.compute.host import AGGREGATES, Host
from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.compute.query import prefilters
from schedsvc.compute.query.demands import DISABLED, STAGE, Provider, Supply, Tree, lack_of_room
from schedsvc.compute.query.model import Query
from schedsvc.compute.query.prefilters import PrefilterContext, PrefilterOptions
from schedsvc.compute.refusal import Refusal
from schedsvc.compute.request import MAIN_RESOURCES, OTHER_RESOURCES, ComputeRequest, Offer
from schedsvc.engine import fields
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.diagnosis import Filters
from schedsvc.engine.filtering import Funnel
from schedsvc.engine.fleet import Floats, Hosts, Mask
from schedsvc.engine.requirements import Rejected
from schedsvc.engine.text import plain
from schedsvc.snapshot import case_keys

_NO_MAX_UNIT = 2**31 - 1
_ESTIMATED = {"VCPU", "MEMORY_MB", "DISK_GB"}


@dataclass(slots=True)
class ResourceUsage:
    capacity: float
    used: float
    max_unit: float = _NO_MAX_UNIT


@dataclass(slots=True)
class Inventory:
    """The resources and traits of one host, summed over its providers."""

    resources: dict[str, ResourceUsage]
    traits: frozenset[str] | None = None
    """None means that they are unknown, and then every trait requirement counts as met."""
    providers: Tree = ()
    """The root provider, its children and the sharing providers. It is empty if there is only a root."""

    def largest_allocation(self, resource: str) -> float:
        usage = self.resources.get(resource)
        if usage is None:
            # A host with no disk of its own uses a shared one, which is not modelled.
            return math.inf if self.traits is None or resource == "DISK_GB" else 0
        return max(min(usage.capacity - usage.used, usage.max_unit), 0)

    def satisfies(self, query: Query, sizes: Mapping[str, int]) -> bool:
        """Return whether the resources and traits meet the query. Aggregates are not considered."""
        traits = self.traits
        return all(self.largest_allocation(name) >= size for name, size in sizes.items()) and (
            traits is None or (query.required_traits <= traits and not query.forbidden_traits & traits)
        )

    def as_provider(self, uuid: str) -> Provider:
        supplies = {name: Supply(u.capacity, u.used, u.max_unit) for name, u in self.resources.items()}
        return Provider(uuid, self.traits or frozenset(), supplies)

    def as_json(self) -> dict[str, object]:
        resources = {name: asdict(usage) for name, usage in self.resources.items()}
        tree = {"providers": list(map(_provider_as_json, self.providers))} if self.providers else {}
        return {"resources": resources, "traits": sorted(self.traits or ()), **tree}


def _provider_as_json(provider: Provider) -> dict[str, object]:
    resources = {
        name: ResourceUsage(supply.capacity, supply.used, min(supply.max_unit, _NO_MAX_UNIT))
        for name, supply in provider.resources.items()
    }
    return {"uuid": provider.uuid, **Inventory(resources, provider.traits).as_json()}


def _read_provider(value: object, path: str) -> Provider:
    entry = dict(fields.mapping(value, path))
    uuid, own = fields.name(entry.pop("uuid", None), f"{path}.uuid"), _read_totals(entry, path)
    return own.as_provider(uuid)


def read(value: object, path: str) -> Inventory:
    entry = dict(fields.mapping(value, path))
    listed = fields.optional_sequence(entry.pop("providers", None), f"{path}.providers")
    inventory = _read_totals(entry, path)
    inventory.providers = [_read_provider(item, f"{path}.providers[{n}]") for n, item in enumerate(listed)]
    return inventory


def _read_totals(entry: Mapping[str, object], path: str) -> Inventory:
    resources = {}
    case_keys.require(entry, ("resources", "traits"), path)
    for name, item in fields.mapping(entry.get("resources"), f"{path}.resources").items():
        item_path, keys = f"{path}.resources.{plain(name)}", ResourceUsage.__slots__
        figures = {"used": 0, "max_unit": _NO_MAX_UNIT, **fields.mapping(item, item_path)}
        case_keys.require(figures, keys, item_path)
        resources[name] = ResourceUsage(*(fields.number(figures.get(k), f"{item_path}.{k}") for k in keys))
    traits = fields.optional_sequence(entry.get("traits"), f"{path}.traits")
    return Inventory(resources, frozenset(fields.text(trait, f"{path}.traits") for trait in traits))


def estimate(host: Host) -> Inventory:
    """Derive an inventory from the compute node record, for use when Placement's is not available."""
    ram_used, disk_used = host.memory_mb - host.free_ram_mb, host.disk_mb_used / 1024
    return Inventory(
        {
            "VCPU": ResourceUsage(host.vcpus * host.cpu_allocation_ratio, host.vcpus_used, host.vcpus),
            "MEMORY_MB": ResourceUsage(host.memory_mb * host.ram_allocation_ratio, ram_used, host.memory_mb),
            "DISK_GB": ResourceUsage(host.local_gb * host.disk_allocation_ratio, disk_used, host.local_gb),
        }
    )


@dataclass(frozen=True)
class PlacementQueries(Offer):
    """What the daemon would ask Placement for. A host is a candidate if it meets any one of the queries."""

    queries: Sequence[Query] = ()
    refusal: Rejection | None = None
    """This is set if a prefilter refuses the request before Placement is asked."""
    inventories: "Callable[[], Inventories] | None" = field(default=None, compare=False)

    @cached_property
    def sizes(self) -> list[Counter[str]]:
        """The `totals` of each query."""
        return list(map(totals, self.queries))

    def supply(self, hosts: Hosts[Host], name: str) -> Floats:
        return self.inventories().supply(hosts, name) if self.inventories else super().supply(hosts, name)


def build_queries(
    request: ComputeRequest, context: PrefilterContext, options: PrefilterOptions
) -> PlacementQueries:
    if request.is_rebuild:
        return PlacementQueries()
    spec = OBJECTS.flattened(request.spec)
    try:
        return PlacementQueries(prefilters.queries(request, spec, context, options))
    except Refusal as refusal:
        return PlacementQueries(refusal=Rejection(refusal.code or "refused_by_a_prefilter", str(refusal)))


def demand_of(request: ComputeRequest) -> PlacementQueries:
    return request.offer if isinstance(request.offer, PlacementQueries) else PlacementQueries()


def totals(query: Query) -> Counter[str]:
    """Return the amount of each resource class, summed over the request groups."""
    return sum((Counter(group.resources) for group in query.groups.values()), Counter[str]())


def needs_placement(query: Query) -> set[str]:
    """Return the resource classes and traits of a query that a compute node record says nothing about."""
    return {*totals(query).keys() - _ESTIMATED, *query.traits - {DISABLED, "OWNER_NOVA"}}


def without_placement_caveat(lacking: int, hosts: int, unchecked: Sequence[str]) -> str:
    return (
        f"The file has no Placement figures for {lacking:,} of {hosts:,} hosts. "
        f"There, the request was not checked for {plain(', '.join(unchecked))}."
    )


class _Rule(NamedTuple):
    """One condition of a query. `broken` marks the hosts that do not meet it."""

    broken: Mask
    rejection: Callable[[int], Rejection]
    """Returns the reason for the host at this index."""


def _always(rejection: Rejection) -> Callable[[int], Rejection]:
    return lambda _: rejection


def _is_disabled(host: Host) -> bool:
    return host.service.disabled


def _in_aggregates(hosts: Hosts[Host], uuids: Collection[str]) -> Mask:
    return hosts.having(AGGREGATES, lambda host: any(a.uuid in uuids for a in host.aggregates))


def _aggregate_rules(hosts: Hosts[Host], query: Query, zone: str | None) -> Iterator[_Rule]:
    def outside(index: int) -> Rejection:
        host_zone = aggregates.zone(hosts[index], "") or None
        if zone and (host_zone or "").lower() != zone.lower():
            return Rejection("wrong_zone", wanted=zone, found=host_zone)
        return Rejection("not_in_aggregate")

    for group in query.groups.values():
        for any_of in group.member_of:
            yield _Rule(~_in_aggregates(hosts, any_of), outside)
        if group.not_member_of:
            isolated = _in_aggregates(hosts, group.not_member_of)
            yield _Rule(isolated, _always(Rejection("in_isolated_aggregate")))


@dataclass
class Inventories:
    """The inventories of a fleet, whose set of hosts must not change. A host without one has no limits."""

    by_host: Mapping[str, Inventory] = field(default_factory=dict)
    _positions: dict[str, int] = field(default_factory=dict)
    _room_columns: dict[str, Floats] = field(default_factory=dict)
    _trait_columns: dict[str, Floats] = field(default_factory=dict)

    def admit(self, funnel: Funnel[Host], request: ComputeRequest) -> None:
        """Drop from the funnel the hosts that Placement would not offer."""
        hosts, placement = funnel.hosts, demand_of(request)
        if placement.refusal:
            funnel.keep(STAGE, np.zeros(len(hosts), dtype=np.bool_), placement.refusal)
        if not (self.by_host and placement.queries):
            return
        self._positions = self._positions or {host.name: index for index, host in enumerate(hosts)}
        rules, *fallbacks = (
            self._rules(hosts, query, sizes, request.availability_zone)
            for query, sizes in zip(placement.queries, placement.sizes, strict=True)
        )
        first_broken = np.zeros(len(hosts), dtype=np.intp)
        for number, rule in reversed(list(enumerate(rules, 1))):
            first_broken[rule.broken] = number
        for others in fallbacks:
            first_broken[~np.any([rule.broken for rule in others], axis=0)] = 0
        sizes = placement.sizes[0]

        def shortfall(rejected: Mask) -> Floats:
            gaps = (np.maximum(1 - self._room_column(name) / size, 0) for name, size in sizes.items())
            lack = sum(gaps, np.zeros(len(hosts)))
            # No amount of room makes up for a zone or a trait.
            return np.where(first_broken <= len(rules) - len(sizes), len(sizes) + 1, lack).compress(rejected)

        funnel.drop(STAGE, first_broken, lambda i: rules[first_broken[i] - 1].rejection(i), shortfall)

    def requirements(self, hosts: Hosts[Host], request: ComputeRequest) -> Filters:
        """Return the rules that `admit` applies as separate filters, to diagnose a refusal."""
        placement = demand_of(request)
        if placement.refusal:
            return [(STAGE, Rejected({host.name: placement.refusal for host in hosts}))]
        if not (self.by_host and placement.queries):
            return []
        self.admit(funnel := Funnel(hosts, None), request)
        left_out = ~hosts.named(host.name for host in funnel.hosts)

        def rejected_by(rule: _Rule) -> Rejected:
            indexes = np.flatnonzero(rule.broken & left_out).tolist()
            return Rejected({hosts[index].name: rule.rejection(index) for index in indexes})

        rules = self._rules(hosts, placement.queries[0], placement.sizes[0], request.availability_zone)
        return [(STAGE, rejected_by(rule)) for rule in rules]

    def allocate(self, name: str, request: ComputeRequest) -> Mapping[str, int]:
        """Add the request's resources to the host's usage, and return them."""
        if (inventory := self.by_host.get(name)) is None:
            return {}
        offer = demand_of(request)
        asked = zip(offer.queries, offer.sizes, strict=True)
        amounts = next((sizes for query, sizes in asked if inventory.satisfies(query, sizes)), Counter())
        self.add_usage(name, amounts, 1)
        return amounts

    def add_usage(self, name: str, amounts: Mapping[str, int], sign: int) -> None:
        for resource, size in amounts.items():
            if resource in (inventory := self.by_host[name]).resources:
                inventory.resources[resource].used += sign * size
                self._room_column(resource)[self._positions[name]] = inventory.largest_allocation(resource)

    def supply(self, hosts: Hosts[Host], name: str) -> Floats:
        """Do as `Offer.supply` says. `admit` must have run."""
        classes = [each for each in self._other_classes if name in (each, OTHER_RESOURCES)]
        if not self._positions or (name == OTHER_RESOURCES and not classes):
            return np.zeros(len(hosts))
        supply = sum(map(self._room_column, classes)) if classes else self._trait_column(name)
        positions = hosts.column(self._position_of).astype(np.intp)
        return np.asarray(np.nan_to_num(np.take(supply, positions), posinf=0))

    @cached_property
    def _other_classes(self) -> set[str]:
        return {name for each in self.by_host.values() for name in each.resources} - set(MAIN_RESOURCES)

    def _position_of(self, host: Host) -> float:
        return self._positions[host.name]

    def caveats(self, request: ComputeRequest, hosts: Hosts[Host]) -> Iterator[str]:
        """Yield the ways in which the real Placement may answer this request differently."""
        for query in demand_of(request).queries[:1]:
            known = [inventory for inventory in self.by_host.values() if inventory.traits is not None]
            sizes = totals(query)
            special = sorted(needs_placement(query))
            unchecked = ["its zone or aggregates"] * (query.names_aggregates and not self.by_host) + special
            if unchecked and len(known) < len(hosts):
                yield without_placement_caveat(len(hosts) - len(known), len(hosts), unchecked)
            if known and query.is_granular:
                yield "Request groups were fitted to each host's totals, and not to its separate providers."
            if sizes["DISK_GB"] and any("DISK_GB" not in inventory.resources for inventory in known):
                yield "Hosts with no DISK_GB of their own were taken to share a disk that never fills."
        if request.spec.get("requested_networks"):
            yield "Neutron was not asked, so routed networks and the ports' needs played no part."

    def _rules(
        self, hosts: Hosts[Host], query: Query, sizes: Mapping[str, int], zone: str | None
    ) -> list[_Rule]:
        """Return the rules of a query, with those for capacity last."""
        disabled = (hosts.column(_is_disabled) != 0) | (self._trait_column(DISABLED) == 1)
        rules = [
            *_aggregate_rules(hosts, query, zone),
            _Rule(disabled, lambda i: Rejection("service_disabled", hosts[i].service.disabled_reason or "")),
        ]
        for trait in sorted(query.traits - {DISABLED}):
            column = self._trait_column(trait)
            if trait in query.required_traits:
                rules.append(_Rule(column == 0, _always(Rejection("trait_missing", trait))))
            if trait in query.forbidden_traits:
                rules.append(_Rule(column == 1, _always(Rejection("trait_forbidden", trait))))
        return rules + [self._room_rule(hosts, resource, size) for resource, size in sizes.items()]

    def _room_rule(self, hosts: Hosts[Host], resource: str, size: int) -> _Rule:
        room = self._room_column(resource)

        def rejection(index: int) -> Rejection:
            usage = self.by_host[hosts[index].name].resources.get(resource)
            supplies = [Supply(usage.capacity, usage.used, usage.max_unit)] if usage else []
            return lack_of_room(resource, [size], supplies) or Rejection("not_enough_room", resource, size)

        return _Rule(room < size, rejection)

    def _room_column(self, resource: str) -> Floats:
        if resource not in self._room_columns:
            known = map(self.by_host.get, self._positions)
            room = [inventory.largest_allocation(resource) if inventory else math.inf for inventory in known]
            self._room_columns[resource] = np.array(room, float)
        return self._room_columns[resource]

    def _trait_column(self, trait: str) -> Floats:
        """Return for each host 1 if it has the trait, 0 if not, and NaN if its traits are unknown."""
        if trait not in self._trait_columns:
            known = (i.traits if i else None for i in map(self.by_host.get, self._positions))
            values = [math.nan if traits is None else trait in traits for traits in known]
            self._trait_columns[trait] = np.array(values, float)
        return self._trait_columns[trait]
