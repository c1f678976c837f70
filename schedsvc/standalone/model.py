"""The host and request types that only the standalone service uses."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.text import plain
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest


@dataclass(frozen=True, slots=True)
class NetworkHost:
    name: str
    availability_zone: str
    networks: int  # Includes the networks that are claimed but not yet reported.


@dataclass(frozen=True, slots=True)
class NetworkRequest:
    availability_zone: str | None = None
    forced_host: str | None = None
    tried: tuple[str, ...] = ()
    gathered: Mapping[object, object] = field(default_factory=dict, repr=False)
    seed: int = 0

    def summary(self) -> dict[str, object]:
        return {"availability_zone": plain(self.availability_zone or "", 64)}


@dataclass(frozen=True, slots=True)
class SetRequest(VolumeRequest):
    """A request for one volume of a set that is scheduled together. A lone volume is a set of one."""

    forced_host: str | None = None
    set_backends: frozenset[str] = frozenset()
    """The backends that were chosen for the earlier volumes of the set."""
    used_by_backend: Mapping[str, float] = field(default_factory=dict, repr=False)
    """The gigabytes in use on each backend. It is empty unless a plugin needs `USED_BY_BACKEND`."""


USED_BY_BACKEND = "used_by_backend"

AnyHost = Pool | Host | NetworkHost
AnyRequest = VolumeRequest | ComputeRequest | NetworkRequest


def forced_host(request: AnyRequest) -> str | None:
    if isinstance(request, ComputeRequest):
        return request.destination.host
    return getattr(request, "forced_host", None)


def used_gb(pool: Pool) -> float:
    """Return the allocated gigabytes if the pool reports them, or else total minus free. Claims count."""
    total, free = pool.total_capacity_gb, pool.free_capacity_gb
    measured = isinstance(total, int | float) and isinstance(free, int | float) and free != float("inf")
    if "allocated_capacity_gb" in pool.capabilities or not measured:
        return pool.allocated_capacity_gb
    return float(total or 0) - float(free or 0)


def topic_of(request: AnyRequest) -> str:
    if isinstance(request, NetworkRequest):
        return "network"
    return "compute" if isinstance(request, ComputeRequest) else "volume"
