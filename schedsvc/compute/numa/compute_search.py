"""Simulate the compute node's own NUMA search, which can miss a valid fit and then fail the build.

Nova tries the permutations of the host's cells, with two flaws. A guest cell that allows several page sizes
keeps the first size that any host cell offers. Also, results are cached by host cell id and guest cell id,
but a guest cell takes the id of the last host cell that it fitted, so it can get another cell's result.
"""

from collections.abc import Callable, Sequence
from itertools import permutations

from schedsvc.compute.numa.cell_fit import Ratios, check_cell, page_size
from schedsvc.compute.numa.cells import HostCell
from schedsvc.compute.numa.guest import GuestCell, GuestTopology
from schedsvc.compute.numa.search import SearchLimitReached

MAX_PERMUTATIONS = 2000

CellMapping = list[tuple[HostCell, GuestCell]]


def search_can_err(guest: GuestTopology) -> bool:
    """Return whether either flaw applies: the guest's cells differ, or their page size is not fixed."""
    return len(set(guest.cells)) > 1 or (guest.cells[0].page_kb or 0) < 0


def simulate_search(
    cells: Sequence[HostCell], guest: GuestTopology, ratios: Ratios | None, accepts: Callable[[int], bool]
) -> CellMapping | None:
    """Return the host cell that the compute node would choose for each guest cell, even if it is wrong."""
    wanted, ids = list(guest.cells), list(guest.ids)
    cached: dict[tuple[int, int], bool] = {}

    def nova_accepts(index: int, cell: HostCell) -> bool:
        key = (cell.id, ids[index])
        if key not in cached:
            if size := page_size(cell, wanted[index]):
                wanted[index] = wanted[index]._replace(page_kb=size)
            cached[key] = check_cell(cell, wanted[index], ratios) is None
            # A mixed cell takes the id once it is pinned, before the allocation ratios are checked.
            if not cached[key] and wanted[index].is_pinned and check_cell(cell, wanted[index], None) is None:
                ids[index] = cell.id
        if cached[key]:
            ids[index] = cell.id
        return cached[key]

    for count, indexes in enumerate(permutations(range(len(cells)), len(wanted))):
        if count == MAX_PERMUTATIONS:
            raise SearchLimitReached
        fitting = all(nova_accepts(number, cells[index]) for number, index in enumerate(indexes))
        if fitting and accepts(sum(1 << index for index in indexes)):
            return [(cells[index], guest_cell) for index, guest_cell in zip(indexes, wanted, strict=True)]
    return None
