"""Fit a guest's whole NUMA topology to a host, as Nova's `numa_fit_instance_to_host` does."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from schedsvc.compute.numa import affinity, search
from schedsvc.compute.numa.cell_fit import Ratios, check_cell
from schedsvc.compute.numa.cells import HostCell, Networks
from schedsvc.compute.numa.compute_search import CellMapping, search_can_err, simulate_search
from schedsvc.compute.numa.guest import GuestCell, GuestTopology
from schedsvc.compute.numa.search import CellSearch, SearchLimitReached, can_meet, indexes_in, max_matching
from schedsvc.compute.pci.assignment import assign, check_counts
from schedsvc.compute.pci.pools import DevicePool
from schedsvc.compute.pci.requests import DeviceRequest
from schedsvc.engine.contracts import Rejection


class HardwareRequest(NamedTuple):
    guest: GuestTopology
    networks: Networks = Networks()
    devices: tuple[DeviceRequest, ...] = ()


def _by_preference(
    cells: Sequence[HostCell], pools: Sequence[DevicePool], request: HardwareRequest, pack: bool
) -> Sequence[HostCell]:
    """Sort cells with devices first if the server needs any, else last; then by `pack` or spread."""
    if len(cells) == len(request.guest.cells):
        return cells
    devices: Counter[int | None] = Counter()
    for pool in pools:
        devices[pool.cell] += -pool.free if request.devices else pool.free
    is_pinned, sign = request.guest.cells[0].is_pinned, 1 if pack else -1

    def rank(cell: HostCell) -> tuple[int, int, int]:
        spare_cpus = cell.dedicated_free if is_pinned else -cell.shared_used
        return devices[cell.id], sign * spare_cpus, sign * (cell.memory_mb - cell.memory_used_mb)

    return sorted(cells, key=rank)


def _eligible_cells(
    cells: Sequence[HostCell], guest: GuestTopology, ratios: Ratios | None
) -> list[int] | Rejection:
    """Return, for each guest cell, the mask of the host cells that it fits."""
    masks: dict[GuestCell, int] = {}
    for guest_cell in dict.fromkeys(guest.cells):
        reasons = [check_cell(cell, guest_cell, ratios) for cell in cells]
        masks[guest_cell] = sum(1 << index for index, reason in enumerate(reasons) if reason is None)
        if not masks[guest_cell]:
            return max(filter(None, reasons), key=_closeness)
    eligible = [masks[guest_cell] for guest_cell in guest.cells]
    if (placed := max_matching(eligible)) < len(eligible):
        return Rejection("not_enough_numa_cells", "with room", len(eligible), placed)
    return eligible


def _closeness(reason: Rejection) -> float:
    wanted, found = reason.wanted, reason.found
    return found / wanted if isinstance(wanted, int) and isinstance(found, int | float) and wanted else 1.0


def _check_against_compute(
    mapping: CellMapping,
    cells: Sequence[HostCell],
    guest: GuestTopology,
    ratios: Ratios | None,
    accepts: Callable[[int], bool],
) -> CellMapping | Rejection:
    try:
        simulated = simulate_search(cells, guest, ratios, accepts)
    except SearchLimitReached:
        return mapping
    if simulated is None:
        return Rejection("compute_would_miss_the_fit", "Nova's NUMA search would skip the cells that fit")
    return mapping if any(check_cell(cell, wanted, ratios) for cell, wanted in simulated) else simulated


def fit(
    cells: Sequence[HostCell],
    pools: Sequence[DevicePool],
    request: HardwareRequest,
    ratios: Ratios | None,
    pack: bool,
) -> CellMapping | Rejection:
    """Return the host cell for each guest cell, or why the guest does not fit. Cheap checks run first."""
    guest, networks, devices = request
    if len(cells) < len(guest.cells):
        return Rejection("not_enough_numa_cells", "", len(guest.cells), len(cells))
    if missing := check_counts(pools, devices):
        return missing
    cells = _by_preference(cells, pools, request, pack)
    eligible = _eligible_cells(cells, guest, ratios)
    if isinstance(eligible, Rejection):
        return eligible
    constraints = [
        *affinity.network_constraints(cells, networks),
        *affinity.device_constraints(cells, pools, devices),
    ]
    for constraint, reason in constraints:
        if not can_meet(constraint, eligible):
            return reason

    @cache
    def accepts(taken: int) -> bool:
        if not all(can_meet(constraint, (), taken) for constraint, _ in constraints):
            return False
        locality = affinity.locality_of(cells, [cells[index] for index in indexes_in(taken)])
        return not isinstance(assign(pools, devices, locality), Rejection)

    keys = [affinity.affinity_key(cell, networks, pools, devices) for cell in cells]
    try:
        indexes = CellSearch(eligible, [constraint for constraint, _ in constraints], accepts, keys).solve()
    except SearchLimitReached:
        return Rejection("numa_search_abandoned", f"after {search.MAX_DEAD_ENDS} sets of cells")
    if indexes is None:
        assigned = assign(pools, devices)
        return assigned if isinstance(assigned, Rejection) else Rejection("no_cells_near_everything")
    mapping = [(cells[index], guest_cell) for index, guest_cell in zip(indexes, guest.cells, strict=True)]
    if search_can_err(guest) and indexes != list(range(len(indexes))):
        return _check_against_compute(mapping, cells, guest, ratios, accepts)
    return mapping
