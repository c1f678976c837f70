"""The hardware that is free on each host, as the servers of a plan arrive and leave."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from schedsvc.compute.hardware import Hardware, hardware_of, ratios_of, with_candidate
from schedsvc.compute.host import Host
from schedsvc.compute.numa.fit import HardwareRequest
from schedsvc.compute.request import Candidate
from schedsvc.engine.contracts import Rejection
from schedsvc.planner.cloud import Resident
from schedsvc.planner.journal import Journal
from schedsvc.snapshot import hardware
from schedsvc.snapshot.hardware import Held
from schedsvc.snapshot.residents import Server

Users = Mapping[Resident, tuple[Server, HardwareRequest]]
"""The servers on a host that use NUMA cells or devices."""


class _State(NamedTuple):
    settled: Hardware
    arriving: tuple[tuple[Resident, HardwareRequest], ...]
    """Nova chooses cells when a server arrives, so these are fitted again whenever another server leaves."""
    free: Hardware | None
    """This is None if the arriving servers do not all fit."""


class HardwareUsage:
    def __init__(self, hosts: Sequence[Host], users: Sequence[Users], pack: bool, journal: Journal) -> None:
        self._hosts, self._users, self._pack, self._journal = hosts, users, pack, journal
        self._states: dict[int, _State] = {}
        self._held: dict[tuple[Resident, int], Held] = {}
        """What each server holds once its move has ended. A server that has left holds nothing."""
        self._left: dict[int, frozenset[Resident]] = {}
        self._interned: dict[Hashable, Hardware] = {}

    def _state(self, host: int) -> _State:
        if state := self._states.get(host):
            return state
        return _State(reported := hardware_of(self._hosts[host]), (), reported)

    def free(self, host: int) -> Hardware | None:
        return self._state(host).free

    def emptied(self, host: int) -> Hardware:
        """Return the hardware without servers. Equal hosts share one object, and so its cached fits."""
        reported = hardware_of(self._hosts[host])
        if not (any(reported.columns) or self._users[host]):
            return reported
        devices = tuple(
            pool
            for server, requested in self._users[host].values()
            for pool in hardware.devices_held(reported, requested.devices, server.devices)
        )
        empty = hardware.released(reported, Held(hardware.cells_held(reported), devices))
        pools = frozenset((hardware.pool_key(pool), pool.free) for pool in hardware.pools_of(empty))
        is_valid = not any(isinstance(part, Rejection) for part in (empty.cells, empty.pools))
        return (
            self._interned.setdefault((tuple(hardware.cells_of(empty)), pools), empty) if is_valid else empty
        )

    def _after(self, before: Hardware | None, requested: HardwareRequest, host: int) -> Hardware | None:
        ratios = ratios_of(self._hosts[host])
        if before is None:
            return None
        if requested.guest.cells and hardware.cells_of(before):
            if isinstance(before.fit(requested, ratios, self._pack), Rejection):
                return None
        elif hardware.pools_of(before) and isinstance(before.assign_devices(requested), Rejection):
            return None
        return before.after_consuming(requested, ratios, self._pack)

    def add(self, resident: Resident, requested: HardwareRequest, candidate: Candidate, host: int) -> None:
        state, requested = self._state(host), with_candidate(requested, candidate)
        arriving = (*state.arriving, (resident, requested))
        self._journal.set(
            self._states, host, _State(state.settled, arriving, self._after(state.free, requested, host))
        )

    def remove(self, resident: Resident, host: int) -> None:
        state = self._state(host)
        arriving = tuple(pair for pair in state.arriving if pair[0] is not resident)
        settled = state.settled
        if len(arriving) == len(state.arriving):
            settled = hardware.released(
                settled, self._held.get((resident, host)) or self._leave(resident, host)
            )
        free: Hardware | None = settled
        for _, requested in arriving:
            free = self._after(free, requested, host)
        self._journal.set(self._states, host, _State(settled, arriving, free))

    def _leave(self, resident: Resident, host: int) -> Held:
        """Return what a server of the snapshot frees. Unrecorded cells stay in use until all have left."""
        users, reported = self._users[host], hardware_of(self._hosts[host])
        server, requested = users[resident]
        earlier = self._left.get(host, frozenset())
        self._journal.set(self._left, host, earlier | {resident})
        guests = {other for other, (_, wanted) in users.items() if wanted.guest.cells}
        if guests - earlier == {resident} and any(users[other][0].numa_cells is None for other in guests):
            recorded = [usage for other in earlier for usage in users[other][0].numa_cells or ()]
            cells = hardware.cells_held(reported) - hardware.cells_held(reported, recorded)
        else:
            cells = hardware.cells_held(reported, server.numa_cells or ())
        return Held(cells, hardware.devices_held(reported, requested.devices, server.devices))

    def settle(self, host: int) -> None:
        """Fix the cells and devices of the servers that have arrived."""
        if (state := self._states.get(host)) is None or not state.arriving:
            return
        before = state.settled
        for resident, requested in state.arriving:
            after = self._after(before, requested, host) or before
            self._journal.set(self._held, (resident, host), hardware.difference(before, after))
            before = after
        self._journal.set(self._states, host, _State(before, (), before))
