"""Find the hosts, or groups of hosts, whose residents could not all be restarted elsewhere: N+1."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from schedsvc.engine.fleet import Rows
from schedsvc.planner import reasons
from schedsvc.planner.cloud import Cloud, Reason, Resident, Shape
from schedsvc.planner.packing import Effort, Packer

_SEARCH = (Effort(0, 60),)


@dataclass(frozen=True)
class Loss:
    """A failure that the cloud could not make up for."""

    name: str
    residents: int
    example: str
    """A server or volume that would have nowhere to go."""
    code: str
    reason: str


class Failover:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._roomiest_first = np.argsort(cloud.utilisation(), kind="stable")
        mean = (cloud.capacity * cloud.limited).sum(axis=1) / np.maximum(cloud.limited.sum(axis=1), 1)
        self._per_unit = 1 / np.maximum(mean, 1)
        self._with_room: dict[Hashable, Rows] = {}
        self._keys: dict[tuple[Shape, int], tuple[Hashable, float]] = {}

    def _key(self, resident: Resident) -> tuple[Hashable, float]:
        """Return what decides the hosts that have room for the resident, and its size."""
        cloud, shape = self._cloud, resident.shape
        rules = id(cloud.mismatches(resident))
        if (shape, rules) not in self._keys:
            key = id(eligible := cloud.eligible(shape)), rules, shape.demand.tobytes()
            self._keys[shape, rules] = key, float(shape.demand @ self._per_unit)
            if key not in self._with_room:
                allowed = eligible & cloud.usable & cloud.with_room(shape)
                for mismatch in cloud.mismatches(resident):
                    allowed &= mismatch.allowed
                self._with_room[key] = self._roomiest_first[allowed[self._roomiest_first]]
        return self._keys[shape, rules]

    def _first_fit(self, residents: Sequence[Resident], failed: set[int]) -> Resident | None:
        """Place the hardest first, each on the first host that takes it. Return one that no host takes.

        Unlike a search, this takes no longer in a larger cloud, and it nearly always succeeds.
        """
        cloud, keys = self._cloud, {resident: self._key(resident) for resident in residents}
        full_up_to: dict[Hashable, int] = {}
        with cloud.journal.trial():
            for resident in sorted(residents, key=lambda r: (len(self._with_room[keys[r][0]]), -keys[r][1])):
                key, shape = keys[resident][0], resident.shape
                hosts = self._with_room[key]
                for position in range(full_up_to.get(key, 0), len(hosts)):
                    host = int(hosts[position])
                    if host in failed or (cloud.free[:, host] < shape.demand)[shape.rows].any():
                        full_up_to[key] = full_up_to.get(key, 0) + (full_up_to.get(key, 0) == position)
                    elif not cloud.add(resident, host):
                        break
                else:
                    return resident
        return None

    def _obstacle(self, residents: Sequence[Resident], failed: set[int]) -> tuple[Resident, Reason] | None:
        cloud = self._cloud
        for resident in residents:
            if why := cloud.pinned(resident):
                return resident, why
        if (unplaced := self._first_fit(residents, failed)) is None:
            return None
        targets = cloud.usable.copy()
        targets[list(failed)] = False
        # A resident that fits nowhere even alone makes a search pointless. First-fit tries those first.
        if (why := reasons.why_stuck(cloud, unplaced, targets)) is not reasons.NO_PLAN_FOUND:
            return unplaced, why
        with cloud.journal.trial():
            packer = Packer(cloud, targets, residents)
            packer.steps_left = 200
            left = packer.place_all(residents, _SEARCH)
            return (left[0], reasons.why_stuck(cloud, left[0], targets)) if left else None

    def losses(self, units: Mapping[str, Sequence[int]]) -> Iterator[Loss | None]:
        """Yield for each named set of hosts its `Loss`, or None if the cloud could do without it."""
        for name, hosts in units.items():
            residents = [resident for host in hosts for resident in self._cloud.on[host]]
            obstacle = self._obstacle(residents, set(hosts))
            yield obstacle and Loss(
                name, len(residents), obstacle[0].id, obstacle[1].code, obstacle[1].reason
            )
