"""Plan for each host to be empty at some point, in few waves and with most residents moving once.

A resident that moves to a host which has been serviced never moves again. So each round empties as many
hosts as the serviced ones have room for, and uses the others only where that would be too slow.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from schedsvc.engine.text import counted
from schedsvc.planner import ordering, reasons
from schedsvc.planner.builder import PlanBuilder
from schedsvc.planner.cloud import Cloud
from schedsvc.planner.packing import THOROUGH, Effort, Packer
from schedsvc.planner.plan import Plan

# Each round empties at least this share of each kind of host. About that share of residents moves twice.
_PACE = 1 / 10
_REARRANGE = (Effort(0, 20),)


def _kinds(cloud: Cloud, host: int) -> set[tuple[int, int]]:
    """Return the distinct sets of destinations that the host's residents have, such as one for each zone."""
    return {(id(cloud.eligible(each.shape)), id(cloud.mismatches(each))) for each in cloud.on[host]}


class _Rounds:
    def __init__(self, cloud: Cloud, hosts: Sequence[int], max_hosts: int | None) -> None:
        self._cloud, self.waiting, self._max_hosts = cloud, list(hosts), max_hosts or len(hosts)
        counts = Counter(kind for host in hosts for kind in _kinds(cloud, host))
        self._pace = {kind: math.ceil(count * _PACE) for kind, count in counts.items()}

    def _scarcest_choice(self, host: int) -> int:
        shapes = {resident.shape for resident in self._cloud.on[host]}
        return min((int(np.count_nonzero(self._cloud.eligible(shape))) for shape in shapes), default=0)

    def choose(self, packer: Packer) -> list[int]:
        """Assign the residents of the next round's hosts, and return those hosts."""
        cloud, chosen, emptied = self._cloud, list[int](), Counter[tuple[int, int]]()
        kinds = {host: _kinds(cloud, host) for host in self.waiting}
        hosts = sorted(self.waiting, key=lambda host: (self._scarcest_choice(host), len(cloud.on[host])))

        def try_to_empty(host: int, efforts: Sequence[Effort]) -> None:
            if len(chosen) < self._max_hosts and host not in chosen and packer.empty(host, efforts):
                chosen.append(host)
                emptied.update(kinds[host])

        packer.targets[hosts] = False
        for host in hosts:
            try_to_empty(host, ())
        others = sorted(set(hosts) - set(chosen))
        packer.targets[others], packer.penalty[others] = cloud.usable[others], 1
        for host in hosts:
            if any(emptied[kind] < self._pace.get(kind, 1) for kind in kinds[host]):
                try_to_empty(host, _REARRANGE)
        packer.spread = False
        for host in hosts:
            if not chosen:
                try_to_empty(host, THOROUGH)
            if not chosen and [resident for resident in cloud.on[host] if cloud.allow_cold(resident)]:
                try_to_empty(host, THOROUGH)
        return chosen


def plan(
    cloud: Cloud, hosts: Sequence[int], max_moves: int | None = None, max_hosts: int | None = None
) -> Plan:
    builder = PlanBuilder(cloud, "maintenance")
    pinned = {
        resident: why for host in hosts for resident in cloud.on[host] if (why := cloud.pinned(resident))
    }
    for resident, why in pinned.items():
        builder.add_stuck(resident, why)
    blocked = {cloud.home[resident] for resident in pinned}
    rounds = _Rounds(cloud, [host for host in hosts if host not in blocked], max_hosts)
    while rounds.waiting:
        with cloud.journal.trial():
            expected = [resident for host in rounds.waiting for resident in cloud.on[host]]
            packer = Packer(cloud, cloud.usable.copy(), expected, spread=True)
            packer.max_moves = None if max_moves is None else max_moves - len(builder.plan.moves)
            chosen = rounds.choose(packer)
            assignments, displaced = packer.assignments(), set(packer.displaced)
        optional = {resident for resident in displaced if cloud.home[resident] not in chosen}
        builder.add_waves(ordering.in_order(cloud, assignments, optional), chosen, together=True)
        if not (emptied := {host for host in chosen if not cloud.on[host]}):
            break
        rounds.waiting = [host for host in rounds.waiting if host not in emptied]
    moves_left = math.inf if max_moves is None else max_moves - len(builder.plan.moves)
    for host in rounds.waiting:
        _list_stuck(cloud, builder, host, len(cloud.on[host]) > moves_left)
    serviced = len(hosts) - len(blocked) - len(rounds.waiting)
    return builder.build(f"It empties {serviced:,} of {counted(len(hosts), cloud.host_noun)} in turn.")


def _list_stuck(cloud: Cloud, builder: PlanBuilder, host: int, is_over_limit: bool) -> None:
    """List the residents that keep a host from being emptied, once as many as possible have been placed."""
    residents, targets = cloud.on[host], cloud.usable & (np.arange(len(cloud.hosts)) != host)
    with cloud.journal.trial():
        left = [resident for resident in residents if cloud.pinned(resident)]
        if not (left or is_over_limit):
            left = Packer(cloud, targets, residents).place_all(residents)
        for resident in left:
            builder.add_stuck(resident, reasons.why_stuck(cloud, resident, targets))
    for resident in () if left else residents:
        builder.add_stuck(resident, reasons.OVER_MAX_MOVES if is_over_limit else reasons.NO_PLAN_FOUND)
