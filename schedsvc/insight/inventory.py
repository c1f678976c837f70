"""Placement's part of a decision, worked out offline from the totals of each host's providers."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from schedsvc.compute import aggregates
from schedsvc.compute.host import AGGREGATES, Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.filtering import Funnel
from schedsvc.engine.fleet import Floats, Hosts
from schedsvc.engine.text import plain
from schedsvc.insight.cases import amount, expect, optional

STAGE = "Placement"

_ANY_SIZE = 2**31 - 1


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

    def as_json(self) -> dict[str, Any]:
        resources = {
            name: {"capacity": stock.capacity, "used": stock.used, "max_unit": stock.max_unit}
            for name, stock in self.resources.items()
        }
        return {"resources": resources, "traits": sorted(self.traits or ())}


def read(value: object, where: str) -> Inventory:
    given, resources = expect(value, dict, where), {}
    for name, entry in expect(given.get("resources"), dict, f"{where}.resources").items():
        figures = {
            "used": 0,
            "max_unit": _ANY_SIZE,
            **expect(entry, dict, place := f"{where}.resources.{plain(name)}"),
        }
        resources[name] = Stock(*(amount(figures.get(key), f"{place}.{key}") for key in Stock.__slots__))
    traits = optional(given.get("traits"), list, f"{where}.traits")
    return Inventory(resources, frozenset(expect(trait, str, f"{where}.traits") for trait in traits))


def estimate(host: Host) -> Inventory:
    """For a host of which Placement's figures are not to hand."""
    return Inventory(
        {
            "VCPU": Stock(host.vcpus * host.cpu_allocation_ratio, host.vcpus_used),
            "MEMORY_MB": Stock(host.memory_mb * host.ram_allocation_ratio, host.memory_mb - host.free_ram_mb),
            "DISK_GB": Stock(host.local_gb * host.disk_allocation_ratio, host.disk_mb_used / 1024),
        }
    )


def _scoped(request: ComputeRequest, scope: str) -> Iterator[tuple[str, str]]:
    """Numbered groups count like the plain one."""
    for key, value in request.flavor.extra_specs.items():
        prefix, _, name = key.partition(":")
        if name and prefix.startswith(scope):
            yield name, value


def demand(request: ComputeRequest) -> dict[str, int]:
    flavor, named = request.flavor, dict[str, int]()
    for name, value in _scoped(request, "resources"):
        if value.isdecimal() and len(value) < 18:
            named[name] = named.get(name, 0) + int(value)
    pinned = "dedicated" in (
        flavor.extra_specs.get("hw:cpu_policy"),
        request.image.properties.get("hw_cpu_policy"),
    )
    root_gb = 0 if request.boots_from_volume else flavor.root_gb
    usual = {
        "PCPU" if pinned or "PCPU" in named else "VCPU": flavor.vcpus,
        "MEMORY_MB": flavor.memory_mb,
        "DISK_GB": root_gb + flavor.ephemeral_gb + math.ceil(flavor.swap / 1024),
    }
    return {name: size for name, size in {**usual, **named}.items() if size}


def _traits(request: ComputeRequest) -> dict[str, bool]:
    wanted = {n: v == "required" for n, v in _scoped(request, "trait") if v in ("required", "forbidden")}
    from_image = request.image.properties.get("traits_required")
    return wanted | dict.fromkeys(map(str, from_image if isinstance(from_image, list) else ()), True)


@dataclass
class Inventories:
    """A host that has none is a candidate for anything. The fleet's hosts must stay the same ones."""

    by_host: Mapping[str, Inventory] = field(default_factory=dict)
    _positions: dict[str, int] = field(default_factory=dict)
    _largest: dict[str, Floats] = field(default_factory=dict)
    _having: dict[str, Floats] = field(default_factory=dict)

    def admit(self, funnel: Funnel[Host], request: ComputeRequest) -> None:
        if not self.by_host:
            return
        hosts = funnel.hosts
        self._positions = self._positions or {host.name: index for index, host in enumerate(hosts)}
        rules: list[tuple[Any, str, str, object]] = [*self._zone_rules(hosts, request.availability_zone)]
        for trait, wanted in _traits(request).items():
            code = "trait_missing" if wanted else "trait_forbidden"
            rules.append((self._trait_column(trait) == (not wanted), code, trait, None))
        sizes = demand(request)
        rules += [(self._room(name) < size, "not_enough_room", name, size) for name, size in sizes.items()]
        first_broken = np.zeros(len(hosts), dtype=np.intp)
        for number, rule in reversed(list(enumerate(rules, 1))):
            first_broken[rule[0]] = number

        def word(index: int) -> Rejection:
            _, code, subject, wanted = rules[first_broken[index] - 1]
            if code == "wrong_zone":
                return Rejection(code, wanted=wanted, found=aggregates.zone(hosts[index], "") or None)
            return Rejection(
                code, subject, *(() if wanted is None else (wanted, self._room(subject)[index].item()))
            )

        def shortfall(rejected: Any) -> Floats:
            gaps = sum(
                (np.maximum(1 - self._room(n) / size, 0) for n, size in sizes.items()), np.zeros(len(hosts))
            )
            # No amount of room makes up for a zone or a trait.
            return np.where(first_broken <= len(rules) - len(sizes), len(sizes) + 1, gaps).compress(rejected)

        funnel.drop(STAGE, first_broken, word, shortfall)

    def take(self, name: str, request: ComputeRequest) -> None:
        if (inventory := self.by_host.get(name)) is not None:
            for resource, size in demand(request).items():
                if resource in inventory.resources:
                    inventory.resources[resource].used += size
                    self._room(resource)[self._positions[name]] = inventory.largest(resource)

    def _zone_rules(self, hosts: Hosts[Host], zone: str | None) -> Iterator[tuple[Any, str, str, object]]:
        """As in Nova, a zone that no aggregate has is no constraint."""
        if zone:
            inside = hosts.having(AGGREGATES, lambda h: zone in aggregates.values(h, "availability_zone"))
            if inside.any():
                yield ~inside, "wrong_zone", "", zone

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
