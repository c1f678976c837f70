"""Build and delete the servers of a history on a snapshot's compute hosts."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial

from schedsvc.compute.hardware import Hardware, consume, hardware_of
from schedsvc.compute.host import Host
from schedsvc.compute.pci.requests import read_requests
from schedsvc.compute.request import ComputeRequest, Group
from schedsvc.compute.selector import ServerChoice
from schedsvc.replay.fleet import Placed, Prepared, Refused, ReplayFleet, Templates, as_object, template_for
from schedsvc.snapshot import hardware, inventory
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.hardware import Held
from schedsvc.snapshot.history import Ask, Membership
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.inventory import Inventories
from schedsvc.snapshot.residents import Server

_SIZES = ("vcpus", "memory_mb", "root_gb", "ephemeral_gb", "swap")


def _with_server(host: Host, request: ComputeRequest, sign: int, free: object) -> Host:
    flavor = request.flavor
    disk_mb = sign * 1024 * (flavor.ephemeral_gb + (0 if request.boots_from_volume else flavor.root_gb))
    return replace(
        host,
        vcpus_used=host.vcpus_used + sign * flavor.vcpus,
        free_ram_mb=host.free_ram_mb - sign * flavor.memory_mb,
        disk_mb_used=host.disk_mb_used + disk_mb,
        free_disk_mb=host.free_disk_mb - disk_mb,
        num_instances=host.num_instances + sign,
        hardware=free,
    )


class ServerFleet(ReplayFleet[ComputeRequest]):
    unit = "vCPUs"
    sandbox: HostSandbox

    def __init__(self, sandbox: HostSandbox, flavors: Templates) -> None:
        self.sandbox, self._flavors, self._cache = sandbox, flavors, sandbox.host_cache
        self._whereabouts = {s: {host} for host, servers in sandbox.residents.items() for s in servers}
        self._members = defaultdict(set, {group.uuid: set(group.members) for group in sandbox.groups})

    def _host(self, name: str) -> Host:
        return self._cache.reported[name]

    def prepare(self, ask: Ask) -> Prepared[ComputeRequest]:
        sizes = {name: size for name in _SIZES if (size := getattr(ask, name)) is not None}
        is_complete = {"vcpus", "memory_mb"} <= sizes.keys()
        if not (is_complete or ask.flavor):
            raise CaseError("a server needs `vcpus` and `memory_mb`, or `flavor`")
        flavor = {**template_for(self._flavors, ask.flavor, "flavor", ask, is_complete), **sizes}
        flavor.setdefault("name", f"{ask.vcpus} vCPU, {ask.memory_mb} MB")
        request = self.sandbox.read(
            {
                "flavor": flavor,
                "image": {"properties": as_object(ask.image_properties)},
                "availability_zone": ask.availability_zone or None,
                "project_id": ask.project_id or None,
                "is_bfv": ask.is_bfv,
                "scheduler_hints": as_object(ask.hints),
            }
        )
        request = replace(request, facts=replace(request.facts, whereabouts=self._whereabouts))
        demand = next(iter(inventory.demand_of(request).sizes), dict[str, int]())
        return Prepared(request, request.flavor.name, request.flavor.vcpus, demand)

    def _group(self, membership: Membership) -> Group:
        members = frozenset(self._members[membership.server_group])
        return Group(
            membership.server_group,
            membership.group_policy,
            members,
            frozenset(host for member in members for host in self._whereabouts.get(member, ())),
            membership.max_server_per_host,
        )

    def place(
        self, prepared: Prepared[ComputeRequest], membership: Membership | None, resource_id: str, seed: int
    ) -> Placed | Refused:
        request = replace(prepared.request, group=self._group(membership) if membership else None, seed=seed)
        choices = self.sandbox.select(request, [resource_id])
        self.sandbox.policy.observe(request)
        if choices.refusal:
            return Refused(choices.refusal, lambda: self.sandbox.decide(request).entry)
        return self._build(choices.picks[0])

    def _build(self, pick: ServerChoice) -> Placed:
        sandbox, request, before = self.sandbox, pick.request, pick.chosen.host
        amounts = sandbox.inventories.allocate(before.name, request)
        after = consume(before, request, pick.chosen.candidate, self._cache.hardware_settings)
        held = None if after is before else hardware.difference(hardware_of(before), hardware_of(after))
        self._cache.put(_with_server(before, request, 1, after.hardware))
        sandbox.add_servers(before, {request.server: Server(request.flavor.id, request.image.properties)})
        self._whereabouts[request.server] = {before.host}
        if request.group:
            self._members[request.group.uuid].add(request.server)
        delete = partial(self._delete, before.name, request, dict(amounts), held)
        return Placed(before.name, delete, pick.record, request.summary)

    def _delete(self, name: str, request: ComputeRequest, amounts: dict[str, int], held: Held | None) -> None:
        host = self._host(name)
        free = host.hardware
        if held:
            free = hardware.released(hardware_of(host), held)
            specs = [spec is request.spec for spec, _ in free.in_flight]
            free.in_flight = free.in_flight[: specs.index(True)] + free.in_flight[specs.index(True) + 1 :]
        self._cache.put(_with_server(host, request, -1, free))
        self.sandbox.inventories.add_usage(name, amounts, -1)
        self.sandbox.remove_server(host, request.server)
        del self._whereabouts[request.server]
        if request.group:
            self._members[request.group.uuid].discard(request.server)

    def add_builds(self, host: str, count: int) -> None:
        self._cache.put(replace(self._host(host), io_ops=self._host(host).io_ops + count))

    def _empty_hardware(self, host: Host) -> Hardware | None:
        if not (host.numa_topology or host.pci_stats):
            return None
        reported = hardware_of(host)
        devices = tuple(
            pool
            for server in self.sandbox.servers.get(host.name, {}).values()
            for pool in hardware.devices_held(reported, read_requests(server.pci_requests), server.devices)
        )
        return hardware.released(reported, Held(hardware.cells_held(reported), devices))

    def empty(self) -> None:
        sandbox = self.sandbox
        for host in sandbox.hosts():
            emptied = hardware.without_servers(host, self._empty_hardware(host))
            if (known := sandbox.inventories.by_host.get(host.name)) and known.traits is not None:
                # What a host uses beyond its allocations is reserved for the host itself.
                used = defaultdict(int, {name: int(usage.used) for name, usage in known.resources.items()})
                vcpus_used = max(host.vcpus_used - used["VCPU"] - used["PCPU"], 0)
                free_ram_mb = min(host.free_ram_mb + used["MEMORY_MB"], host.memory_mb)
                emptied = replace(emptied, vcpus_used=vcpus_used, free_ram_mb=free_ram_mb)
            self._cache.put(emptied)
        for each in sandbox.inventories.by_host.values():
            for usage in each.resources.values():
                usage.used = 0
        sandbox.inventories = Inventories(sandbox.inventories.by_host)
        for mapping in (sandbox.servers, sandbox.residents, self._whereabouts, self._members):
            mapping.clear()

    def kind_of(self, host: str) -> Hashable:
        own, known = self._host(host), self.sandbox.inventories.by_host.get(host)
        return own.aggregates, own.vcpus, own.memory_mb, known and (known.traits, tuple(known.resources))

    def copy_hosts(self, originals: Sequence[str]) -> None:
        by_host = dict(self.sandbox.inventories.by_host)
        for number, original in enumerate(originals, 1):
            name = f"{original} (copy {number})"
            self._cache.put(copy := replace(self._host(original), name=name, host=name, node=name))
            self.sandbox.aggregates[name] = copy.aggregates
            if original in by_host:
                by_host[name] = deepcopy(by_host[original])
        self.sandbox.inventories = Inventories(by_host)
