"""Work out how much of a host's free room the expected requests could not use.

The measure follows Weng et al., "Beware of Fragmentation" (USENIX ATC 2023). Free room counts as stranded
for a flavor once if the flavor does not fit at all, and once for what would be left if the host were filled
with it. Borg scores hosts by stranded resources too (Verma et al., EuroSys 2015).
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from heapq import nlargest
from itertools import chain
from typing import NamedTuple

import numpy as np

from schedsvc.compute.extras.demand import Demand
from schedsvc.compute.hardware import hardware_of
from schedsvc.compute.host import Host
from schedsvc.compute.numa.cells import HostCell
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.fleet import Floats, Hosts

_MAX_DEMANDS = 24
_MAX_PARTICULAR = 8
# The arrays for this many hosts fit in a CPU's cache.
_HOSTS_AT_ONCE = 256
_UNLIMITED = 1e12
# With this power, it is mostly the scarcest resource that counts.
_SCARCITY_POWER = 4
_PRICE_STEPS = 4
# Between hosts that strand alike, the fuller one wins, so that empty hosts stay empty.
_FULLER_FIRST = 0.01
_TINY, _NOTHING = 1e-18, 1e-6


class CellRoom(NamedTuple):
    shared_cpus: float
    dedicated_cpus: float
    memory_mb: float
    huge_pages_mb: float
    shared_used: float


class Room(NamedTuple):
    """What a host has free, after over-subscription."""

    shared_cpus: float
    dedicated_cpus: float
    cpus: float
    """This is their sum, except that with the old `vcpu_pin_set` the same CPUs serve as both."""
    memory_mb: float
    disk_gb: float
    cells: tuple[CellRoom, ...] = ()


_AMOUNTS = slice(2, 5)

Prices = tuple[float, ...]
"""How much CPUs, memory and disk each count. They add up to about 1."""


def free_cpus(host: Host) -> float:
    return max(host.vcpus * host.cpu_allocation_ratio - host.vcpus_used, 0)


def free_memory(host: Host) -> float:
    return max(host.memory_mb * (host.ram_allocation_ratio - 1) + host.free_ram_mb, 0)


def free_disk(host: Host) -> float:
    return max((host.local_gb * host.disk_allocation_ratio or _UNLIMITED) - host.disk_mb_used / 1024, 0)


def plain_room(host: Host) -> Room:
    return Room(cpus := free_cpus(host), 0, cpus, free_memory(host), free_disk(host))


def _cell_room(cell: HostCell, host: Host) -> CellRoom:
    return CellRoom(
        cell.shared_cpus * host.cpu_allocation_ratio - cell.shared_used,
        cell.dedicated_free,
        cell.memory_mb * host.ram_allocation_ratio - cell.memory_used_mb,
        sum(pages.free * pages.size_kb / 1024 for pages in cell.pages[1:]),
        cell.shared_used,
    )


def room_with_cells(host: Host) -> Room:
    room = plain_room(host)
    if isinstance(cells := hardware_of(host).cells, Rejection) or not cells:
        return room
    free = sum(cell.dedicated_free for cell in cells)
    room = room._replace(dedicated_cpus=free, cells=tuple(_cell_room(cell, host) for cell in cells))
    # The host's own figures count dedicated CPUs as if they could be over-subscribed.
    if dedicated := sum(cell.dedicated_cpus for cell in cells if not cell.legacy_cpu_set):
        shared = sum(cell.shared_cpus for cell in cells) * host.cpu_allocation_ratio
        shared_free = shared - (host.vcpus_used - (dedicated - free))
        return room._replace(shared_cpus=shared_free, cpus=shared_free + free)
    return room


def _host_needs(demand: Demand) -> list[int]:
    return [demand.shared_cpus, demand.dedicated_cpus, demand.cpus, demand.memory_mb, demand.disk_gb]


def _cell_needs(demand: Demand) -> list[float]:
    memory = [0, demand.memory_mb] if demand.huge_pages else [demand.memory_mb, 0]
    return [amount / max(demand.cells, 1) for amount in (demand.shared_cpus, demand.dedicated_cpus, *memory)]


def _times_by_cell(cells: Floats, demand: Demand) -> Floats:
    """Return how many of the demand's guest cells fit in each cell of each host."""
    ratios = [cells[figure] / need for figure, need in enumerate(_cell_needs(demand)) if need]
    return np.asarray(np.floor(np.maximum(reduce(np.minimum, ratios), 0)))


