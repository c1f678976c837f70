"""A compute node as filters and weighers see it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from schedsvc.engine.contracts import Rejection


@dataclass(frozen=True, slots=True)
class Aggregate:
    name: str
    metadata: Mapping[str, str] = field(default_factory=dict, hash=False)
    uuid: str = ""
    id: int = 0


@dataclass(frozen=True, slots=True)
class ComputeService:
    """The nova-compute service that runs a node."""

    disabled: bool = False
    disabled_reason: str | None = None
    forced_down: bool = False
    up: bool = True
    """Whether the heartbeat was recent when it was read. It is False for a service that is forced down."""
    last_seen: datetime | None = None
    """The last heartbeat. It is set only while the service is down, so that heartbeats change nothing."""
    version: int = 0

    @property
    def trouble(self) -> Rejection | None:
        if self.disabled:
            return Rejection("service_disabled", self.disabled_reason or "")
        if self.forced_down:
            return Rejection("service_forced_down")
        since = f"last heartbeat {self.last_seen:%Y-%m-%d %H:%M:%S} UTC" if self.last_seen else ""
        return None if self.up else Rejection("service_down", since)


class IncomingServer(NamedTuple):
    """A server that has been placed on a host but is not reported there yet."""

    server: str
    flavor_id: object


@dataclass(frozen=True, slots=True)
class Host:
    """A compute node. Its usage includes the servers in flight, which it does not report yet."""

    name: str
    """The service's host, followed by `/` and the node where the two differ."""
    host: str
    node: str
    uuid: str = ""
    cell: str = ""
    service: ComputeService = ComputeService()
    aggregates: tuple[Aggregate, ...] = ()
    vcpus: int = 0
    vcpus_used: int = 0
    memory_mb: int = 0
    free_ram_mb: int = 0
    local_gb: int = 0
    disk_mb_used: int = 0
    free_disk_mb: int = 0
    cpu_allocation_ratio: float = 1.0
    ram_allocation_ratio: float = 1.0
    disk_allocation_ratio: float = 1.0
    own_ratios: frozenset[str] = frozenset()
    """The ratios among `cpu`, `ram` and `disk` that the host reported. The others are the configured ones."""
    num_instances: int = 0
    io_ops: int = 0
    failed_builds: int = 0
    hypervisor_type: str | None = None
    hypervisor_version: int | None = None
    host_ip: str | None = None
    cpu_info: str | None = None
    """This is JSON text, as are `numa_topology` and `pci_stats`."""
    numa_topology: str | None = None
    pci_stats: str | None = None
    supported_instances: tuple[tuple[str, ...], ...] = ()
    """Each entry is an architecture, a hypervisor type and a VM mode."""
    stats: Mapping[str, str | None] = field(default_factory=dict)
    metrics: Mapping[str, int] = field(default_factory=dict)
    updated_at: datetime | None = None
    incoming: tuple[IncomingServer, ...] = ()
    hardware: object = None
    """The `Hardware` that remains after the servers in flight, or None if they use no NUMA cell or device."""


def host_name(host: str, node: str) -> str:
    return host if node == host else f"{host}/{node}"


# These are constants because the fleet caches each column under the function that computes it.
SERVICE_HOST: Callable[[Host], str] = attrgetter("host")
NODE: Callable[[Host], str] = attrgetter("node")
CELL: Callable[[Host], str] = attrgetter("cell")
AGGREGATES: Callable[[Host], tuple[Aggregate, ...]] = attrgetter("aggregates")
