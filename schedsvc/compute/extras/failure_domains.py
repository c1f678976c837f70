"""Spread related servers over failure domains, such as racks, which an aggregate key names."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import ClassVar, NamedTuple

from oslo_utils.strutils import bool_from_string
from oslo_utils.uuidutils import is_uuid_like

from schedsvc.compute.filters.base import HostFilter
from schedsvc.compute.host import AGGREGATES, SERVICE_HOST, Aggregate, Host
from schedsvc.compute.request import DOMAIN_HINT, ComputeFact, ComputeRequest
from schedsvc.compute.weighers.base import HostWeigher
from schedsvc.engine.contracts import SKIP, Rejection
from schedsvc.engine.fleet import Floats, Hosts
from schedsvc.engine.options import FAILURE_DOMAIN_KEY, FAILURE_DOMAIN_MULTIPLIER, OWN_GROUP
from schedsvc.engine.text import counted

_SPREADING_POLICIES = ("anti-affinity", "soft-anti-affinity")


def _domains(aggregates: Iterable[Aggregate], key: str) -> set[str]:
    return {aggregate.metadata.get(key, "").strip() for aggregate in aggregates} - {""}


class _Peers(NamedTuple):
    """The numbers of related servers, including those in flight."""

    by_domain: Mapping[str, int]
    by_host_without_domain: Mapping[str, int]


def _peers(request: ComputeRequest, key: str, policies: Collection[str] = ()) -> _Peers | None:
    """Count the servers that the hint relates this one to, or its group's if that has one of `policies`."""
    hint, group = request.hints.get(DOMAIN_HINT, ()), request.group
    servers = set(filter(is_uuid_like, hint))
    if group and not (group.policy in policies or any(map(bool_from_string, hint))):
        group = None
    if not (servers or group):
        return None
    by_host = request.count_by_host((servers | group.members if group else servers) - {request.server})
    if group:
        # The conductor's list of hosts includes the one that a moving server is leaving.
        by_host.update(group.hosts - by_host.keys() - request.count_by_host([request.server]).keys())
    by_domain, without_domain = Counter[str](), {}
    for host, count in by_host.items():
        if domains := _domains(request.facts.aggregates.get(host, ()), key):
            by_domain.update(dict.fromkeys(domains, count))
        else:
            without_domain[host] = count
    return _Peers(by_domain, without_domain)


class FailureDomainFilter(HostFilter):
    """Under the hint `different_failure_domain`, pass the hosts of domains that have no related server."""

    option_group = OWN_GROUP
    options: ClassVar = [FAILURE_DOMAIN_KEY]
    needs = (ComputeFact.AGGREGATES,)

    def prepare(self, request: ComputeRequest) -> object:
        return _peers(request, self.settings[FAILURE_DOMAIN_KEY.dest]) or SKIP

    def check(self, host: Host, peers: _Peers) -> Rejection | None:
        key = self.settings[FAILURE_DOMAIN_KEY.dest]
        if not (domains := _domains(host.aggregates, key)):
            return Rejection("no_failure_domain", key)
        if taken := min(domains & peers.by_domain.keys(), default=None):
            return Rejection(
                "failure_domain_taken", taken, found=counted(peers.by_domain[taken], "related server")
            )
        return None

    def screen(self, hosts: Hosts[Host], peers: _Peers) -> Floats:
        def reason(host: Host) -> int:
            rejection = self.check(host, peers)
            return 0 if rejection is None else 1 + (rejection.code == "no_failure_domain")

        return hosts.per_value(AGGREGATES, reason)


class FailureDomainWeigher(HostWeigher):
    """Prefer the domains with the fewest related servers. A host that is in none is a domain of its own."""

    option_group = OWN_GROUP
    options: ClassVar = [FAILURE_DOMAIN_MULTIPLIER, FAILURE_DOMAIN_KEY]
    needs = (ComputeFact.AGGREGATES,)

    def prepare(self, request: ComputeRequest) -> object:
        return _peers(request, self.settings[FAILURE_DOMAIN_KEY.dest], _SPREADING_POLICIES) or SKIP

    def _in_domain(self, host: Host, peers: _Peers) -> int:
        domains = _domains(host.aggregates, self.settings[FAILURE_DOMAIN_KEY.dest])
        return max((peers.by_domain.get(domain, 0) for domain in domains), default=0)

    def weigh(self, host: Host, peers: _Peers) -> float:
        return -self._in_domain(host, peers) - peers.by_host_without_domain.get(host.host, 0)

    def weigh_all(self, hosts: Hosts[Host], peers: _Peers) -> Floats:
        in_domain = hosts.per_value(AGGREGATES, lambda host: self._in_domain(host, peers))
        return 0 - in_domain - hosts.looked_up(SERVICE_HOST, peers.by_host_without_domain)
