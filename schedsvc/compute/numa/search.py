"""Give each guest cell a host cell of its own.

Host cells are numbered in order of preference, and a set of them is a bit mask. The answer is the one that
trying every permutation in order would reach first, but a branch is entered only if it can be completed.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

MAX_DEAD_ENDS = 20_000


class TooHard(Exception):
    """The search met `MAX_DEAD_ENDS` sets of cells that led nowhere."""


class Quota(NamedTuple):
    """Something that the chosen cells must have between them."""

    wanted: int
    supply: Sequence[int]


def members(cells: int) -> Iterator[int]:
    while cells:
        lowest = cells & -cells
        yield lowest.bit_length() - 1
        cells ^= lowest


def most_placed(options: Sequence[int], taken: int = 0) -> int:
    """The size of a maximum matching. `options` holds, for each guest cell, the host cells that it fits."""
    tenants: dict[int, int] = {}
    vacant = ~taken
    visited = 0

    def settle(guest: int) -> bool:
        nonlocal vacant, visited
        for cell in members(options[guest] & vacant):
            vacant ^= 1 << cell
            tenants[cell] = guest
            return True
        reachable = options[guest] & ~visited
        visited |= reachable
        for cell in members(reachable):
            if settle(tenants[cell]):
                tenants[cell] = guest
                return True
        return False

    for guest in range(len(options)):
        visited = taken
        settle(guest)
    return len(tenants)


def can_meet(quota: Quota, options: Sequence[int], taken: int = 0) -> bool:
    """Whether the taken cells and the richest that the remaining guest cells could use are enough."""
    usable = 0
    for cells in options:
        usable |= cells
    richest = sorted((quota.supply[cell] for cell in members(usable & ~taken)), reverse=True)
    return sum(quota.supply[cell] for cell in members(taken)) + sum(richest[: len(options)]) >= quota.wanted


@dataclass(frozen=True)
class Puzzle:
    options: Sequence[int]
    quotas: Sequence[Quota]
    accepts: Callable[[int], bool]
    """The last word on a complete set of host cells."""
    traits: Sequence[Hashable]
    """Equal for host cells that `quotas` and `accepts` cannot tell apart."""

    def solve(self) -> list[int] | None:
        kinds = [
            (trait, *(cells >> cell & 1 for cells in self.options)) for cell, trait in enumerate(self.traits)
        ]
        return self._extend([], 0, kinds, set())

    def _extend(
        self, chosen: list[int], taken: int, kinds: Sequence[Hashable], dead_ends: set[int]
    ) -> list[int] | None:
        rest = self.options[len(chosen) :]
        if not all(can_meet(quota, rest, taken) for quota in self.quotas):
            return None
        if not rest:
            return chosen if self.accepts(taken) else None
        if most_placed(rest, taken) < len(rest):
            return None
        tried = set()
        for cell in members(rest[0] & ~taken):
            if kinds[cell] in tried:
                continue
            tried.add(kinds[cell])
            # What can follow depends on which cells are taken, not on who took them.
            if (after := taken | 1 << cell) not in dead_ends:
                if found := self._extend([*chosen, cell], after, kinds, dead_ends):
                    return found
                dead_ends.add(after)
                if len(dead_ends) >= MAX_DEAD_ENDS:
                    raise TooHard
        return None
