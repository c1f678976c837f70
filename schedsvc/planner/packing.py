"""Choose destinations for many residents together.

Each resident first goes directly to a host with room. One that fits nowhere takes the place of others, which
are then placed in the same way. A resident that often fails to fit becomes costly to evict, which keeps the
search from going in circles. This is Nagata and Bräysy's guided ejection search.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from schedsvc.engine.fleet import Floats, Mask, Rows
from schedsvc.planner import evictions
from schedsvc.planner.cloud import Cloud, Resident, Shape

_HOSTS_PER_STEP = 16
_EVICTIONS_PER_STEP = 24
# An extra migration costs more than choosing another destination for a resident that moves anyway.
_EXTRA_MOVE_COST, _NO_ROOM_ELSEWHERE_COST = 1.0, 3.0
_SOFT_POLICY_COST = {"soft-anti-affinity": 0.5, "soft-affinity": -0.5}


class Assignment(NamedTuple):
    resident: Resident
    host: int


class Effort(NamedTuple):
    """The limits of one search."""

    extra_moves: int
    """How many residents that could have stayed may be moved out of the way."""
    steps: int


THOROUGH = (
    Effort(0, 400),
    *(Effort(extra, 80) for extra in (1, 2, 3, 5, 8)),
    Effort(20, 150),
    Effort(100, 300),
)
"""Extra moves are allowed only after searches with fewer have failed."""


class Packer:
    """Its assignments are changes to the cloud, and the cloud's journal undoes both together."""

    def __init__(
        self, cloud: Cloud, targets: Mask, expected: Sequence[Resident], spread: bool = False
    ) -> None:
        """With `spread`, residents go to the emptiest hosts, and otherwise where they fit most closely."""
        self.cloud, self.targets, self.spread = cloud, targets, spread
        self.max_moves: int | None = None
        self.penalty = np.zeros(len(cloud.hosts))
        """A host with a higher penalty is used only if no host with a lower one has room."""
        self.steps_left = 4000 + 10 * len(expected)
        self.assigned: dict[Resident, tuple[int, int]] = {}
        """Each resident's destination, and a number that gives the order of arrival."""
        self.displaced: dict[Resident, int] = {}
        """The home of each resident that moves only to make room."""
        self._assigned_load = np.zeros_like(cloud.free)
        self._serials, self._dice = count(), np.random.default_rng(0)
        self._failures: Counter[Resident] = Counter()
        self._is_pinned: dict[Resident, bool] = {}
        self._weights = _scarcity(cloud, targets, expected)
        special = [row for row in range(len(cloud.resources)) if row not in cloud.main_rows]
        self._has_special = np.asarray(cloud.limited[special].any(axis=0), dtype=np.float64)

    def size(self, shape: Shape) -> float:
        return float(shape.demand @ self._weights)

    def assignments(self) -> list[Assignment]:
        in_order = sorted(self.assigned.items(), key=lambda item: item[1][1])
        return [Assignment(resident, host) for resident, (host, _) in in_order]

    def hardest_first(self, residents: Sequence[Resident]) -> list[Resident]:
        choices = {
            shape: int(
                np.count_nonzero(self.cloud.eligible(shape) & self.targets & self.cloud.with_room(shape))
            )
            for shape in {resident.shape for resident in residents}
        }
        return sorted(
            residents, key=lambda r: (bool(r.hinted), choices[r.shape], -self.size(r.shape), r.is_plain)
        )

    def _preference(self, resident: Resident, hosts: Rows) -> Floats:
        """Return a score for each host, lower being better."""
        cloud, shape = self.cloud, resident.shape
        if not self.spread:
            left = np.maximum(cloud.free[:, hosts] - shape.demand[:, None], 0) * cloud.limited[:, hosts]
            return np.asarray(self._weights @ left)
        # Hosts with devices or other special resources are kept for the requests that need them.
        scores = cloud.utilisation(hosts, shape.demand) + self._has_special[hosts]
        if resident.group and (cost := _SOFT_POLICY_COST.get(resident.group.policy)):
            scores += cost * cloud.members_by_host(resident)[hosts]
        return np.asarray(scores)

    def _best_first(self, resident: Resident) -> Iterator[int]:
        cloud = self.cloud
        hosts = np.flatnonzero(cloud.destinations(resident) & self.targets & cloud.with_room(resident.shape))
        if len(hosts):
            scores = self._preference(resident, hosts)
            scores += self.penalty[hosts] * (np.ptp(scores) + 1)
            yield int(hosts[best := scores.argmin()])
            yield from (int(hosts[index]) for index in np.argsort(scores, kind="stable") if index != best)

    def _assign(self, resident: Resident, host: int) -> bool:
        journal = self.cloud.journal
        mark = journal.mark()
        if self.cloud.add(resident, host):
            return False
        if (home := self.cloud.home.get(resident)) in self.cloud.hosts_of[resident]:
            # This frees what it holds on a sharing provider, for the residents that move after it.
            self.cloud.remove(resident, home)
        journal.set(self.assigned, resident, (host, next(self._serials)))
        journal.add_to_column(self._assigned_load, host, resident.shape.demand)
        if resident in self.displaced and host in self.displaced.values() and not self._can_be_ordered():
            journal.undo(mark)
            return False
        return True

    def _can_be_ordered(self) -> bool:
        moves = [
            (each, home, self.assigned[each][0])
            for each, home in self.displaced.items()
            if each in self.assigned
        ]
        return evictions.can_be_ordered(moves, self.cloud.free + self._assigned_load)

    def _evict(self, resident: Resident, host: int) -> None:
        journal = self.cloud.journal
        self.cloud.remove(resident, host)
        if resident in self.assigned:
            journal.discard(self.assigned, resident)
            journal.add_to_column(self._assigned_load, host, -resident.shape.demand)
        else:
            journal.set(self.displaced, resident, host)

    def _moves_left(self) -> float:
        if self.max_moves is None:
            return np.inf
        return self.max_moves - sum(resident in self.cloud.home for resident in self.assigned)

    def place_directly(self, resident: Resident) -> bool:
        if resident in self.cloud.home and self._moves_left() < 1:
            return False
        return any(self._assign(resident, host) for host in self._best_first(resident))

    def place(self, resident: Resident, effort: Effort) -> bool:
        """Place a resident, by rearranging others if need be. If that fails, nothing is changed."""
        journal, steps = self.cloud.journal, effort.steps
        spare_moves = self._moves_left() - (resident in self.cloud.home)
        if spare_moves < 0 or not self._has_total_room([resident], any_host=effort.extra_moves > 0):
            return False
        limit = len(self.displaced) + int(min(effort.extra_moves, spare_moves))
        mark, waiting = journal.mark(), [resident]
        self._failures.clear()
        while waiting:
            current = waiting.pop()
            if any(self._assign(current, host) for host in self._best_first(current)):
                continue
            self._failures[current] += 1
            steps, self.steps_left = steps - 1, self.steps_left - 1
            is_over = min(steps, self.steps_left) < 0
            evicted = None if is_over else self._take_place_of_others(current, limit - len(self.displaced))
            if evicted is not None:
                waiting += sorted(evicted, key=lambda other: self.size(other.shape))
                continue
            is_first_step = journal.mark() == mark
            journal.undo(mark)
            if is_over or (is_first_step and self._failures[resident] > 3):
                return False
            waiting = [resident]
        return True

    def _has_total_room(self, residents: Sequence[Resident], any_host: bool) -> bool:
        """Return whether there would be room if all free capacity were in one place."""
        cloud = self.cloud
        by_mask: dict[int, list[Shape]] = {0: [resident.shape for resident in residents]}
        masks = {0: self.targets}
        for resident in () if any_host else residents:
            masks.setdefault(id(mask := cloud.eligible(resident.shape)), mask)
            by_mask.setdefault(id(mask), []).append(resident.shape)
        for key, shapes in by_mask.items():
            hosts = masks[key] & self.targets
            # Residents that move anyway can be given other destinations, outside these hosts.
            free = cloud.free[:, hosts] + (self._assigned_load[:, hosts] if key else 0)
            if (np.maximum(free, 0).sum(axis=1) < sum(shape.demand for shape in shapes)).any():
                return False
        return True

    def _take_place_of_others(self, resident: Resident, extra_moves: int) -> Sequence[Resident] | None:
        cloud, rows = self.cloud, resident.shape.rows
        hosts = np.flatnonzero(cloud.destinations(resident) & self.targets)
        lacking = np.maximum(resident.shape.demand[rows, None] - cloud.free[rows][:, hosts], 0)
        assigned = self._assigned_load[:, hosts]
        by_assigned = np.asarray((assigned[rows] >= lacking).all(axis=0) & assigned.any(axis=0))
        # Hosts that lack little are tried most, but chance lets later steps try others.
        chances = (self._weights[rows] @ lacking + 0.1 * self.size(resident.shape)) * self._dice.random(
            len(hosts)
        )
        order = np.argsort(chances)
        tried = [*order[by_assigned[order]][:_HOSTS_PER_STEP], *order[: _HOSTS_PER_STEP * (extra_moves > 0)]]
        has_room_elsewhere: dict[Shape, Mask] = {}
        options = []
        for index in dict.fromkeys(tried):
            host = int(hosts[index])
            candidates = self._evictable(resident, host, extra_moves > 0, has_room_elsewhere)
            found = evictions.cheapest(candidates, rows, lacking[:, index], extra_moves, self._dice)
            options += [(cost, host, evicted) for cost, evicted in found]
        for _, host, evicted in islice(sorted(options, key=lambda option: option[0]), _EVICTIONS_PER_STEP):
            mark = cloud.journal.mark()
            for other in evicted:
                self._evict(other, host)
            if self._assign(resident, host):
                return evicted
            cloud.journal.undo(mark)
        return None

    def _evictable(
        self, resident: Resident, host: int, may_displace: bool, elsewhere: dict[Shape, Mask]
    ) -> list[evictions.Candidate]:
        cloud, candidates = self.cloud, []
        for other in cloud.on[host]:
            is_extra = other not in self.assigned
            if is_extra and (not may_displace or self.is_pinned(other)):
                continue
            if (shape := other.shape) not in elsewhere:
                elsewhere[shape] = cloud.eligible(shape) & self.targets & cloud.with_room(shape)
            has_room = np.count_nonzero(elsewhere[shape]) > elsewhere[shape][host]
            cost = self._failures[other] + self.size(shape) + _EXTRA_MOVE_COST * is_extra
            cost += 0 if has_room else _NO_ROOM_ELSEWHERE_COST if is_extra else 1
            is_rival = other.group is resident.group and bool(
                other.group and other.group.policy == "anti-affinity"
            )
            needs_same = is_rival or bool(shape.hardware and resident.shape.hardware)
            candidates.append(evictions.Candidate(other, cost, is_extra, is_rival, needs_same))
        return candidates

    def is_pinned(self, resident: Resident) -> bool:
        if resident not in self._is_pinned:
            self._is_pinned[resident] = self.cloud.pinned(resident) is not None
        return self._is_pinned[resident]

    def place_all(self, residents: Sequence[Resident], efforts: Sequence[Effort] = ()) -> list[Resident]:
        """Place as many as possible, and return the others."""
        left = [each for each in self.hardest_first(residents) if not self.place_directly(each)]
        # A server may have been waiting for the one that its same_host hint names.
        left = [each for each in left if not (each.hinted and self.place_directly(each))]
        for effort in efforts:
            failed: set[object] = set()
            for resident in list(left):
                alike = (
                    (resident.shape, id(self.cloud.mismatches(resident)))
                    if resident in self.cloud.home
                    else resident.shape
                )
                kind = alike if resident.is_plain else (alike, resident.group, resident.hinted)
                if kind not in failed and self.place(resident, effort):
                    left.remove(resident)
                else:
                    failed.add(kind)
        return left

    def empty(self, host: int, efforts: Sequence[Effort] = ()) -> bool:
        """Place elsewhere all that is on the host or assigned to it. If that fails, nothing is changed."""
        residents, journal = self.cloud.on[host], self.cloud.journal
        mark, was_target = journal.mark(), self.targets[host]
        self.targets[host] = False
        any_host = any(effort.extra_moves for effort in efforts)
        if not any(map(self.is_pinned, residents)) and (
            not residents or self._has_total_room(residents, any_host)
        ):
            for resident in residents:
                if resident in self.assigned:
                    self._evict(resident, host)
            for resident in self.hardest_first(residents):
                if not (self.place_directly(resident) or any(self.place(resident, each) for each in efforts)):
                    break
            else:
                return True
        journal.undo(mark)
        self.targets[host] = was_target
        return False


def _scarcity(cloud: Cloud, targets: Mask, expected: Sequence[Resident]) -> Floats:
    """Return a weight for a unit of each resource. The average resident then has a size of about 1."""
    shapes = Counter(resident.shape for resident in expected)
    needed = sum((shape.demand * number for shape, number in shapes.items()), np.zeros(len(cloud.resources)))
    free = (np.maximum(cloud.free, 0) * cloud.limited)[:, targets].sum(axis=1)
    supply = np.maximum(np.maximum(free, needed), 1)
    weights = needed / supply**2 * cloud.limited.any(axis=1)
    return np.asarray(weights * len(expected) / (float(needed @ weights) or 1))
