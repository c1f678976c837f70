"""Keep the fleet of compute hosts in step with what they report and with work in flight."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from schedsvc.compute import hardware
from schedsvc.compute.host import Host, Incoming
from schedsvc.compute.request import Candidate, ComputeRequest
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.fleet import Fleet
from schedsvc.engine.record import Miss, summarise


@dataclass(frozen=True, slots=True)
class AssumedUsage:
    """One server's share of a host that does not report it yet."""

    server: str
    flavor_id: object
    vcpus: int
    memory_mb: int
    disk_gb: int
    request: ComputeRequest | None = None
    """Known only to the process that placed the server. With it, pinned CPUs and devices count too."""
    candidate: Candidate | None = None

    @classmethod
    def of(cls, request: ComputeRequest, candidate: Candidate | None = None) -> AssumedUsage:
        flavor = request.flavor
        disk_gb = flavor.root_gb + flavor.ephemeral_gb
        return cls(request.server, flavor.id, flavor.vcpus, flavor.memory_mb, disk_gb, request, candidate)


class HostCache:
    def __init__(self, hardware_settings: Mapping[str, Any]) -> None:
        self.fleet: Fleet[Host] = Fleet()
        self.reported: dict[str, Host] = {}
        """The same hosts without their charges."""
        self.hardware_settings = hardware_settings
        self._charges: dict[str, dict[Hashable, AssumedUsage]] = {}
        self.excluded: dict[str, Rejection] = {}
        self.last_seen: Fleet[Host] = Fleet()
        """The hosts in `set_aside` as they last were, for those that have ever been in the fleet."""

    def put(self, host: Host, place: tuple[int, int] | None = None) -> None:
        """Ties go to the lowest `place`."""
        if self.excluded.pop(host.name, None):
            self.last_seen.remove(host.name)
        self.reported[host.name] = host
        for charge in self._charges.get(host.name, {}).values():
            host = self.charged(host, charge)
        self.fleet.put(host, place)

    def remove(self, name: str, why: Rejection | None = None) -> None:
        """With `why`, records name the host as not considered."""
        host = self.reported.pop(name, None)
        self.fleet.remove(name)
        self.excluded.pop(name, None)
        if why is None:
            self.last_seen.remove(name)
        else:
            self.excluded[name] = why
            if host is not None:
                self.last_seen.put(host)

    def charge(self, name: str, key: Hashable, charge: AssumedUsage) -> None:
        self.discharge(name, key)
        self._charges.setdefault(name, {})[key] = charge
        if (host := self.fleet.get(name)) is not None:
            self.fleet.put(self.charged(host, charge))

    def discharge(self, name: str, *keys: Hashable) -> None:
        charges = self._charges.get(name, {})
        if not [charges.pop(key) for key in keys if key in charges]:
            return
        if not charges:
            del self._charges[name]
        if name in self.reported:
            self.put(self.reported[name])

    def absent(self) -> tuple[Miss, ...]:
        return summarise(self.excluded)

    def charged(self, host: Host, charge: AssumedUsage) -> Host:
        if charge.request is not None:
            candidate = charge.candidate or {"allocations": {}, "mappings": {}}
            host = hardware.consume(host, charge.request, candidate, self.hardware_settings)
        return replace(
            host,
            vcpus_used=host.vcpus_used + charge.vcpus,
            free_ram_mb=host.free_ram_mb - charge.memory_mb,
            free_disk_mb=host.free_disk_mb - charge.disk_gb * 1024,
            num_instances=host.num_instances + 1,
            io_ops=host.io_ops + 1,
            incoming=(*host.incoming, Incoming(charge.server, charge.flavor_id)),
        )
