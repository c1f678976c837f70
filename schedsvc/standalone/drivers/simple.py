"""ZoneScheduler and SimpleScheduler, with their filters and weigher."""

from __future__ import annotations

from typing import ClassVar

from oslo_config import cfg

from schedsvc.compute import aggregates
from schedsvc.compute.classic.location import DEFAULT_ZONE
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import SKIP, Filter, Rejection, Weigher
from schedsvc.engine.driver import ChanceScheduler, Driver, Filters, Weighers
from schedsvc.engine.fleet import Floats, Hosts, Mask
from schedsvc.engine.requirements import FitsWhenEmpty
from schedsvc.standalone.model import AnyHost, AnyRequest, forced_host, used_gb
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest

_LIMITS = {"compute": "max_cores", "volume": "max_gigabytes", "network": "max_networks"}


def _load(host: AnyHost) -> float:
    if isinstance(host, Host):
        return host.vcpus_used
    return used_gb(host) if isinstance(host, Pool) else host.networks


class ZoneFilter(Filter[AnyHost, AnyRequest]):
    """Passes the pools, compute hosts or network hosts that are in the requested availability zone."""

    @classmethod
    def of(cls, conf: cfg.ConfigOpts) -> ZoneFilter:
        return cls({DEFAULT_ZONE.dest: conf[DEFAULT_ZONE.dest]})

    def _zones(self, host: AnyHost) -> tuple[str | None, ...]:
        if isinstance(host, Host):
            return tuple(aggregates.values(host, "availability_zone")) or (self.settings[DEFAULT_ZONE.dest],)
        return (host.availability_zone,)

    def prepare(self, request: AnyRequest) -> object:
        if isinstance(request, VolumeRequest):
            return request.availability_zones or SKIP
        return (request.availability_zone,) if request.availability_zone else SKIP

    def check(self, host: AnyHost, wanted: tuple[str, ...]) -> Rejection | None:
        zones = self._zones(host)
        if any(zone in zones for zone in wanted):
            return None
        return Rejection("wrong_zone", wanted=wanted[0] if len(wanted) == 1 else list(wanted), found=zones[0])

    def screen(self, hosts: Hosts[AnyHost], wanted: tuple[str, ...]) -> Mask:
        return hosts.having(self._zones, lambda host: self.check(host, wanted) is not None, (self, wanted))


class _LimitFilter(Filter[AnyHost, AnyRequest]):
    def __init__(self, option: str, limit: int) -> None:
        super().__init__({})
        self._option, self._limit = option, limit

    def prepare(self, request: AnyRequest) -> object:
        if forced_host(request):
            return SKIP
        if isinstance(request, ComputeRequest):
            return request.flavor.vcpus
        return request.size if isinstance(request, VolumeRequest) else 1

    def check(self, host: AnyHost, wanted: int) -> Rejection | None:
        remaining = self._limit - _load(host)
        return None if wanted <= remaining else Rejection("over_the_limit", self._option, wanted, remaining)

    def screen(self, hosts: Hosts[AnyHost], wanted: int) -> Mask:
        return self.shortfall(hosts, wanted) > 0

    def shortfall(self, hosts: Hosts[AnyHost], wanted: int) -> Floats:
        return wanted - (self._limit - hosts.column(_load))

    def _largest(self, host: AnyHost) -> float:
        return self._limit

    def requirements(self, wanted: int) -> list[tuple[Filter[AnyHost, AnyRequest], int]]:
        return [(self, wanted), (FitsWhenEmpty(f"({self._option})", self._largest), wanted)]


class LeastLoadWeigher(Weigher[AnyHost, AnyRequest]):
    @property
    def multiplier(self) -> float:
        return -1.0

    def weigh(self, host: AnyHost, prepared: object) -> float:
        return _load(host)

    def weigh_all(self, hosts: Hosts[AnyHost], prepared: object) -> Floats:
        return hosts.column(_load)


class ZoneScheduler(ChanceScheduler):
    """Picks a host at random within the requested availability zone."""

    options: ClassVar = [DEFAULT_ZONE]

    def filters(self, topic: str, configured: Filters) -> Filters:
        return [("Zone", ZoneFilter(self.settings))]


class SimpleScheduler(Driver):
    """Picks the live host with the fewest vCPUs, gigabytes or networks in use, up to a limit."""

    options: ClassVar = [
        DEFAULT_ZONE,
        cfg.IntOpt("max_cores", default=16, min=0, help="Maximum vCPUs in use on one host."),
        cfg.IntOpt("max_gigabytes", default=10000, min=0, help="Maximum gigabytes of volumes in one pool."),
        cfg.IntOpt("max_networks", default=1000, min=0, help="Maximum number of networks on one host."),
    ]

    def filters(self, topic: str, configured: Filters) -> Filters:
        option = _LIMITS[topic]
        return [("Zone", ZoneFilter(self.settings)), ("Limit", _LimitFilter(option, self.settings[option]))]

    def weighers(self, topic: str, configured: Weighers) -> Weighers:
        return [("LeastLoad", LeastLoadWeigher({}))]
