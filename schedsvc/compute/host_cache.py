"""The cache of compute hosts: what they last reported, plus the usage assumed for servers in flight."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

from schedsvc.compute import hardware
from schedsvc.compute.host import Host, IncomingServer
from schedsvc.compute.request import Candidate, ComputeRequest
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.fleet import Fleet
from schedsvc.engine.record import Miss, summarise


@dataclass(frozen=True, slots=True)
class AssumedUsage:
    """The resources of a server that has been placed on a host, but that the host does not report yet."""

    server: str
    flavor_id: object
    vcpus: int
    memory_mb: int
    disk_gb: int
    request: ComputeRequest | None = None
    """Only the process that placed the server has this. It lets pinned CPUs and devices be counted."""
    candidate: Candidate | None = None

    @classmethod
    def of(cls, request: ComputeRequest, candidate: Candidate | None = None) -> AssumedUsage:
        flavor = request.flavor
        disk_gb = flavor.root_gb + flavor.ephemeral_gb
        return cls(request.server, flavor.id, flavor.vcpus, flavor.memory_mb, disk_gb, request, candidate)


class HostCache:
    def __init__(self, hardware_settings: Mapping[str, object]) -> None:
        self.fleet: Fleet[Host] = Fleet()
        self.reported: dict[str, Host] = {}
        """The same hosts as they reported themselves, without assumed usage."""
        self.hardware_settings = hardware_settings
        self._assumed: dict[str, dict[Hashable, AssumedUsage]] = {}
        self.excluded: dict[str, Rejection] = {}
        self.last_seen: Fleet[Host] = Fleet()
        """The last known state of each host in `excluded` that was once in `fleet`."""

    def copy(self) -> HostCache:
        other = HostCache(self.hardware_settings)
        other.fleet, other.last_seen = self.fleet.copy(), self.last_seen.copy()
        other.reported, other.excluded = dict(self.reported), dict(self.excluded)
        other._assumed = {name: dict(usages) for name, usages in self._assumed.items()}
        return other

    def put(self, host: Host, order: tuple[int, int] | None = None) -> None:
        """Add or replace a host. Among hosts of equal weight, the one with the lowest `order` wins."""
        if self.excluded.pop(host.name, None):
            self.last_seen.remove(host.name)
        self.reported[host.name] = host
        for usage in self._assumed.get(host.name, {}).values():
            host = self.with_usage(host, usage)
        self.fleet.put(host, order)

    def remove(self, name: str, reason: Rejection | None = None) -> None:
        """Remove a host. With a `reason`, decision records list it as not considered."""
        host = self.reported.pop(name, None)
        self.fleet.remove(name)
        self.excluded.pop(name, None)
        if reason is None:
            self.last_seen.remove(name)
        else:
            self.excluded[name] = reason
            if host is not None:
                self.last_seen.put(host)

    def assume(self, name: str, key: Hashable, usage: AssumedUsage) -> None:
        """Count a server's usage on a host until `forget` is called with the same key."""
        self.forget(name, key)
        self._assumed.setdefault(name, {})[key] = usage
        if (host := self.fleet.get(name)) is not None:
            self.fleet.put(self.with_usage(host, usage))

    def forget(self, name: str, *keys: Hashable) -> None:
        assumed = self._assumed.get(name, {})
        if not [assumed.pop(key) for key in keys if key in assumed]:
            return
        if not assumed:
            del self._assumed[name]
        if name in self.reported:
            self.put(self.reported[name])

    def all_hosts(self) -> list[Host]:
        """Return the hosts, followed by those that are excluded from scheduling but may have servers."""
        return [*self.fleet.hosts(), *self.last_seen.hosts()]

    def absent(self) -> tuple[Miss, ...]:
        return summarise(self.excluded)

    def with_usage(self, host: Host, usage: AssumedUsage) -> Host:
        if usage.request is not None:
            candidate = usage.candidate or {"allocations": {}, "mappings": {}}
            host = hardware.consume(host, usage.request, candidate, self.hardware_settings)
        return replace(
            host,
            vcpus_used=host.vcpus_used + usage.vcpus,
            free_ram_mb=host.free_ram_mb - usage.memory_mb,
            free_disk_mb=host.free_disk_mb - usage.disk_gb * 1024,
            num_instances=host.num_instances + 1,
            io_ops=host.io_ops + 1,
            incoming=(*host.incoming, IncomingServer(usage.server, usage.flavor_id)),
        )
