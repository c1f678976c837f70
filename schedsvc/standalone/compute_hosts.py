"""The compute hosts, and the servers that each one has reported or has a claim for."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from schedsvc.compute.host_cache import AssumedUsage, HostCache
from schedsvc.compute.request import ComputeFact, ComputeFacts, ComputeRequest
from schedsvc.standalone.reports import ComputeReport
from schedsvc.store.claims import Claim

AMOUNTS = ("vcpus", "memory_mb", "disk_gb")


class _CountedSets:
    """Maps keys to sets of values. Values are counted, since a report and a claim can add the same one."""

    def __init__(self) -> None:
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def __getitem__(self, key: str) -> set[str]:
        return set(self._counts.get(key, ()))

    def count(self, key: str | None, value: str, sign: int) -> None:
        if key is not None:
            counts = self._counts[key]
            counts[value] += sign
            if not counts[value]:
                del counts[value]
            if not counts:
                del self._counts[key]


class ComputeHosts:
    def __init__(self, hardware_settings: Mapping[str, object]) -> None:
        self.host_cache = HostCache(hardware_settings)
        self.residents: dict[str, dict[str, object]] = {}
        """Maps `Host.host` to the flavor id of each server that the host reports."""
        self.reports: dict[str, ComputeReport] = {}
        """The last valid report of each node. It is kept while the node is down, as its servers remain."""
        self._hosts_of_server = _CountedSets()
        self._group_members = _CountedSets()

    def set_report(self, backend: str, new: ComputeReport | None) -> None:
        if (old := self.reports.pop(backend, None)) is not None:
            residents = self.residents.get(old.host.host, {})
            for server_id, server in old.servers.items():
                residents.pop(server_id, None)
                self._count(server_id, old.host.host, server.group, -1)
        if new is not None:
            self.reports[backend] = new
            residents = self.residents.setdefault(new.host.host, {})
            for server_id, server in new.servers.items():
                residents[server_id] = server.flavor.id
                self._count(server_id, new.host.host, server.group, 1)

    def on_claim(self, old: Claim | None, new: Claim | None) -> None:
        for claim, sign in ((old, -1), (new, 1)):
            if claim is not None and claim.detail is not None:
                self._count(claim.resource_id, claim.detail["host"], claim.detail["group"], sign)
                if sign < 0:
                    self.host_cache.forget(claim.target, claim.id)
                else:
                    vcpus, memory_mb, disk_gb = (claim.amounts[key] for key in AMOUNTS)
                    usage = AssumedUsage(claim.resource_id, claim.detail["flavor"], vcpus, memory_mb, disk_gb)
                    self.host_cache.assume(claim.target, claim.id, usage)

    def _count(self, server_id: str, host: str, group: str | None, sign: int) -> None:
        self._hosts_of_server.count(server_id, host, sign)
        self._group_members.count(group or None, server_id, sign)

    def host_of(self, server_id: str) -> str | None:
        return min(self._hosts_of_server[server_id], default=None)

    def with_facts(self, request: ComputeRequest, needs: Collection[str]) -> ComputeRequest:
        """Return the request with its facts, and with every known member added to its server group."""
        if (group := request.group) is not None:
            request = replace(
                request, group=replace(group, members=group.members | self._group_members[group.uuid])
            )
        return replace(request, facts=self._facts(request, needs))

    def _facts(self, request: ComputeRequest, needs: Collection[str]) -> ComputeFacts:
        related: Iterable[str] = request.hinted_servers | (request.group.members if request.group else set())
        server_hosts = {server: hosts for server in related if (hosts := self._hosts_of_server[server])}
        shared = self._shared_properties(request) if ComputeFact.SHARED_IMAGE_PROPERTIES in needs else {}
        in_company = request.group or related
        everyone = self.host_cache.all_hosts() if in_company and ComputeFact.AGGREGATES in needs else ()
        return ComputeFacts(server_hosts, self.residents, shared, {h.host: h.aggregates for h in everyone})

    def _shared_properties(self, request: ComputeRequest) -> dict[str, Counter[str]]:
        """Count, by host and image property, the servers that have the same value as the request."""
        wanted = {(key, str(value)) for key, value in request.image.properties.items()}
        shared: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for report in self.reports.values() if wanted else ():
            for server in report.servers.values():
                pairs = {(key, str(value)) for key, value in server.image_properties.items()}
                shared[report.host.host].update(key for key, _ in pairs & wanted)
        return dict(shared)
