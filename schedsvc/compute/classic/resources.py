"""Filters that pass a host if the flavor fits in `total * allocation ratio - used`."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from oslo_config import cfg

from schedsvc.compute import aggregates
from schedsvc.compute.filters.base import HostFilter
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Filter, Rejection
from schedsvc.engine.fleet import Floats, Hosts, Mask, Rows
from schedsvc.engine.requirements import FitsWhenEmpty

CLASSIC_RATIOS = {"cpu": 16.0, "ram": 1.5, "disk": 1.0}
# These have no defaults, because the Nova front end shares the options but has other defaults.
RATIO_OPTIONS = {
    resource: cfg.FloatOpt(
        f"{resource}_allocation_ratio", min=0, help="The ratio of a host that reports none."
    )
    for resource in CLASSIC_RATIOS
}


class Resource:
    def __init__(self, name: str, code: str, unit: str, label: str) -> None:
        self.name, self.code, self.unit, self.label = name, code, unit, label

    def wanted(self, request: ComputeRequest) -> int:
        flavor = request.flavor
        disk_gb = (0 if request.boots_from_volume else flavor.root_gb) + flavor.ephemeral_gb
        return {"cpu": flavor.vcpus, "ram": flavor.memory_mb, "disk": disk_gb * 1024}[self.name]

    def total(self, host: Host) -> int:
        return {"cpu": host.vcpus, "ram": host.memory_mb, "disk": host.local_gb * 1024}[self.name]

    def room(self, host: Host, ratio: float = 1.0) -> float:
        total = self.total(host)
        if self.name == "cpu":
            used = host.vcpus_used
        else:
            used = total - (host.free_ram_mb if self.name == "ram" else host.free_disk_mb)
        # Without rounding, 100 * 1.15 would be less than 115.
        return round(total * ratio - used, 6)

    def check(self, request: ComputeRequest, free: float, ratio_text: str) -> Rejection | None:
        wanted = self.wanted(request)
        return None if wanted <= free else Rejection(self.code, f"{self.unit}, {ratio_text}", wanted, free)


_CPU = Resource("cpu", "not_enough_cores", "vCPUs", "vCPUs")
_RAM = Resource("ram", "not_enough_memory", "MB", "MB of memory")
_DISK = Resource("disk", "not_enough_disk", "MB", "MB of disk")
RESOURCES = (_CPU, _RAM, _DISK)


class _RatioFilter(HostFilter):
    option_group = "DEFAULT"
    resource: ClassVar[Resource]
    aggregates_override: ClassVar[bool] = False

    def __init__(self, settings: Mapping[str, object]) -> None:
        super().__init__(settings)
        self._key = f"{self.resource.name}_allocation_ratio"
        self._configured = float(self.settings[self._key] or CLASSIC_RATIOS[self.resource.name])

    def _ratio(self, host: Host) -> float:
        ratio = getattr(host, self._key) if self.resource.name in host.own_ratios else self._configured
        return aggregates.smallest(host, self._key, float, ratio) if self.aggregates_override else ratio

    def _available(self, host: Host) -> float:
        return self.resource.room(host, self._ratio(host))

    def check(self, host: Host, request: ComputeRequest) -> Rejection | None:
        return self.resource.check(request, self._available(host), f"at ratio {self._ratio(host):g}")

    def screen(self, hosts: Hosts[Host], request: ComputeRequest) -> Mask:
        return self.shortfall(hosts, request) > 0

    def shortfall(self, hosts: Hosts[Host], request: ComputeRequest) -> Floats:
        return self.resource.wanted(request) - hosts.column(self._available)

    def _capacity(self, host: Host) -> float:
        return round(self.resource.total(host) * self._ratio(host), 6)

    def requirements(self, request: ComputeRequest) -> Iterator[tuple[Filter[Host, Any], object]]:
        yield self, request
        yield FitsWhenEmpty(self.resource.label, self._capacity), self.resource.wanted(request)


class CoreFilter(_RatioFilter):
    resource = _CPU
    options: ClassVar = [RATIO_OPTIONS["cpu"]]


class RamFilter(_RatioFilter):
    resource = _RAM
    options: ClassVar = [RATIO_OPTIONS["ram"]]


class DiskFilter(_RatioFilter):
    """Count the root and ephemeral disks. A root disk on a volume uses no local disk."""

    resource = _DISK
    options: ClassVar = [RATIO_OPTIONS["disk"]]


class AggregateCoreFilter(CoreFilter):
    """The smallest `cpu_allocation_ratio` among the host's aggregates overrides the host's ratio."""

    aggregates_override = True


class AggregateRamFilter(RamFilter):
    """The smallest `ram_allocation_ratio` among the host's aggregates overrides the host's ratio."""

    aggregates_override = True


class InstanceTypeFilter(HostFilter):
    """Pass hosts on which the flavor fits without overcommit."""

    def check(self, host: Host, request: ComputeRequest) -> Rejection | None:
        return next(filter(None, (r.check(request, r.room(host), "no overcommit") for r in RESOURCES)), None)

    def screen(self, hosts: Hosts[Host], request: ComputeRequest) -> Rows:
        first_short = np.zeros(len(hosts), dtype=np.intp)
        for number, resource in reversed(list(enumerate(RESOURCES, 1))):
            first_short[hosts.column(resource.room) < resource.wanted(request)] = number
        return first_short

    def requirements(self, request: ComputeRequest) -> Iterator[tuple[Filter[Host, Any], object]]:
        yield self, request
        for resource in RESOURCES:
            yield FitsWhenEmpty(resource.label, resource.total), resource.wanted(request)