class Mix:
    """The commonest demands, as arrays. Their first axis is the resource, and the second the demand."""

    def __init__(self, shares: Mapping[Demand, float]) -> None:
        def weight(demand: Demand) -> float:
            return shares[demand] * demand.cpus

        demands = nlargest(_MAX_DEMANDS, shares, key=weight)
        needs = np.array(list(map(_host_needs, demands)), np.float64).T
        sizes, counts = needs[_AMOUNTS], np.array([shares[demand] for demand in demands])
        self._divisors = {
            row: np.maximum(needs[row], _TINY)[:, None] for row in (0, 1, 3, 4) if needs[row].any()
        }
        self._mean_sizes = np.maximum(sizes @ counts / counts.sum(), _TINY)[:, None]
        self.mean_cpus = float(self._mean_sizes[0, 0])
        self._weights = sizes * counts / counts.sum() / self._mean_sizes
        self._weighted_sizes = self._weights * sizes
        self._with_cells = [(index, demand) for index, demand in enumerate(demands) if demand.cells]
        self.has_cells = bool(self._with_cells)
        particular = nlargest(_MAX_PARTICULAR, (d for d in shares if d.is_particular), key=weight)
        self.particular = {demand: weight(demand) / sum(map(weight, shares)) for demand in particular}
        """The demands that only some hosts may meet, each with its share of the requested CPUs."""

    def prices(self, hosts: Hosts[Host]) -> Prices:
        """Price each resource by how soon the mix would use it up. Rounding keeps cached results valid."""
        free = (hosts.column(read).sum() + 1 for read in (free_cpus, free_memory, free_disk))
        scarcity = [
            (size / total) ** _SCARCITY_POWER
            for size, total in zip(self._mean_sizes[:, 0], free, strict=True)
        ]
        return tuple(round(_PRICE_STEPS * each / sum(scarcity)) / _PRICE_STEPS for each in scarcity)

    def _fitting(self, free: Floats, cells: Floats | None) -> Floats:
        """Return how many of each demand fit on each host."""
        counts = np.floor(reduce(np.minimum, (free[row] / needs for row, needs in self._divisors.items())))
        for index, demand in self._with_cells:
            assert cells is not None
            by_cell = np.sort(_times_by_cell(cells, demand), axis=1)
            # A guest's cells go on different host cells, so the roomiest few can serve each guest only once.
            for roomiest in range(min(demand.cells, by_cell.shape[1] + 1)):
                others = by_cell[:, : by_cell.shape[1] - roomiest].sum(axis=1)
                counts[index] = np.minimum(counts[index], np.floor(others / (demand.cells - roomiest)))
        return np.asarray(counts)

    def growth(self, rooms: Sequence[Room], demand: Demand, prices: Prices, fills_cells: bool) -> Floats:
        """Return by how much the demand would raise each host's stranded room, in mean requests."""
        parts = (rooms[start : start + _HOSTS_AT_ONCE] for start in range(0, len(rooms), _HOSTS_AT_ONCE))
        per_unit = prices / self._mean_sizes[:, 0]
        return np.concatenate([per_unit @ self._growth(part, demand, fills_cells) for part in parts])

    def _growth(self, rooms: Sequence[Room], demand: Demand, fills_cells: bool) -> Floats:
        count, cells = len(rooms), None
        before = np.fromiter(chain.from_iterable(room[:-1] for room in rooms), float).reshape(count, -1).T
        # Each host is there twice, as it is and as it would be. Nothing free is still room for needing none.
        free = np.maximum(np.hstack([before, before - np.array(_host_needs(demand))[:, None]]), _NOTHING)
        if self.has_cells:
            cells = _cell_array(rooms)
            cells = np.concatenate([cells, _after_fit(cells, demand, fills_cells)], axis=1)
        counts = self._fitting(free, cells)
        stranded = free[_AMOUNTS] * (1 + self._weights @ (counts < 1)) - self._weighted_sizes @ counts
        return np.asarray(stranded[:, count:] - stranded[:, :count] + _FULLER_FIRST * before[_AMOUNTS])


def _cell_array(rooms: Sequence[Room]) -> Floats:
    """Return the cells by figure, host and cell. Hosts with fewer cells are padded with full ones."""
    if not (width := max(len(room.cells) for room in rooms)):
        return np.zeros((len(CellRoom._fields), len(rooms), 1))
    full = (CellRoom(0, 0, 0, 0, 0),)
    return np.array([room.cells + full * (width - len(room.cells)) for room in rooms], np.float64).transpose(
        2, 0, 1
    )


def _after_fit(cells: Floats, demand: Demand, fills_cells: bool) -> Floats:
    """Subtract the demand from the cells that a compute node would try first."""
    if not demand.cells:
        return cells
    needs = np.array(_cell_needs(demand))[:, None, None]
    sign, spare_cpus = 1 if fills_cells else -1, cells[1] if demand.dedicated_cpus else -cells[4]
    order = np.lexsort((sign * cells[2], sign * spare_cpus, _times_by_cell(cells, demand) < 1))
    chosen = order.argsort(axis=1) < demand.cells
    return np.concatenate([cells[:4] - needs * chosen, cells[4:]])
