"""Choose which residents of one host to move away, so that another fits there."""

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from schedsvc.engine.fleet import Floats, Rows
from schedsvc.planner.cloud import Resident

# Every subset of this many residents is considered.
_MAX_COMBINED = 9
_OPTIONS_PER_HOST = 3


class Candidate(NamedTuple):
    resident: Resident
    cost: float
    is_extra_move: bool
    is_rival: bool
    """It is in the arriving server's anti-affinity group."""
    competes: bool
    """It is a rival, or it too uses NUMA cells or devices."""


@cache
def _subsets(size: int) -> Floats:
    return np.array(list(product((0, 1), repeat=size))[1:], dtype=np.float64)


def _covering(demands: Floats, costs: Floats, lacking: Floats) -> list[int]:
    """Return residents that together free what is lacking, chosen greedily by their use for their cost."""
    chosen: list[int] = []
    left = lacking.copy()
    while (left > 0).any():
        gains = (np.minimum(demands, left) / np.maximum(lacking, 1)).sum(axis=1) / costs
        gains[chosen] = 0
        if not gains.any():
            return []
        chosen.append(int(gains.argmax()))
        left = np.maximum(left - demands[chosen[-1]], 0)
    return chosen


def cheapest(
    candidates: Sequence[Candidate], rows: Rows, lacking: Floats, extra_moves: int, dice: np.random.Generator
) -> list[tuple[float, list[Resident]]]:
    """Return a few cheap sets of residents, with their costs, whose leaving frees what is lacking."""
    if not candidates:
        return []
    demands = np.array([each.resident.shape.demand for each in candidates])[:, rows]
    costs = np.array([each.cost for each in candidates]) + 0.2 * dice.random(len(candidates)) + 1e-9
    flags = np.array([(each.is_extra_move, each.is_rival, each.competes) for each in candidates], np.float64)
    picked = list(range(len(candidates)))
    if len(picked) > _MAX_COMBINED:
        cover = _covering(demands, costs, lacking)
        if len(cover) > _MAX_COMBINED:
            within_limit = flags[cover, 0].sum() <= extra_moves
            return [(float(costs[cover].sum()), [candidates[i].resident for i in cover])] * bool(within_limit)
        alone = np.flatnonzero((demands >= lacking).all(axis=1))
        promising = [*cover, *np.flatnonzero(flags[:, 1]), *alone[np.argsort(costs[alone])][:2]]
        picked = list(dict.fromkeys([*promising, *dice.permutation(len(candidates))]))[:_MAX_COMBINED]
    subsets = _subsets(len(picked))
    extra, rivals, competing = (subsets @ flags[picked]).T
    allowed = (subsets @ demands[picked] >= lacking).all(axis=1) & (extra <= extra_moves)
    totals = subsets @ costs[picked]
    # Where enough is free, a filter is in the way, and then only those that compete for the host can help.
    if flags[:, 1].any() or (flags[:, 2].any() and not lacking.any()):
        totals += 10 * ((rivals if flags[:, 1].any() else competing) == 0)
    best = np.flatnonzero(allowed)
    return [
        (float(totals[index]), [candidates[picked[i]].resident for i in np.flatnonzero(subsets[index])])
        for index in best[np.argsort(totals[best])][:_OPTIONS_PER_HOST]
    ]


def can_be_ordered(moves: Sequence[tuple[Resident, int, int]], free_after_leaving: Floats) -> bool:
    """Return whether these moves, each from a host to a host, can be made one after another.

    They cannot if residents change places while no host has room to take one before another has left.
    """
    free = free_after_leaving.copy()
    for resident, source, _ in moves:
        free[:, source] -= resident.shape.demand
    waiting = list(moves)
    while waiting:
        sources = {source for _, source, _ in waiting}
        for move in waiting:
            resident, source, destination = move
            shape = resident.shape
            has_room = (free[shape.rows, destination] >= shape.demand[shape.rows]).all()
            if destination not in sources or (resident.is_plain and has_room):
                free[:, destination] -= shape.demand
                free[:, source] += shape.demand
                waiting.remove(move)
                break
        else:
            return False
    return True
