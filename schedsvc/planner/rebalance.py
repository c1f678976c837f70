"""Plan moves that make the fullest hosts less full, and that keep soft group policies better."""

import math

import numpy as np

from schedsvc.engine.fleet import Floats
from schedsvc.planner.builder import PlanBuilder
from schedsvc.planner.cloud import Cloud, Group, Resident
from schedsvc.planner.levels import Levels
from schedsvc.planner.packing import Assignment
from schedsvc.planner.plan import Plan

# A migration disturbs a tenant, so it is made only to a host that stays this much below its source.
_LEAST_GAP = 0.02
# A host within this much of the average is left alone.
_TOLERANCE = 0.05
_ROOMY = 0.5
_SIGNS = {"soft-anti-affinity": 1, "soft-affinity": -1}


def _policy_costs(cloud: Cloud, resident: Resident) -> Floats:
    """Return for each host how many more pairs of the resident's group would be against its soft policy."""
    if not (resident.group and (sign := _SIGNS.get(resident.group.policy))):
        return np.zeros(len(cloud.hosts))
    members = cloud.members_by_host(resident)
    return np.asarray(sign * (members - members[cloud.home[resident]]))


def _pairs_against_policy(cloud: Cloud, group: Group) -> int:
    hosts = np.unique([cloud.home[member] for member in group.members], return_counts=True)[1]
    together = sum(math.comb(count, 2) for count in hosts.tolist())
    return together if _SIGNS[group.policy] > 0 else math.comb(len(group.members), 2) - together


class _Balancer:
    def __init__(self, cloud: Cloud, levels: Levels, max_moves: float) -> None:
        self._cloud, self._levels, self._max_moves = cloud, levels, max_moves
        self.moves: dict[Resident, int] = {}

    def _may_move(self, resident: Resident) -> bool:
        return (
            len(self.moves) < self._max_moves
            and resident not in self.moves
            and not self._cloud.pinned(resident)
        )

    def _move_to_best(self, resident: Resident, scores: Floats) -> bool:
        """Move the resident to the host with the lowest finite score that the filters accept."""
        cloud = self._cloud
        hosts = np.flatnonzero(
            cloud.destinations(resident) & cloud.with_room(resident.shape) & np.isfinite(scores)
        )
        for host in hosts[np.argsort(scores[hosts], kind="stable")].tolist():
            if not cloud.add(resident, host):
                self._levels.note_move(resident, cloud.home[resident], host)
                cloud.finish(resident, host)
                self.moves[resident] = host
                return True
        return False

    def keep_policy(self, group: Group, ceiling: float) -> None:
        cloud = self._cloud
        # The members that gain most move first, so that a soft-affinity group gathers where most of it is.
        for member in sorted(group.members, key=lambda member: _policy_costs(cloud, member).min()):
            if self._may_move(member):
                costs, after = _policy_costs(cloud, member), self._levels.with_resident(member)
                self._move_to_best(
                    member, np.where((costs < 0) & (after <= ceiling), costs + after / 2, np.inf)
                )

    def relieve(self, host: int, now: float) -> bool:
        """Make the move off the host that leaves the fuller of the two hosts least full."""
        cloud, options = self._cloud, []
        distinct = {(r.shape, r.group, r.hinted): r for r in cloud.on[host] if self._may_move(r)}
        for resident in distinct.values():
            source, after = (
                self._levels.without_resident(resident, host),
                self._levels.with_resident(resident),
            )
            allowed = (
                cloud.destinations(resident) & cloud.with_room(resident.shape) & (after < now - _LEAST_GAP)
            )
            allowed &= _policy_costs(cloud, resident) <= 0
            if source < now and allowed.any():
                scores = np.where(allowed, after, np.inf)
                options.append((max(source, scores.min()), resident, scores))
        options.sort(key=lambda option: option[0])
        return any(self._move_to_best(resident, scores) for _, resident, scores in options)

    def level(self) -> None:
        known, start = self._levels.known, self._levels.now()
        unfinished, zones = known.copy(), np.array([host.zone for host in self._cloud.hosts])
        # Residents may be tied to their zone, so a host counts as full by the lower of two averages.
        averages = np.full(len(zones), start[known].mean())
        for zone in set(zones[known]):
            in_zone = (zones == zone) & known
            averages[in_zone] = np.minimum(averages[in_zone], start[in_zone].mean())
        while len(self.moves) < self._max_moves:
            now = self._levels.now()
            if not (full := unfinished & (now > averages + _TOLERANCE)).any():
                return
            host = int(np.where(full, now, -1).argmax())
            unfinished[host] = self.relieve(host, float(now[host]))


def plan(cloud: Cloud, max_moves: int | None = None, by: Levels | None = None) -> Plan:
    builder, levels = PlanBuilder(cloud, "rebalance"), by or Levels(cloud)
    groups = list(dict.fromkeys(r.group for r in cloud.home if r.group and r.group.policy in _SIGNS))

    def state() -> tuple[float, int]:
        fullest = float(levels.now()[levels.known].max(initial=0))
        return fullest, sum(_pairs_against_policy(cloud, group) for group in groups)

    fullest_before, pairs_before = state()
    with cloud.journal.trial():
        balancer = _Balancer(cloud, levels, math.inf if max_moves is None else max_moves)
        if levels.known.any():
            balancer.level()
        # A move for a soft policy never makes a new fullest host, unless all hosts have plenty of room.
        ceiling = max(state()[0], _ROOMY)
        for group in groups:
            if _pairs_against_policy(cloud, group):
                balancer.keep_policy(group, ceiling)
    builder.add_waves([Assignment(*move) for move in balancer.moves.items()])
    fullest, pairs = state()
    summary = f"The {levels.adjective} {cloud.host_noun} goes from {fullest_before:.0%} to {fullest:.0%}."
    if pairs_before:
        summary += f" Pairs of servers against a soft group policy go from {pairs_before:,} to {pairs:,}."
    return builder.build(summary)
