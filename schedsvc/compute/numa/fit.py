"""Fit a whole guest to a host."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from schedsvc.compute.numa import affinity
from schedsvc.compute.numa.cells import Cell, Networks
from schedsvc.compute.numa.guest import Guest, Shape
from schedsvc.compute.numa.rehearsal import Seats, can_mislead, rehearse
from schedsvc.compute.numa.room import Ratios, lack
from schedsvc.compute.numa.search import MAX_DEAD_ENDS, Puzzle, TooHard, can_meet, members, most_placed
from schedsvc.compute.pci.assignment import assign, shortage
from schedsvc.compute.pci.pools import DevicePool
from schedsvc.compute.pci.requests import DeviceRequest
from schedsvc.engine.contracts import Rejection


class Needs(NamedTuple):
    guest: Guest
    networks: Networks = Networks()
    devices: tuple[DeviceRequest, ...] = ()


def _by_preference(
    cells: Sequence[Cell], pools: Sequence[DevicePool], needs: Needs, pack: bool
) -> Sequence[Cell]:
    """Cells with devices come first if the server needs some, and last if not. Then emptiest or fullest."""
    if len(cells) == len(needs.guest.shapes):
        return cells
    devices: Counter[int | None] = Counter()
    for pool in pools:
        devices[pool.cell] += -pool.free if needs.devices else pool.free
    pins, sign = needs.guest.shapes[0].pins, 1 if pack else -1

    def rank(cell: Cell) -> tuple[int, int, int]:
        spare_cpus = cell.dedicated_free if pins else -cell.shared_used
        return devices[cell.id], sign * spare_cpus, sign * (cell.memory_mb - cell.memory_used_mb)

    return sorted(cells, key=rank)


def _options(cells: Sequence[Cell], guest: Guest, ratios: Ratios | None) -> list[int] | Rejection:
    """For each guest cell, the host cells with room for it."""
    fitting: dict[Shape, int] = {}
    for shape in dict.fromkeys(guest.shapes):
        lacks = [lack(cell, shape, ratios) for cell in cells]
        fitting[shape] = sum(1 << place for place, reason in enumerate(lacks) if reason is None)
        if not fitting[shape]:
            return max(filter(None, lacks), key=_closeness)
    options = [fitting[shape] for shape in guest.shapes]
    if (placed := most_placed(options)) < len(options):
        return Rejection("not_enough_numa_cells", "with room", len(options), placed)
    return options


def _closeness(reason: Rejection) -> float:
    wanted, found = reason.wanted, reason.found
    return found / wanted if isinstance(wanted, int) and isinstance(found, int | float) and wanted else 1.0


def _as_the_compute_would(
    seats: Seats, cells: Sequence[Cell], guest: Guest, ratios: Ratios | None, accepts: Callable[[int], bool]
) -> Seats | Rejection:
    try:
        theirs = rehearse(cells, guest, ratios, accepts)
    except TooHard:
        return seats
    if theirs is None:
        return Rejection("compute_would_miss_the_fit", "its search overlooks the cells that have room")
    return seats if any(lack(cell, shape, ratios) for cell, shape in theirs) else theirs


def fit(
    cells: Sequence[Cell], pools: Sequence[DevicePool], needs: Needs, ratios: Ratios | None, pack: bool
) -> Seats | Rejection:
    """The host cell of each guest cell, or why there is no such choice. The cheap tests come first."""
    guest, networks, devices = needs
    if len(cells) < len(guest.shapes):
        return Rejection("not_enough_numa_cells", "", len(guest.shapes), len(cells))
    if missing := shortage(pools, devices):
        return missing
    cells = _by_preference(cells, pools, needs, pack)
    options = _options(cells, guest, ratios)
    if isinstance(options, Rejection):
        return options
    quotas = [*affinity.network_quotas(cells, networks), *affinity.device_quotas(cells, pools, devices)]
    for quota, reason in quotas:
        if not can_meet(quota, options):
            return reason

    @cache
    def accepts(taken: int) -> bool:
        if not all(can_meet(quota, (), taken) for quota, _ in quotas):
            return False
        near = affinity.locality(cells, [cells[place] for place in members(taken)])
        return not isinstance(assign(pools, devices, near), Rejection)

    traits = [affinity.trait(cell, networks, pools, devices) for cell in cells]
    try:
        places = Puzzle(options, [quota for quota, _ in quotas], accepts, traits).solve()
    except TooHard:
        return Rejection("numa_search_abandoned", f"after {MAX_DEAD_ENDS} sets of cells")
    if places is None:
        anywhere = assign(pools, devices)
        return anywhere if isinstance(anywhere, Rejection) else Rejection("no_cells_near_everything")
    seats = [(cells[place], shape) for place, shape in zip(places, guest.shapes, strict=True)]
    if can_mislead(guest) and places != list(range(len(places))):
        return _as_the_compute_would(seats, cells, guest, ratios, accepts)
    return seats
