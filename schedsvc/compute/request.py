"""A request for a compute host, as filters and weighers see it."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from oslo_utils.uuidutils import is_uuid_like

from schedsvc.compute.host import Aggregate, Host
from schedsvc.engine.contracts import Accept
from schedsvc.engine.fleet import Floats, Hosts
from schedsvc.engine.text import plain

Candidate = Mapping[str, Any]
"""One of Placement's allocation requests, with the keys `allocations` and `mappings`."""

DOMAIN_HINT = "different_failure_domain"
MAIN_RESOURCES = ("VCPU", "PCPU", "MEMORY_MB", "DISK_GB")
OTHER_RESOURCES = "*"
"""The name under which `Offer.supply` sums every other resource class."""

_MAX_SPECS_IN_SUMMARY = 16


class ComputeFact(enum.StrEnum):
    """The facts that a plugin can list in `needs`. Each fills the `ComputeFacts` field of the same name."""

    RESIDENTS = "residents"
    SHARED_IMAGE_PROPERTIES = "shared_image_properties"
    AGGREGATES = "aggregates"


@dataclass(frozen=True, slots=True)
class ComputeFacts:
    whereabouts: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The hosts that each group member or hinted server is on, or is being built on or moved to."""
    residents: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """The flavor id of each server on a host, by `Host.host` and server id."""
    shared_image_properties: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """The number of servers that share a property with the request's image, by `Host.host` and property."""
    aggregates: Mapping[str, Sequence[Aggregate]] = field(default_factory=dict)
    """The aggregates of every host, even one that cannot take the request, by `Host.host`."""


@dataclass(frozen=True, slots=True)
class Flavor:
    name: str = ""
    vcpus: int = 0
    memory_mb: int = 0
    root_gb: int = 0
    ephemeral_gb: int = 0
    swap: int = 0
    """The swap size is in MiB."""
    extra_specs: Mapping[str, str] = field(default_factory=dict)
    id: object = None
    """The id of Nova's database row, or the flavor's name if there is no row."""


@dataclass(frozen=True, slots=True)
class Image:
    id: str | None = None
    disk_format: str | None = None
    properties: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Group:
    uuid: str
    policy: str
    members: frozenset[str] = frozenset()
    hosts: frozenset[str] = frozenset()
    max_server_per_host: int = 1
    name: str = ""

    def __str__(self) -> str:
        named = f"{plain(self.name, 64)} ({self.uuid})" if self.name else self.uuid
        return f"{self.policy} group {named}".rstrip()


@dataclass(frozen=True, slots=True)
class Destination:
    host: str | None = None
    node: str | None = None
    cell: str | None = None
    allow_cross_cell_move: bool = False


class Offer:
    """Placement's allocation candidates by host. Without Placement, each host has one empty candidate."""

    def candidates(self, host: Host) -> Sequence[Candidate]:
        return ({"allocations": {}, "mappings": {}},)

    def fitting(self, host: Host) -> Sequence[int]:
        """Return the indexes of the host's candidates for which there is still capacity."""
        return range(len(self.candidates(host)))

    def take(self, candidate: Candidate) -> None:
        """Subtract the candidate's resources from what the request's later servers can use."""

    def supply(self, hosts: Hosts[Host], name: str) -> Floats:
        """Return each host's free amount of a resource class, or 1 where it has a trait. Unknown is 0."""
        return np.zeros(len(hosts))


@dataclass(frozen=True, slots=True)
class ComputeRequest:
    flavor: Flavor
    image: Image = Image()
    server: str = ""
    """The id of the server being placed."""
    project_id: str | None = None
    availability_zone: str | None = None
    hints: Mapping[str, Sequence[str]] = field(default_factory=dict)
    group: Group | None = None
    destination: Destination = Destination()
    ignore_hosts: tuple[str, ...] = ()
    force_hosts: tuple[str, ...] = ()
    force_nodes: tuple[str, ...] = ()
    tried: tuple[str, ...] = ()
    """The `Host.name` of each host on which an earlier attempt failed."""
    boots_from_volume: bool = False
    spec: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The request spec's fields as they arrived. It may hold a cell's passwords: never log or store it."""
    facts: ComputeFacts = ComputeFacts()
    gathered: Mapping[object, Any] = field(default_factory=dict, repr=False)
    """The result of each plugin's `lookup`, by plugin."""
    offer: Offer = field(default_factory=Offer)
    terms: dict[str, Accept] = field(default_factory=dict)
    """The candidates and limits that the filters have accepted so far, by `Host.name`. The engine sets it."""
    seed: int = 0
    """The seed for every random choice in this decision."""

    @property
    def is_rebuild(self) -> bool:
        return list(self.hints.get("_nova_check_type", ())) == ["rebuild"]

    @property
    def hinted_servers(self) -> set[str]:
        # The hint for failure domains may also be a boolean.
        apart = filter(is_uuid_like, self.hints.get(DOMAIN_HINT, ()))
        return {*self.hints.get("same_host", ()), *self.hints.get("different_host", ()), *apart}

    def expecting(self, servers: Mapping[str, tuple[str, str | None]]) -> ComputeRequest:
        """Return a copy that counts these servers, each given as its target `Host.host` and group id."""
        if not servers:
            return self
        whereabouts, group = dict(self.facts.whereabouts), self.group
        for server, (host, _) in servers.items():
            whereabouts[server] = {*whereabouts.get(server, ()), host}
        if group is not None:
            joining = {server for server, (_, group_id) in servers.items() if group_id == group.uuid}
            group = replace(group, members=group.members | joining)
        return replace(self, group=group, facts=replace(self.facts, whereabouts=whereabouts))

    def candidates(self, host: Host) -> Sequence[Candidate]:
        return self.offer.candidates(host)

    def allowed_candidates(self, host: Host) -> list[int]:
        """Return the indexes in `candidates` that have capacity and that no filter has ruled out."""
        kept = terms.candidates if (terms := self.terms.get(host.name)) else None
        return [index for index in self.offer.fitting(host) if kept is None or index in kept]

    def count_by_host(self, servers: Collection[str]) -> Counter[str]:
        """Count these group members or hinted servers by `Host.host`, including those in flight."""
        return Counter(host for server in servers for host in self.facts.whereabouts.get(server, ()))

    def servers_on(self, host: Host) -> Mapping[str, object]:
        """Return the flavor id of each server on the host or in flight. It needs the fact `residents`."""
        return {**self.facts.residents.get(host.host, {}), **dict(host.incoming)}

    def summary(self) -> dict[str, object]:
        """Return the fields that identify the request in a decision record."""
        flavor = self.flavor
        specs = list(flavor.extra_specs.items())[:_MAX_SPECS_IN_SUMMARY]
        return {
            "flavor": plain(flavor.name),
            "vcpus": flavor.vcpus,
            "memory_mb": flavor.memory_mb,
            "disk_gb": flavor.root_gb + flavor.ephemeral_gb,
            "extra_specs": {plain(key, 64): plain(value, 64) for key, value in specs},
            "image": plain(self.image.id or ""),
            "project_id": plain(self.project_id or ""),
            "availability_zone": plain(self.availability_zone or "", 64),
            "group_policy": plain(self.group.policy if self.group else "", 64),
        }
