"""A cloud of compute hosts."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from schedsvc.compute.hardware import PACK, Hardware, hardware_of
from schedsvc.compute.host import Host
from schedsvc.compute.numa.fit import HardwareRequest
from schedsvc.compute.query import request_spec
from schedsvc.compute.query.allocations import Taken
from schedsvc.compute.request import ComputeFacts, ComputeRequest
from schedsvc.compute.request import Group as RequestedGroup
from schedsvc.engine.contracts import InvalidRequest, Rejection
from schedsvc.engine.fleet import Floats, Mask, Rows
from schedsvc.engine.text import plain, quoted
from schedsvc.planner.cloud import Cloud, Group, Method, Mismatch, Permissions, Reason, Resident, Shape
from schedsvc.planner.eligibility import EligibleHosts, PreparedFilters, most_that_pass
from schedsvc.planner.servers import filters, locations, migration_rules
from schedsvc.planner.servers.hardware import pools_of
from schedsvc.planner.servers.hardware_usage import HardwareUsage, without_servers
from schedsvc.planner.servers.locations import DEVICES
from schedsvc.planner.servers.providers import Providers
from schedsvc.planner.servers.requests import RELATIVE_HINTS, SharedRequest, SharedRequests
from schedsvc.snapshot.case_requests import hints_of
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.residents import Server

_MAX_CANDIDATES = 16
_MAX_PER_HOST = 10_000
_LOCKED = Reason("locked", "It is locked.", "Unlock it, or add --locked.")
_NOT_DESCRIBED = Reason(
    "request_unknown",
    "The snapshot does not have its flavor. It may have been on its way to the host.",
    "Take a new snapshot, and plan again.",
)


class _Load(NamedTuple):
    """How a host's own figures differ from the snapshot's."""

    vcpus: int = 0
    memory_mb: int = 0
    disk_mb: int = 0
    servers: int = 0
    moving: int = 0

    def plus(self, request: ComputeRequest, count: int, moving: int = 0) -> "_Load":
        flavor = request.flavor
        disk_gb = (0 if request.boots_from_volume else flavor.root_gb) + flavor.ephemeral_gb
        return _Load(
            self.vcpus + count * flavor.vcpus,
            self.memory_mb + count * flavor.memory_mb,
            self.disk_mb + count * disk_gb * 1024,
            self.servers + count,
            self.moving + moving,
        )


_UNCHANGED = _Load()


class _FlavorIds(Mapping[str, Mapping[str, object]]):
    """`ComputeFacts.residents`, as it is at this point of the plan."""

    def __init__(self, cloud: "ServerCloud") -> None:
        self._cloud = cloud
        self._indexes: dict[str, list[int]] = {}
        for index, host in enumerate(cloud.hosts):
            self._indexes.setdefault(host.service, []).append(index)

    def __getitem__(self, service: str) -> Mapping[str, object]:
        residents = (resident for index in self._indexes[service] for resident in self._cloud.on[index])
        return {resident.id: self._cloud.flavor_id(resident) for resident in residents}

    def __iter__(self) -> Iterator[str]:
        return iter(self._indexes)

    def __len__(self) -> int:
        return len(self._indexes)


class ServerCloud(Cloud):
    kind, host_noun, resident_noun = "compute", "host", "server"

    def __init__(
        self, sandbox: HostSandbox, flavors: Mapping[str, Mapping[str, object]], permissions: Permissions
    ) -> None:
        self._sandbox, self._flavors, self._permissions = sandbox, flavors, permissions
        if not flavors:
            # A standalone service keeps no list of flavors, so those of its servers stand in.
            own = (each.flavor for listed in sandbox.servers.values() for each in listed.values())
            self._flavors = flavors = {str(each.get("name")): each for each in own if isinstance(each, dict)}
        self._reported = hosts = sandbox.all_hosts()
        inventories = locations.inventories(sandbox)
        resources, capacity, used = locations.totals(hosts, inventories)
        super().__init__(locations.locations(sandbox), resources, capacity, used)
        self._zones = np.array([host.zone.lower() for host in self.hosts])
        self._row = {name: row for row, name in enumerate(resources)}
        self._providers = Providers(hosts, inventories, self.journal)
        self._requests = SharedRequests(sandbox, flavors)
        self._shapes: dict[SharedRequest, Shape] = {}
        self._request_of: dict[Shape, SharedRequest] = {}
        self._servers: dict[Resident, Server] = {}
        self._unusable_requests: dict[Shape, Reason] = {}
        self._by_id: dict[str, tuple[Resident, ...]] = {}
        self._limits: dict[str, int] = {}
        self._read_residents()

        users = [
            {
                each: (self._servers[each], wanted)
                for each in self.on[index]
                if (wanted := self._hardware(each))
            }
            for index in range(len(hosts))
        ]
        self._usage = HardwareUsage(
            hosts, users, bool(sandbox.host_cache.hardware_settings[PACK.dest]), self.journal
        )
        self._policy = filters.with_compute_checks(sandbox, hosts)
        empty = [without_servers(host, self._emptied_hardware(index)) for index, host in enumerate(hosts)]
        self._empty_hosts = filters.EmptyHosts(self._policy, empty, inventories)
        self._eligible = EligibleHosts(self._find_eligible)
        self._compatibility = migration_rules.Compatibility(hosts, sandbox.checks_hypervisor_version)
        self._version = sandbox.context.oldest_compute or sandbox.context.version
        self._offer, self._flavor_ids = filters.OneCandidate(), _FlavorIds(self)
        self._prepared: dict[Shape, PreparedFilters[Host, ComputeRequest]] = {}
        self._loads: dict[int, _Load] = {}
        self._taken: dict[tuple[Resident, int], Taken] = {}
        self._may_move_cold: set[Resident] = set()

    def _read_residents(self) -> None:
        for index, host in enumerate(self._reported):
            listed = self._sandbox.servers.get(host.name, {})
            residents = [self._resident(server_id, server) for server_id, server in listed.items()]
            self._populate(index, residents)
            for resident in residents:
                self._add_to_index(resident)
            if DEVICES in self._row:
                self.capacity[self._row[DEVICES], index] += sum(
                    r.shape.demand[self._row[DEVICES]] for r in residents
                )
        for entry in self._sandbox.groups:
            group = Group(entry.uuid, entry.policy, self._with_ids(entry.members))
            self._limits[group.uuid] = (entry.rules or {}).get("max_server_per_host", 1)
            for member in group.members:
                member.group = group
        has_servers = self._servers or any(host.num_instances for host in self._reported)
        if has_servers and not any(server.flavor for server in self._servers.values()):
            self.missing = "the flavor, zone and status of the servers under each host's `instances`"

    def _add_to_index(self, resident: Resident) -> None:
        """A server that is moving is also listed on its destination, but without a flavor."""
        others = self._by_id.get(resident.id, ())
        for other in others:
            if self._servers[other].flavor and self._servers[resident].flavor:
                first, second = (plain(self.hosts[self.home[each]].name) for each in (other, resident))
                raise CaseError(f"the server {quoted(resident.id)} is listed on both {first} and {second}")
        self._by_id[resident.id] = (*others, resident)

    def _with_ids(self, ids: Sequence[str]) -> list[Resident]:
        return [resident for server_id in dict.fromkeys(ids) for resident in self._by_id.get(server_id, ())]

    def _resident(self, server_id: str, server: Server, is_new: bool = False) -> Resident:
        try:
            shape = (
                self._shape(self._requests.of(server, is_new))
                if server.flavor
                else self._unusable(_NOT_DESCRIBED)
            )
        except (CaseError, InvalidRequest) as error:
            if is_new:
                raise
            fix = "Correct its entry in the snapshot, or move it yourself."
            shape = self._unusable(
                Reason("invalid_request", f"Its request cannot be used: {plain(error)}.", fix)
            )
        hints = hints_of(server) if server.scheduler_hints else {}
        resident = Resident(
            server_id, shape, hinted=tuple(peer for key in RELATIVE_HINTS for peer in hints.get(key, ()))
        )
        self._servers[resident] = server
        return resident

    def _unusable(self, reason: Reason) -> Shape:
        self._unusable_requests[shape := Shape("unknown", np.zeros(len(self.resources)))] = reason
        return shape

    def _shape(self, shared: SharedRequest) -> Shape:
        if shared not in self._shapes:
            devices = sum(device.count for device in shared.hardware.devices) if shared.hardware else 0
            shape = Shape(
                shared.request.flavor.name,
                self._vector({**shared.amounts, DEVICES: devices}),
                shared.hardware,
            )
            self._shapes[shared], self._request_of[shape] = shape, shared
        return self._shapes[shared]

    def _vector(self, amounts: Mapping[str, int]) -> Floats:
        return np.array([amounts.get(name, 0) for name in self.resources], dtype=np.float64)

    def _hardware(self, resident: Resident) -> HardwareRequest | None:
        return self._request_of[resident.shape].hardware if resident.shape.hardware else None

    def _emptied_hardware(self, index: int) -> Hardware:
        host = self._reported[index]
        has_any = host.numa_topology or host.pci_stats or any(each.shape.hardware for each in self.on[index])
        return self._usage.emptied(index) if has_any else hardware_of(host)

    def flavor_id(self, resident: Resident) -> object:
        shared = self._request_of.get(resident.shape)
        return shared.request.flavor.id if shared else self._servers[resident].flavor_id

    def templates(self) -> list[str]:
        return [name for name, flavor in self._flavors.items() if not flavor.get("disabled")]

    def new_resident(self, name: str, zone: str | None, project: str | None = None) -> Resident:
        return self._resident(
            name, Server(flavor=name, availability_zone=zone, project_id=project), is_new=True
        )

    def _find_eligible(self, shape: Shape) -> Mask:
        shared = self._request_of.get(shape)
        if shared is None:
            return np.zeros(len(self.hosts), dtype=np.bool_)
        passing, zone = self._empty_hosts.passing(shared.request), shared.request.availability_zone
        # Nova lets a server leave the default zone, because no aggregate names it. A plan does not.
        return passing & (self._zones == zone.lower()) if zone and zone.lower() in self._zones else passing

    def eligible(self, shape: Shape) -> Mask:
        return self._eligible(shape)

    def why_ineligible(self, shape: Shape, among: Mask) -> tuple[int, Rejection] | None:
        return self._empty_hosts.nearest_miss(self._request_of[shape].request, among)

    def _refusal(self, resident: Resident, method: Method) -> Reason | None:
        server, source = self._servers[resident], self._reported[self.home[resident]]
        try:
            shared = self._request_of[resident.shape]
            return next(migration_rules.refusals(server, shared, source, method, self._version), None)
        except InvalidRequest as error:
            return Reason(
                "invalid_request", f"Its request cannot be used: {plain(error)}.", "Move it yourself."
            )

    def arrival_kind(self, resident: Resident, host: int) -> Hashable:
        requested = self._hardware(resident)
        only_counts = requested and not requested.guest.cells and len(pools_of(self._usage.emptied(host))) < 2
        return "devices" if only_counts else requested

    def is_locked(self, resident: Resident) -> bool:
        return self._servers[resident].locked

    def pinned(self, resident: Resident) -> Reason | None:
        if unusable := self._unusable_requests.get(resident.shape):
            return unusable
        group = resident.group
        if group and group.policy == "affinity" and len({self.home[each] for each in group.members}) == 1:
            return migration_rules.in_affinity_group(group.uuid)
        if self._permissions.evacuating:
            return self._refusal(resident, Method.EVACUATE)
        if self.is_locked(resident) and not self._permissions.locked:
            return _LOCKED
        live = self._refusal(resident, Method.LIVE)
        if live is None:
            return None
        # If a cold migration would fail too, its reason comes first, so that --cold is not advised in vain.
        return self._refusal(resident, Method.COLD) or (None if self._permissions.cold else live)

    def _mismatches(self, resident: Resident, live: bool) -> Sequence[Mismatch]:
        return self._compatibility.mismatches(
            self.home[resident], live, bool(self._servers[resident].cpu_model)
        )

    def _must_move_cold(self, resident: Resident) -> bool:
        return self._permissions.cold and self._refusal(resident, Method.LIVE) is not None

    def mismatches(self, resident: Resident) -> Sequence[Mismatch]:
        cold = (
            self._permissions.evacuating or resident in self._may_move_cold or self._must_move_cold(resident)
        )
        return self._mismatches(resident, live=not cold)

    def method(self, resident: Resident, host: int) -> Method:
        compatible = all(mismatch.allowed[host] for mismatch in self._mismatches(resident, live=True))
        return Method.LIVE if compatible and not self._must_move_cold(resident) else Method.COLD

    def allow_cold(self, resident: Resident) -> bool:
        if not self._permissions.cold or resident in self._may_move_cold or resident not in self.home:
            return False
        if self._refusal(resident, Method.COLD):
            return False
        before = self.mismatches(resident)
        self._may_move_cold.add(resident)
        return len(self.mismatches(resident)) < len(before)

    def _filters(self, resident: Resident) -> PreparedFilters[Host, ComputeRequest]:
        shape, group = resident.shape, resident.group
        group = group if group and not group.policy.startswith("soft") else None
        is_common = not (group or resident.hinted or self._requests.has_site_filters)
        if is_common and shape in self._prepared:
            return self._prepared[shape]
        server, request = self._servers[resident], self._request_of[shape].request
        whereabouts: dict[str, set[str]] = {}
        for peer in (*(group.members if group else ()), *self._with_ids(resident.hinted)):
            whereabouts.setdefault(peer.id, set()).update(self.hosts[at].service for at in self.hosts_of[peer])
        request = replace(request, offer=self._offer, facts=ComputeFacts(whereabouts, self._flavor_ids))
        if is_common:
            return self._prepared.setdefault(shape, PreparedFilters(self._policy, request))
        requested_group = (
            None
            if group is None
            else RequestedGroup(
                group.uuid,
                group.policy,
                frozenset(member.id for member in group.members),
                frozenset(host for member in group.members for host in whereabouts[member.id]),
                self._limits[group.uuid],
            )
        )
        own = replace(
            request,
            server=resident.id,
            project_id=server.project_id,
            hints=hints_of(server),
            group=requested_group,
        )
        return PreparedFilters(self._policy, own)

    def _host_with(self, index: int, load: _Load) -> Host:
        host = self._reported[index]
        if load is _UNCHANGED:
            return host
        return replace(
            host,
            vcpus_used=host.vcpus_used + load.vcpus,
            free_ram_mb=host.free_ram_mb - load.memory_mb,
            free_disk_mb=host.free_disk_mb - load.disk_mb,
            disk_mb_used=host.disk_mb_used + load.disk_mb,
            num_instances=host.num_instances + load.servers,
            io_ops=host.io_ops + load.moving,
            hardware=self._usage.free(index),
        )

    def _take(self, resident: Resident, host: int, moving: bool) -> Floats | Rejection:
        shared, load = self._request_of[resident.shape], self._loads.get(host, _UNCHANGED)
        if self._usage.free(host) is None:
            return Rejection("not_enough_numa_cells", "for the servers on their way to it")
        rejection = None
        for allocation in islice(
            self._providers.allocations(shared, host), _MAX_CANDIDATES if shared.hardware else 1
        ):
            self._offer.candidate = candidate = allocation.as_candidate()
            if rejection := self._filters(resident).check(self._host_with(host, load)):
                continue
            self._providers.add(allocation.taken)
            self.journal.set(self._taken, (resident, host), allocation.taken)
            self.journal.set(self._loads, host, load.plus(shared.request, 1, moving))
            if shared.hardware:
                self._usage.add(resident, shared.hardware, candidate, host)
            return resident.shape.demand
        return rejection or self._providers.why_no_room(shared, host)

    def _release(self, resident: Resident, host: int) -> Floats:
        shared, amounts = self._request_of[resident.shape], resident.shape.demand
        if (taken := self._taken.get((resident, host))) is None:
            taken = self._providers.held_at_first(shared, self._servers[resident].allocations, host)
            devices = {DEVICES: int(amounts[self._row[DEVICES]])} if DEVICES in self._row else {}
            amounts = self._vector({**self._providers.own_amounts(taken, host), **devices})
        self._providers.add(taken, -1)
        self.journal.set(self._loads, host, self._loads.get(host, _UNCHANGED).plus(shared.request, -1))
        if shared.hardware:
            self._usage.remove(resident, host)
        return amounts

    def _settle(self, host: int) -> None:
        self.journal.set(self._loads, host, self._loads[host]._replace(moving=0))
        self._usage.settle(host)

    def count_fitting(self, resident: Resident, hosts: Rows) -> tuple[Floats, list[str]]:
        shape = resident.shape
        shared, counts, limits = self._request_of[shape], [], []
        by_resource = np.floor(
            np.maximum(self.free[shape.rows][:, hosts], 0) / shape.demand[shape.rows, None]
        )
        most = by_resource.min(axis=0, initial=_MAX_PER_HOST).astype(int).tolist()
        scarcest = shape.rows[by_resource.argmin(axis=0)].tolist() if len(shape.rows) else [0] * len(most)
        with self.journal.trial():
            for host, room, row in zip(hosts.tolist(), most, scarcest, strict=True):
                one_by_one = shared.hardware or not self._providers.needs_only_root(shared, host)
                count, rejection = (self._add_copies if one_by_one else self._search_count)(
                    resident, host, room
                )
                counts.append(count)
                limits.append(self.resources[row] if rejection is None else _limit_name(rejection))
        return np.array(counts, dtype=np.float64), limits

    def _add_copies(self, resident: Resident, host: int, most: int) -> tuple[int, Rejection | None]:
        for count in range(most):
            if isinstance(taken := self._take(resident, host, False), Rejection):
                return count, taken
        return most, None

    def _search_count(self, resident: Resident, host: int, most: int) -> tuple[int, Rejection | None]:
        load = self._loads.get(host, _UNCHANGED)
        request, prepared = self._request_of[resident.shape].request, self._filters(resident)
        return most_that_pass(
            most, lambda others: prepared.check(self._host_with(host, load.plus(request, others)))
        )

    def caveats(self) -> list[str]:
        used = [
            self._request_of[shape].request for shape in self._eligible.by_shape if shape in self._request_of
        ]
        notes = [note for request in used for note in request_spec.gaps(request)]
        return [
            *self._sandbox.offline_caveats(()),
            *locations.caveats(self._sandbox, used),
            *dict.fromkeys(notes),
        ]


def _limit_name(rejection: Rejection) -> str:
    return rejection.subject if rejection.code == "not_enough_room" else rejection.code
