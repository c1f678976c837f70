"""A cloud of storage pools."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from schedsvc.engine.contracts import InvalidRequest, Rejection
from schedsvc.engine.fleet import Fleet, Floats, Mask, Rows
from schedsvc.engine.text import plain
from schedsvc.planner.cloud import (
    UNLIMITED,
    Cloud,
    Location,
    Method,
    Permissions,
    Reason,
    Resident,
    Shape,
    invalid_request,
)
from schedsvc.planner.eligibility import EligibleHosts, PreparedFilters, most_that_pass, nearest_miss
from schedsvc.snapshot import case_requests
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.pools import PoolSandbox
from schedsvc.snapshot.residents import Volume
from schedsvc.snapshot.sandbox import aliases
from schedsvc.volume import capacity, names
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest

DEFAULT_SIZE = 100
"""The gigabytes of the new volumes that are counted, unless the operator gives a size."""

_NOT_MIGRATING = (None, "deleting", "error", "success")
_NOT_REPLICATED = (None, "disabled", "not-capable")
_NOT_REPORTED = Rejection("no_report_yet")
_MAX_PER_POOL = 1_000_000


def _refusals(volume: Volume, source: Location) -> Iterator[Reason]:
    """Yield why Cinder would refuse to migrate the volume, whatever the destination."""
    if source.problem and source.problem.code in ("service_down", "service_frozen"):
        state = source.problem.code.removeprefix("service_")
        yield Reason(f"source_{state}", f"Its backend is {state}.", "Start or thaw the backend.")
    if volume.migration_status not in _NOT_MIGRATING:
        yield Reason("busy", "It is part of a migration that has not ended.", "Wait, and plan again.")
    if volume.status.strip().lower() not in ("available", "in-use"):
        problem = (
            f"It is {plain(volume.status)}, and Cinder migrates only volumes that are available or in-use."
        )
        yield Reason("wrong_state", problem, "Wait for its operation to end, repair it or delete it.")
    if volume.snapshots:
        yield Reason("has_snapshots", "Cinder does not migrate a volume that has snapshots.", "Delete them.")
    if volume.group_id:
        fix = f"Remove it from the group {plain(volume.group_id)}."
        yield Reason("in_group", "Cinder does not migrate a volume that is in a group.", fix)
    if volume.replication_status not in _NOT_REPLICATED:
        fix = "Retype it to a type without replication."
        yield Reason("replicated", "Cinder does not migrate a volume that is replicated.", fix)
    if volume.attachments > 1:
        problem = "Nova does not swap a volume that is attached for writing to several servers."
        yield Reason("multiattached", problem, "Detach it from all servers but one.")


def _virtual_free(pool: Pool) -> float:
    """Return the most that a thin or a thick volume could get, so that the filters decide between them."""
    if capacity.is_unmeasured(pool):
        return UNLIMITED
    sizes = [capacity.virtual_free(pool, thick) for thick in (False, True)]
    return max((min(size, UNLIMITED) for size in sizes if not math.isnan(size)), default=0)


class VolumeCloud(Cloud):
    kind, host_noun, resident_noun = "volume", "pool", "volume"

    def __init__(
        self,
        sandbox: PoolSandbox,
        types: Mapping[str, Mapping[str, object]],
        permissions: Permissions,
        size: int,
    ) -> None:
        self._is_restoring = permissions.evacuating
        self._sandbox, self._types, self._new_size = sandbox, types, size
        self._pools, excluded = sandbox.all_pools(), sandbox.excluded()
        hosts = [
            _location(
                pool.name,
                pool.availability_zone or "",
                excluded.get(pool.backend) or capacity.defect(pool, False),
            )
            for pool in self._pools
        ]
        index = {host.name: number for number, host in enumerate(hosts)}
        for volume in sandbox.volumes.values():
            if index.setdefault(volume.host, len(hosts)) == len(hosts):
                problem = excluded.get(names.backend_of(volume.host)) or excluded.get(volume.host)
                hosts.append(_location(volume.host, volume.availability_zone or "", problem or _NOT_REPORTED))
        unreported = [0.0] * (len(hosts) - len(self._pools))
        total = np.array([[*(_virtual_free(capacity.emptied(pool)) for pool in self._pools), *unreported]])
        free = np.array([[*map(_virtual_free, self._pools), *unreported]])
        super().__init__(hosts, ["GB"], total, total - free)

        self._empty = Fleet[Pool]()
        for pool in self._pools:
            self._empty.put(replace(capacity.emptied(pool), allocated_capacity_gb=0, claimed_gb=0))
        self._eligible = EligibleHosts(self._find_eligible)
        self._shapes: dict[tuple[object, ...], Shape] = {}
        self._requests: dict[Shape, VolumeRequest | Reason] = {}
        self._prepared: dict[Shape, PreparedFilters[Pool, VolumeRequest]] = {}
        self._added: dict[int, int] = {}
        self._freed: dict[int, int] = {}
        self._volumes: dict[Resident, Volume] = {}
        on_pool: dict[int, list[Resident]] = {}
        for volume_id, volume in sandbox.volumes.items():
            self._volumes[resident := Resident(volume_id, self._shape(volume))] = volume
            on_pool.setdefault(index[volume.host], []).append(resident)
        for number, residents in on_pool.items():
            self._populate(number, residents)
        has_volumes = sandbox.volume_counts.total() or any(pool.allocated_capacity_gb for pool in self._pools)
        if has_volumes and all(volume.size is None for volume in sandbox.volumes.values()):
            self.missing = "the size, type and status of each volume under `volumes`"

    def _shape(self, volume: Volume) -> Shape:
        key = volume.size, volume.volume_type, volume.availability_zone, volume.project_id
        if key not in self._shapes:
            label = f"{volume.size} GB of {volume.volume_type}" if volume.volume_type else f"{volume.size} GB"
            shape = self._shapes[key] = Shape(label, np.array([volume.size or 0], dtype=np.float64))
            try:
                document = case_requests.of_volume(volume, self._types)
                self._requests[shape] = self._sandbox.read(document).request
            except (CaseError, InvalidRequest) as error:
                self._requests[shape] = invalid_request(error)
        return self._shapes[key]

    def _request(self, shape: Shape) -> VolumeRequest:
        if isinstance(request := self._requests[shape], Reason):
            raise CaseError(request.reason)
        return request

    def templates(self) -> list[str]:
        return list(self._types)

    def new_resident(self, name: str, zone: str | None, project: str | None = None) -> Resident:
        return Resident(name, self._shape(Volume("", self._new_size, name, project, zone)))

    def _find_eligible(self, shape: Shape) -> Mask:
        request, pools = self._request(shape), self._empty.hosts()
        passing = np.zeros(len(self.hosts), dtype=np.bool_)
        passing[: len(pools)] = self._sandbox.policy.screen(pools, request).hosts.within(pools)
        return passing

    def eligible(self, shape: Shape) -> Mask:
        return self._eligible(shape)

    def why_ineligible(self, shape: Shape, among: Mask) -> tuple[int, Rejection] | None:
        pools = self._empty.hosts()
        return nearest_miss(self._sandbox.policy, pools, among[: len(pools)], self._request(shape))

    def pinned(self, resident: Resident) -> Reason | None:
        if isinstance(request := self._requests[resident.shape], Reason):
            return request
        if self._is_restoring:
            return None
        return next(_refusals(self._volumes[resident], self.hosts[self.home[resident]]), None)

    def method(self, resident: Resident, host: int) -> Method:
        return Method.VOLUME

    def _check(self, shape: Shape, host: int, copies: int = 0) -> Rejection | None:
        if shape not in self._prepared:
            self._prepared[shape] = PreparedFilters(self._sandbox.policy, self._request(shape))
        pool = self._pools[host].less(self._added.get(host, 0) + copies * self._request(shape).size)
        if freed := self._freed.get(host, 0):
            # A thin volume may have written nothing, so its leaving is not counted on to free real space.
            real = (pool if pool.thin else pool.less(-freed)).free_capacity_gb
            pool = replace(pool.less(-freed), claimed_gb=pool.claimed_gb, free_capacity_gb=real)
        return self._prepared[shape].check(pool)

    def _take(self, resident: Resident, host: int, moving: bool) -> Floats | Rejection:
        if rejection := self._check(resident.shape, host):
            return rejection
        self.journal.set(self._added, host, self._added.get(host, 0) + self._request(resident.shape).size)
        return resident.shape.demand

    def _release(self, resident: Resident, host: int) -> Floats:
        size = self._request(resident.shape).size
        volume = self._volumes.get(resident)
        if volume is not None and volume.host == self.hosts[host].name:
            self.journal.set(self._freed, host, self._freed.get(host, 0) + size)
        else:
            self.journal.set(self._added, host, self._added[host] - size)
        return resident.shape.demand

    def count_fitting(self, resident: Resident, hosts: Rows) -> tuple[Floats, list[str]]:
        size, counts, limits = self._request(resident.shape).size, [], []
        for host in hosts.tolist():
            room = int(min(max(self.free[0, host], 0) // size, _MAX_PER_POOL))
            count, why = most_that_pass(room, partial(self._check, resident.shape, host))
            counts.append(count)
            limits.append("GB" if why is None or why.code == "not_enough_space" else why.code)
        return np.array(counts, dtype=np.float64), limits

    def caveats(self) -> list[str]:
        notes = self._sandbox.offline_caveats(())
        if (self.usable & (self.capacity[0] >= UNLIMITED)).any():
            notes.append(
                f"A pool of unknown or infinite capacity counts as room for {_MAX_PER_POOL:,} volumes."
            )
        functions = (pool.capabilities.get("filter_function") for pool in self._pools)
        if any("qos." in str(text) for text in functions):
            notes.append(
                "The types' QoS specs were not read, so the filter functions that use `qos.` failed."
            )
        return notes


def _location(name: str, zone: str, problem: Rejection | None) -> Location:
    return Location(
        name, zone, names.backend_of(name), aliases(name), {"node": [names.node_of(name)]}, problem
    )
