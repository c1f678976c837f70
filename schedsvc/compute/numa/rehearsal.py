"""Foresee a compute node's own search, which can miss a fit that exists, and then refuses the server.

It goes through the permutations of its cells with two habits. A guest cell that allows several page sizes
keeps the first that any host cell offers. And verdicts are remembered by host cell and guest cell id, while
a guest cell takes on the id of the last host cell it fitted, so one can inherit another's verdict.
"""

from collections.abc import Callable, Sequence
from itertools import permutations

from schedsvc.compute.numa.cells import Cell
from schedsvc.compute.numa.guest import Guest, Shape
from schedsvc.compute.numa.room import Ratios, lack, page_size
from schedsvc.compute.numa.search import TooHard

MAX_PERMUTATIONS = 2000

Seats = list[tuple[Cell, Shape]]


def can_mislead(guest: Guest) -> bool:
    """Neither habit matters if the cells are all alike and their page size is settled."""
    return len(set(guest.shapes)) > 1 or (guest.shapes[0].page_kb or 0) < 0


def rehearse(
    cells: Sequence[Cell], guest: Guest, ratios: Ratios | None, accepts: Callable[[int], bool]
) -> Seats | None:
    """Where the compute node would put each guest cell, rightly or not."""
    shapes, ids = list(guest.shapes), list(guest.ids)
    verdicts: dict[tuple[int, int], bool] = {}

    def seems_to_fit(index: int, cell: Cell) -> bool:
        key = (cell.id, ids[index])
        if key not in verdicts:
            if size := page_size(cell, shapes[index]):
                shapes[index] = shapes[index]._replace(page_kb=size)
            verdicts[key] = lack(cell, shapes[index], ratios) is None
            # A mixed cell takes the id once it is pinned, before its shared CPUs meet the ratios.
            if not verdicts[key] and shapes[index].pins and lack(cell, shapes[index], None) is None:
                ids[index] = cell.id
        if verdicts[key]:
            ids[index] = cell.id
        return verdicts[key]

    for count, places in enumerate(permutations(range(len(cells)), len(shapes))):
        if count == MAX_PERMUTATIONS:
            raise TooHard
        fitting = all(seems_to_fit(index, cells[place]) for index, place in enumerate(places))
        if fitting and accepts(sum(1 << place for place in places)):
            return [(cells[place], shape) for place, shape in zip(places, shapes, strict=True)]
    return None
