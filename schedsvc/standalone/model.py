"""What the standalone service adds to the engine's hosts and requests."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.text import plain
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest


@dataclass(frozen=True, slots=True)
class NetworkHost:
    name: str
    availability_zone: str
    networks: int
    """Work in flight included."""


@dataclass(frozen=True, slots=True)
class NetworkRequest:
    availability_zone: str | None = None
    forced_host: str | None = None
    tried: tuple[str, ...] = ()
    gathered: Mapping[object, Any] = field(default_factory=dict, repr=False)
    seed: int = 0

    def summary(self) -> dict[str, Any]:
        return {"availability_zone": plain(self.availability_zone or "", 64)}


@dataclass(frozen=True, slots=True)
class SetRequest(VolumeRequest):
    """A volume, as one of a set of one or more."""

    forced_host: str | None = None
    set_backends: frozenset[str] = frozenset()
    """The backends that have the set's earlier volumes."""
    used_by_backend: Mapping[str, float] = field(default_factory=dict, repr=False)
    """Gigabytes over all of a backend's pools. Filled for a plugin that needs `USED_BY_BACKEND`."""


USED_BY_BACKEND = "used_by_backend"

AnyHost = Pool | Host | NetworkHost
AnyRequest = VolumeRequest | ComputeRequest | NetworkRequest


def forced_host(request: AnyRequest) -> str | None:
    if isinstance(request, ComputeRequest):
        return request.destination.host
    return getattr(request, "forced_host", None)


def used_gb(pool: Pool) -> float:
    """Allocated, where the pool says; else total less free. Work in flight is included."""
    total, free = pool.total_capacity_gb, pool.free_capacity_gb
    measured = isinstance(total, int | float) and isinstance(free, int | float) and free != float("inf")
    if "allocated_capacity_gb" in pool.capabilities or not measured:
        return pool.allocated_capacity_gb
    return float(total or 0) - float(free or 0)
