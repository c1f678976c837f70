"""Filters that place a server by where others are. All of them count servers in flight."""

import ipaddress
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace
from functools import partial

from schedsvc.compute.filters.base import HostFilter, KeyedFilter
from schedsvc.compute.host import SERVICE_HOST, Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import SKIP, InvalidRequest, Rejection
from schedsvc.engine.fleet import Hosts, Mask
from schedsvc.engine.text import quoted


@dataclass(frozen=True, slots=True)
class HostList:
    """Either the only hosts that pass, or the only ones that do not."""

    hosts: Collection[str]
    allowed: bool
    rejection: Rejection
    in_the_way: Callable[[Host], str] | None = None
    """Names the servers for which a host is rejected."""


def _first_of(items: Collection[str]) -> str:
    return min(items) + (f" and {len(items) - 1} more" if len(items) > 1 else "")


def _servers_on(request: ComputeRequest, servers: Collection[str], host: Host) -> str:
    whereabouts = request.facts.whereabouts
    return _first_of([each for each in servers if host.host in whereabouts.get(each, ())] or ["(unknown)"])


class ListFilter(HostFilter):
    """`prepare` returns a `HostList`."""

    def check(self, host: Host, listed: HostList) -> Rejection | None:
        if (host.host in listed.hosts) == listed.allowed:
            return None
        return (
            replace(listed.rejection, found=listed.in_the_way(host))
            if listed.in_the_way
            else listed.rejection
        )

    def screen(self, hosts: Hosts[Host], listed: HostList) -> Mask:
        among = hosts.among(SERVICE_HOST, listed.hosts)
        return ~among if listed.allowed else among


class SameHostFilter(ListFilter):
    """The host has one of the servers in the hint `same_host`."""

    once_per_request = True

    def prepare(self, request: ComputeRequest) -> object:
        if not any(servers := request.hints.get("same_host", ())):
            return SKIP
        hosts = request.count_by_host(servers)
        return HostList(hosts, True, Rejection("lacks_hinted_server", "same_host", sorted(hosts)))


class DifferentHostFilter(ListFilter):
    """The host has none of the servers in the hint `different_host`."""

    once_per_request = True

    def prepare(self, request: ComputeRequest) -> object:
        if not (hosts := request.count_by_host(servers := request.hints.get("different_host", ()))):
            return SKIP
        hinted = Rejection("has_hinted_server", "different_host")
        return HostList(hosts, False, hinted, partial(_servers_on, request, servers))


class ServerGroupAffinityFilter(ListFilter):
    """The group is on this host, or nowhere yet."""

    def prepare(self, request: ComputeRequest) -> object:
        group = request.group
        if group is None or group.policy != "affinity":
            return SKIP
        others = group.members - {request.server}
        if not (hosts := {*group.hosts, *request.count_by_host(others)}):
            return SKIP

        def members(_: Host) -> str:
            placed = [each for each in others if request.facts.whereabouts.get(each)]
            return f"{f'member {_first_of(placed)}' if placed else 'its members'} on {_first_of(hosts)}"

        return HostList(hosts, True, Rejection("group_is_elsewhere", str(group), sorted(hosts)), members)


class ServerGroupAntiAffinityFilter(ListFilter):
    """The host has fewer of the group's members than `max_server_per_host`, or has this very server."""

    def prepare(self, request: ComputeRequest) -> object:
        group = request.group
        if group is None or group.policy != "anti-affinity":
            return SKIP
        own, most = request.count_by_host([request.server]), group.max_server_per_host
        full = Rejection("group_is_full_here", f"{group}, which allows {most} on a host")
        if most < 1:
            return HostList(own, True, full)
        counts = request.count_by_host(group.members)
        taken = {host for host, count in counts.items() if count >= most} - own.keys()
        return HostList(
            taken, False, full, lambda host: f"member {_servers_on(request, group.members, host)}"
        )


class SimpleCIDRAffinityFilter(KeyedFilter):
    """The host's address is in the network of the hints `build_near_host_ip` and `cidr`."""

    once_per_request = True

    @staticmethod
    def key(host: Host) -> Hashable:
        return host.host_ip

    def prepare(self, request: ComputeRequest) -> object:
        if not any(near := request.hints.get("build_near_host_ip", ())):
            return SKIP
        written = ",".join(near) + ",".join(request.hints.get("cidr", ["/24"]))
        try:
            return ipaddress.ip_network(written, strict=False)
        except ValueError:
            raise InvalidRequest(f"build_near_host_ip and cidr make no network: {quoted(written)}") from None

    def check(self, host: Host, network: ipaddress.IPv4Network | ipaddress.IPv6Network) -> Rejection | None:
        try:
            inside = ipaddress.ip_address(host.host_ip or "") in network
        except ValueError:
            inside = False
        return None if inside else Rejection("outside_the_network", "host_ip", str(network), host.host_ip)
