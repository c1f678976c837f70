"""Filters that place a server relative to other servers, including those in flight."""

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
    """The only hosts that pass if `allowed` is true, or else the only hosts that fail."""

    hosts: Collection[str]
    allowed: bool
    rejection: Rejection
    name_servers: Callable[[Host], str] | None = None
    """A function that names the servers because of which a host is rejected."""


def _first_of(items: Collection[str]) -> str:
    return min(items) + (f" and {len(items) - 1} more" if len(items) > 1 else "")


def _servers_on(request: ComputeRequest, servers: Collection[str], host: Host) -> str:
    whereabouts = request.facts.whereabouts
    return _first_of(
        [server for server in servers if host.host in whereabouts.get(server, ())] or ["(unknown)"]
    )


class ListFilter(HostFilter):
    """The base of the filters whose `prepare` returns a `HostList`."""

    def check(self, host: Host, rule: HostList) -> Rejection | None:
        if (host.host in rule.hosts) == rule.allowed:
            return None
        return replace(rule.rejection, found=rule.name_servers(host)) if rule.name_servers else rule.rejection

    def screen(self, hosts: Hosts[Host], rule: HostList) -> Mask:
        among = hosts.among(SERVICE_HOST, rule.hosts)
        return ~among if rule.allowed else among


class SameHostFilter(ListFilter):
    """Pass hosts that have one of the servers in the hint `same_host`."""

    once_per_request = True

    def prepare(self, request: ComputeRequest) -> object:
        if not any(servers := request.hints.get("same_host", ())):
            return SKIP
        hosts = request.count_by_host(servers)
        return HostList(hosts, True, Rejection("lacks_hinted_server", "same_host", sorted(hosts)))


class DifferentHostFilter(ListFilter):
    """Pass hosts that have none of the servers in the hint `different_host`."""

    once_per_request = True

    def prepare(self, request: ComputeRequest) -> object:
        if not (hosts := request.count_by_host(servers := request.hints.get("different_host", ()))):
            return SKIP
        hinted = Rejection("has_hinted_server", "different_host")
        return HostList(hosts, False, hinted, partial(_servers_on, request, servers))


class ServerGroupAffinityFilter(ListFilter):
    """Pass the hosts that have members of the group, or every host if no member is placed yet."""

    def prepare(self, request: ComputeRequest) -> object:
        group = request.group
        if group is None or group.policy != "affinity":
            return SKIP
        others = group.members - {request.server}
        if not (hosts := {*group.hosts, *request.count_by_host(others)}):
            return SKIP

        def members(_: Host) -> str:
            placed = [server for server in others if request.facts.whereabouts.get(server)]
            return f"{f'member {_first_of(placed)}' if placed else 'its members'} on {_first_of(hosts)}"

        return HostList(hosts, True, Rejection("group_is_elsewhere", str(group), sorted(hosts)), members)


class ServerGroupAntiAffinityFilter(ListFilter):
    """Pass hosts with fewer group members than `max_server_per_host`, and the server's current host."""

    def prepare(self, request: ComputeRequest) -> object:
        group = request.group
        if group is None or group.policy != "anti-affinity":
            return SKIP
        current, limit = request.count_by_host([request.server]), group.max_server_per_host
        full = Rejection("group_is_full_here", f"{group}, which allows {limit} on a host")
        if limit < 1:
            return HostList(current, True, full)
        counts = request.count_by_host(group.members)
        full_hosts = {host for host, count in counts.items() if count >= limit} - current.keys()
        return HostList(
            full_hosts, False, full, lambda host: f"member {_servers_on(request, group.members, host)}"
        )


class SimpleCIDRAffinityFilter(KeyedFilter):
    """Pass hosts whose address is in the network given by the hints `build_near_host_ip` and `cidr`."""

    once_per_request = True

    @staticmethod
    def key(host: Host) -> Hashable:
        return host.host_ip

    def prepare(self, request: ComputeRequest) -> object:
        if not any(near := request.hints.get("build_near_host_ip", ())):
            return SKIP
        cidr = ",".join(near) + ",".join(request.hints.get("cidr", ["/24"]))
        try:
            return ipaddress.ip_network(cidr, strict=False)
        except ValueError:
            raise InvalidRequest(
                f"build_near_host_ip and cidr do not form a network: {quoted(cidr)}"
            ) from None

    def check(self, host: Host, network: ipaddress.IPv4Network | ipaddress.IPv6Network) -> Rejection | None:
        try:
            inside = ipaddress.ip_address(host.host_ip or "") in network
        except ValueError:
            inside = False
        return None if inside else Rejection("outside_the_network", "host_ip", str(network), host.host_ip)
