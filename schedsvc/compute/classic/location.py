"""Filters on a host's zone, on earlier attempts, and on the servers that it has."""

from typing import ClassVar

from oslo_config import cfg

from schedsvc.compute import aggregates
from schedsvc.compute.filters.affinity import HostList, ListFilter
from schedsvc.compute.filters.base import HostFilter, KeyedFilter
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeFact, ComputeRequest
from schedsvc.engine.contracts import SKIP, Rejection
from schedsvc.engine.fleet import Hosts, Mask

DEFAULT_ZONE = cfg.StrOpt(
    "default_availability_zone", default="nova", help="The zone of hosts that are not assigned one."
)


class AvailabilityZoneFilter(KeyedFilter):
    """Pass hosts in the requested availability zone, as given by their aggregates."""

    once_per_request = True
    option_group = "DEFAULT"
    options: ClassVar = [DEFAULT_ZONE]

    def prepare(self, request: ComputeRequest) -> object:
        return request.availability_zone or SKIP

    def check(self, host: Host, wanted: str) -> Rejection | None:
        zones = aggregates.values(host, "availability_zone") or [self.settings[DEFAULT_ZONE.dest]]
        return None if wanted in zones else Rejection("wrong_zone", wanted=wanted, found=zones[0])


class RetryFilter(HostFilter):
    """Reject hosts on which an earlier attempt to build the server failed."""

    def prepare(self, request: ComputeRequest) -> object:
        return request.tried or SKIP

    def check(self, host: Host, tried: tuple[str, ...]) -> Rejection | None:
        return Rejection("already_tried") if host.name in tried else None

    def screen(self, hosts: Hosts[Host], tried: tuple[str, ...]) -> Mask:
        return hosts.named(tried)


class GroupAntiAffinityFilter(ListFilter):
    """Reject the hosts in the hint `group_hosts`."""

    def prepare(self, request: ComputeRequest) -> object:
        hosts = {name for entry in request.hints.get("group_hosts", ()) for name in aggregates.items(entry)}
        return HostList(hosts, False, Rejection("host_is_in_the_group", "group_hosts")) if hosts else SKIP


class TypeAffinityFilter(HostFilter):
    """Pass hosts whose servers, including those in flight, all have the requested flavor."""

    needs = (ComputeFact.RESIDENTS,)

    def check(self, host: Host, request: ComputeRequest) -> Rejection | None:
        wanted = request.flavor.id
        for server, flavor_id in request.servers_on(host).items():
            if flavor_id != wanted and server != request.server:
                return Rejection("has_another_flavor", "flavor id", wanted, flavor_id)
        return None
