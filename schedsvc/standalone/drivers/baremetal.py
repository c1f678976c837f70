"""Scheduling for bare-metal nodes, where one server takes a whole node."""

import math
from functools import cached_property, partial

from schedsvc.compute.classic.resources import RESOURCES, InstanceTypeFilter, Resource
from schedsvc.compute.filters.base import HostFilter
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Filter, Rejection
from schedsvc.engine.driver import Driver, Filters
from schedsvc.engine.fleet import Hosts, Rows
from schedsvc.engine.requirements import FitsWhenEmpty

_FIT = InstanceTypeFilter({})
_OCCUPIED_REASON = 9  # For `screen`. It differs from every number that `_FIT.screen` returns.


def is_bare_metal(host: Host) -> bool:
    return host.hypervisor_type in ("baremetal", "ironic")


def _occupied(host: Host) -> bool:
    return host.num_instances > 0


class WholeNodeFilter(HostFilter):
    """Passes a bare-metal node if it is empty and the flavor fits without overcommit. All drivers run it."""

    @staticmethod
    def applies(host: Host) -> bool:
        return is_bare_metal(host)

    def check(self, host: Host, request: ComputeRequest) -> Rejection | None:
        if not self.applies(host):
            return None
        return Rejection("node_is_taken") if _occupied(host) else _FIT.check(host, request)

    def screen(self, hosts: Hosts[Host], request: ComputeRequest) -> Rows:
        bare_metal = hosts.column(self.applies) > 0
        if not bare_metal.any():
            return bare_metal.astype(int)
        reasons = _FIT.screen(hosts, request)
        reasons[hosts.column(_occupied) > 0] = _OCCUPIED_REASON
        reasons[~bare_metal] = 0
        return reasons

    def _largest(self, resource: Resource, host: Host) -> float:
        return resource.total(host) if self.applies(host) else math.inf

    @cached_property
    def _when_empty(self) -> list[tuple[Resource, FitsWhenEmpty[Host]]]:
        return [(kind, FitsWhenEmpty(kind.label, partial(self._largest, kind))) for kind in RESOURCES]

    def requirements(self, request: ComputeRequest) -> list[tuple[Filter[Host, ComputeRequest], object]]:
        return [(self, request), *((fits, resource.wanted(request)) for resource, fits in self._when_empty)]


class _EveryNodeFilter(WholeNodeFilter):
    @staticmethod
    def applies(host: Host) -> bool:
        return True


class BareMetalScheduler(Driver):
    """Works like FilterScheduler, but treats every compute host as bare metal, whatever it reports."""

    topics = ("compute",)

    def filters(self, topic: str, configured: Filters) -> Filters:
        return [("BareMetal", _EveryNodeFilter({})), *configured]
