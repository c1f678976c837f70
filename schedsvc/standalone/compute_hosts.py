"""The compute hosts, and which servers are on them or on their way."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from schedsvc.compute.host_cache import AssumedUsage, HostCache
from schedsvc.compute.request import ComputeFact, ComputeFacts, ComputeRequest
from schedsvc.standalone.reports import ComputeReading
from schedsvc.store.claims import Claim

AMOUNTS = ("vcpus", "memory_mb", "disk_gb")


class _Index:
    """Each key's values, where a report and a claim may both vouch for one."""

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
    def __init__(self, hardware_settings: Mapping[str, Any]) -> None:
        self.host_cache = HostCache(hardware_settings)
        self.residents: dict[str, dict[str, object]] = {}
        """By `Host.host`, the flavor id of each reported server."""
        self.readings: dict[str, ComputeReading] = {}
        """Each node's last good report. The servers of a host that is down are still there."""
        self._hosts_of_server = _Index()
        self._members = _Index()

    def take(self, backend: str, new: ComputeReading | None) -> None:
        if (old := self.readings.pop(backend, None)) is not None:
            residents = self.residents.get(old.host.host, {})
            for server_id, server in old.servers.items():
                residents.pop(server_id, None)
                self._count(server_id, old.host.host, server.group, -1)
        if new is not None:
            self.readings[backend] = new
            residents = self.residents.setdefault(new.host.host, {})
            for server_id, server in new.servers.items():
                residents[server_id] = server.flavor.id
                self._count(server_id, new.host.host, server.group, 1)

    def on_claim(self, old: Claim | None, new: Claim | None) -> None:
        for claim, sign in ((old, -1), (new, 1)):
            if claim is not None and claim.detail is not None:
                self._count(claim.resource_id, claim.detail["host"], claim.detail["group"], sign)
                if sign < 0:
                    self.host_cache.discharge(claim.target, claim.id)
                else:
                    vcpus, memory_mb, disk_gb = (claim.amounts[key] for key in AMOUNTS)
                    charge = AssumedUsage(
                        claim.resource_id, claim.detail["flavor"], vcpus, memory_mb, disk_gb
                    )
                    self.host_cache.charge(claim.target, claim.id, charge)

    def _count(self, server_id: str, host: str, group: str | None, sign: int) -> None:
        self._hosts_of_server.count(server_id, host, sign)
        self._members.count(group or None, server_id, sign)

    def host_of(self, server_id: str) -> str | None:
        return min(self._hosts_of_server[server_id], default=None)

    def informed(self, request: ComputeRequest, needs: Collection[str]) -> ComputeRequest:
        """With its facts, and with every known member in its group."""
        if (group := request.group) is not None:
            request = replace(
                request, group=replace(group, members=group.members | self._members[group.uuid])
            )
        return replace(request, facts=self.facts(request, needs))

    def facts(self, request: ComputeRequest, needs: Collection[str] = tuple(ComputeFact)) -> ComputeFacts:
        named: Iterable[str] = request.hinted_servers | (request.group.members if request.group else set())
        whereabouts = {server: hosts for server in named if (hosts := self._hosts_of_server[server])}
        shared = self._shared(request) if ComputeFact.SHARED_IMAGE_PROPERTIES in needs else {}
        return ComputeFacts(whereabouts, self.residents, shared)

    def _shared(self, request: ComputeRequest) -> dict[str, Counter[str]]:
        wanted = {(key, str(value)) for key, value in request.image.properties.items()}
        shared: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for reading in self.readings.values() if wanted else ():
            for server in reading.servers.values():
                pairs = {(key, str(value)) for key, value in server.image_properties.items()}
                shared[reading.host.host].update(key for key, _ in pairs & wanted)
        return dict(shared)
