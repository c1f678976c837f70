"""A cloud of compute hosts."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from schedsvc.compute.hardware import PACK
from schedsvc.compute.host import Host
from schedsvc.compute.query import request_spec
from schedsvc.compute.query.allocations import Taken
from schedsvc.compute.request import ComputeFacts, ComputeRequest
from schedsvc.compute.request import Group as RequestedGroup
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.fleet import Floats, Mask, Rows
from schedsvc.planner.cloud import Cloud, Method, Mismatch, Permissions, Reason, Resident, Shape
from schedsvc.planner.eligibility import EligibleHosts, PreparedFilters, most_that_pass
from schedsvc.planner.servers import filters, locations
from schedsvc.planner.servers.hardware_usage import HardwareUsage, Users
from schedsvc.planner.servers.locations import DEVICES
from schedsvc.planner.servers.methods import Methods
from schedsvc.planner.servers.providers import Providers
from schedsvc.planner.servers.requests import SharedRequests
from schedsvc.planner.servers.residents import Residents
from schedsvc.snapshot.case_requests import hints_of
from schedsvc.snapshot.hardware import pools_of, without_servers
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.residents import Server

_MAX_CANDIDATES = 16
_MAX_PER_HOST = 10_000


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

    def __init__(self, cloud: Cloud, residents: Residents) -> None:
        self._cloud, self._residents = cloud, residents
        self._indexes: dict[str, list[int]] = {}
        for index, host in enumerate(cloud.hosts):
            self._indexes.setdefault(host.service, []).append(index)

    def __getitem__(self, service: str) -> Mapping[str, object]:
        residents = (resident for index in self._indexes[service] for resident in self._cloud.on[index])
        return {resident.id: self._residents.flavor_id(resident) for resident in residents}

    def __iter__(self) -> Iterator[str]:
        return iter(self._indexes)

    def __len__(self) -> int:
        return len(self._indexes)


class ServerCloud(Cloud):
    kind, host_noun, resident_noun = "compute", "host", "server"

    def __init__(
        self, sandbox: HostSandbox, flavors: Mapping[str, Mapping[str, object]], permissions: Permissions
    ) -> None:
        self._sandbox, self._flavors = sandbox, flavors or _flavors_in_use(sandbox)
        self._reported = hosts = sandbox.all_hosts()
        inventories = locations.inventories(sandbox)
        super().__init__(locations.locations(sandbox), *locations.totals(hosts, inventories))
        self._zones = np.array([host.zone.lower() for host in self.hosts])
        self._residents = Residents(SharedRequests(sandbox, self._flavors), self.resources)
        self._request_of, self._servers = self._residents.request_of, self._residents.servers
        self._read_residents()
        self._methods = Methods(sandbox, self._residents, self.home, permissions)

        self._providers = Providers(hosts, inventories, self.journal)
        pack = bool(sandbox.host_cache.hardware_settings[PACK.dest])
        self._usage = HardwareUsage(hosts, list(map(self._hardware_users, self.on)), pack, self.journal)
        self._loads: dict[int, _Load] = {}
        self._taken: dict[tuple[Resident, int], Taken] = {}

        self._policy = filters.with_compute_checks(sandbox, hosts)
        empty = [without_servers(host, self._usage.emptied(index)) for index, host in enumerate(hosts)]
        self._empty_hosts = filters.EmptyHosts(self._policy, empty, inventories)
        self._eligible = EligibleHosts(self._find_eligible)
        self._offer, self._flavor_ids = filters.OneCandidate(), _FlavorIds(self, self._residents)
        self._prepared: dict[Shape, PreparedFilters[Host, ComputeRequest]] = {}

    def _read_residents(self) -> None:
        for index, host in enumerate(self._reported):
            listed = self._sandbox.servers.get(host.name, {})
            self._populate(index, (self._residents.add(*entry, host.name) for entry in listed.items()))
            if DEVICES in self.resources:
                row = self.resources.index(DEVICES)
                self.capacity[row, index] += sum(each.shape.demand[row] for each in self.on[index])
        self._residents.add_groups(self._sandbox.groups)
        has_servers = self._servers or any(host.num_instances for host in self._reported)
        if has_servers and not any(server.flavor for server in self._servers.values()):
            self.missing = "the flavor, zone and status of the servers under each host's `instances`"

    def _hardware_users(self, host: int) -> Users:
        requests = ((resident, self._residents.hardware(resident)) for resident in self.on[host])
        return {resident: (self._servers[resident], wanted) for resident, wanted in requests if wanted}

    def templates(self) -> list[str]:
        return [name for name, flavor in self._flavors.items() if not flavor.get("disabled")]

    def new_resident(self, name: str, zone: str | None, project: str | None = None) -> Resident:
        return self._residents.new(name, Server(flavor=name, availability_zone=zone, project_id=project))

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

    def arrival_kind(self, resident: Resident, host: int) -> Hashable:
        requested = self._residents.hardware(resident)
        only_counts = requested and not requested.guest.cells and len(pools_of(self._usage.emptied(host))) < 2
        return "devices" if only_counts else requested

    def is_locked(self, resident: Resident) -> bool:
        return self._servers[resident].locked

    def pinned(self, resident: Resident) -> Reason | None:
        return self._methods.pinned(resident)

    def mismatches(self, resident: Resident) -> Sequence[Mismatch]:
        return self._methods.mismatches(resident)

    def method(self, resident: Resident, host: int) -> Method:
        return self._methods.method(resident, host)

    def allow_cold(self, resident: Resident) -> bool:
        return self._methods.allow_cold(resident)

    def _filters(self, resident: Resident) -> PreparedFilters[Host, ComputeRequest]:
        if resident.hinted or resident.has_hard_policy or self._residents.requests.has_site_filters:
            return PreparedFilters(self._policy, self._own_request(resident))
        if (shape := resident.shape) not in self._prepared:
            facts = ComputeFacts(residents=self._flavor_ids)
            request = replace(self._request_of[shape].request, offer=self._offer, facts=facts)
            self._prepared[shape] = PreparedFilters(self._policy, request)
        return self._prepared[shape]

    def _own_request(self, resident: Resident) -> ComputeRequest:
        server, group, requested_group = self._servers[resident], resident.group, None
        whereabouts: dict[str, set[str]] = {}
        for peer in (*(group.members if group else ()), *self._residents.with_ids(resident.hinted)):
            services = (self.hosts[host].service for host in self.hosts_of[peer])
            whereabouts.setdefault(peer.id, set()).update(services)
        if group:
            members = frozenset(member.id for member in group.members)
            hosts = frozenset(host for member in members for host in whereabouts[member])
            requested_group = RequestedGroup(group.uuid, group.policy, members, hosts, group.max_per_host)
        return replace(
            self._request_of[resident.shape].request,
            server=resident.id,
            project_id=server.project_id,
            hints=hints_of(server),
            group=requested_group,
            offer=self._offer,
            facts=ComputeFacts(whereabouts, self._flavor_ids, aggregates=self._sandbox.aggregates),
        )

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
        rejection, worth_trying = None, _MAX_CANDIDATES if shared.hardware else 1
        for allocation in islice(self._providers.allocations(shared, host), worth_trying):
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
            amounts = self._residents.vector(
                {**self._providers.own_amounts(taken, host), DEVICES: shared.devices}
            )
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
                if shared.hardware or not self._providers.needs_only_root(shared, host):
                    count, rejection = self._add_copies(resident, host, room)
                else:
                    count, rejection = self._search_count(resident, host, room)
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
            shared.request for shape, shared in self._request_of.items() if shape in self._eligible.by_shape
        ]
        notes = [note for request in used for note in request_spec.gaps(request)]
        return [
            *self._sandbox.offline_caveats(()),
            *locations.caveats(self._sandbox, used),
            *dict.fromkeys(notes),
        ]


def _flavors_in_use(sandbox: HostSandbox) -> dict[str, Mapping[str, object]]:
    """A standalone service keeps no list of flavors, so those of its servers stand in."""
    own = (server.flavor for listed in sandbox.servers.values() for server in listed.values())
    return {str(flavor.get("name")): flavor for flavor in own if isinstance(flavor, dict)}


def _limit_name(rejection: Rejection) -> str:
    return rejection.subject if rejection.code == "not_enough_room" else rejection.code
