"""Assign each guest cell to a different host cell, by backtracking search.

Host cells are indexed in order of preference, and a set of them is a bit mask. The result is the first one
that trying every permutation in order would find, but branches that cannot be completed are pruned.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

MAX_DEAD_ENDS = 20_000


class SearchLimitReached(Exception):
    """A search gave up at its limit, before it knew whether the guest fits."""


class Constraint(NamedTuple):
    """The `per_cell` amounts of the chosen host cells must add up to at least `minimum`."""

    minimum: int
    per_cell: Sequence[int]


def indexes_in(cells: int) -> Iterator[int]:
    while cells:
        lowest = cells & -cells
        yield lowest.bit_length() - 1
        cells ^= lowest


def max_matching(eligible: Sequence[int], taken: int = 0) -> int:
    """Return how many guest cells can each get a host cell. `eligible` has one mask per guest cell."""
    guest_by_cell: dict[int, int] = {}
    unmatched = ~taken
    visited = 0

    def augment(guest: int) -> bool:
        nonlocal unmatched, visited
        for cell in indexes_in(eligible[guest] & unmatched):
            unmatched ^= 1 << cell
            guest_by_cell[cell] = guest
            return True
        reachable = eligible[guest] & ~visited
        visited |= reachable
        for cell in indexes_in(reachable):
            if augment(guest_by_cell[cell]):
                guest_by_cell[cell] = guest
                return True
        return False

    for guest in range(len(eligible)):
        visited = taken
        augment(guest)
    return len(guest_by_cell)


def can_meet(constraint: Constraint, eligible: Sequence[int], taken: int = 0) -> bool:
    """Return whether the taken cells, plus the best ones for the remaining guest cells, are enough."""
    usable = 0
    for cells in eligible:
        usable |= cells
    largest = sorted((constraint.per_cell[cell] for cell in indexes_in(usable & ~taken)), reverse=True)
    so_far = sum(constraint.per_cell[cell] for cell in indexes_in(taken))
    return so_far + sum(largest[: len(eligible)]) >= constraint.minimum


@dataclass(frozen=True)
class CellSearch:
    eligible: Sequence[int]
    constraints: Sequence[Constraint]
    accepts: Callable[[int], bool]
    """The final check, which gets the mask of a complete set of host cells."""
    affinity_keys: Sequence[Hashable]
    """One key per host cell. It is equal for cells that `constraints` and `accepts` treat alike."""

    def solve(self) -> list[int] | None:
        classes = [
            (key, *(cells >> cell & 1 for cells in self.eligible))
            for cell, key in enumerate(self.affinity_keys)
        ]
        return self._extend([], 0, classes, set())

    def _extend(
        self, chosen: list[int], taken: int, classes: Sequence[Hashable], dead_ends: set[int]
    ) -> list[int] | None:
        remaining = self.eligible[len(chosen) :]
        if not all(can_meet(constraint, remaining, taken) for constraint in self.constraints):
            return None
        if not remaining:
            return chosen if self.accepts(taken) else None
        if max_matching(remaining, taken) < len(remaining):
            return None
        tried = set()
        for cell in indexes_in(remaining[0] & ~taken):
            if classes[cell] in tried:
                continue
            tried.add(classes[cell])
            # The rest of the search depends on which host cells are taken, but not on their order.
            if (after := taken | 1 << cell) not in dead_ends:
                if solution := self._extend([*chosen, cell], after, classes, dead_ends):
                    return solution
                dead_ends.add(after)
                if len(dead_ends) >= MAX_DEAD_ENDS:
                    raise SearchLimitReached
        return None
