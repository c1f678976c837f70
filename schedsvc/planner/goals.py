"""Plans that empty hosts or make room on them: `drain`, `consolidate` and `make-room`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from schedsvc.engine.fleet import Mask
from schedsvc.engine.text import counted
from schedsvc.planner import ordering, reasons
from schedsvc.planner.builder import PlanBuilder
from schedsvc.planner.cloud import Cloud, Resident
from schedsvc.planner.packing import THOROUGH, Assignment, Effort, Packer
from schedsvc.planner.plan import Plan

_CONSOLIDATION_STEPS = 1000
_CONSOLIDATION_EFFORTS = ((Effort(0, 20),), (Effort(0, 60), Effort(2, 30), Effort(6, 30)))


def _place(
    cloud: Cloud, residents: Sequence[Resident], targets: Mask, max_moves: int | None
) -> list[Assignment]:
    """Spread the residents if they all fit that way. Otherwise fill hosts closely, and search."""
    best: list[Assignment] = []
    wanted = set(residents)
    for spread in (True, False):
        with cloud.journal.trial():
            packer = Packer(cloud, targets, residents, spread)
            packer.max_moves = max_moves
            left = packer.place_all(residents, () if spread else THOROUGH)
            if not spread:
                packer.place_all([resident for resident in left if cloud.allow_cold(resident)], THOROUGH)
            assignments, displaced = packer.assignments(), set(packer.displaced)
        if not (spread and left):
            best = ordering.in_order(cloud, assignments, displaced)
            if wanted <= {each.resident for each in best}:
                break
    return best


def drain(cloud: Cloud, hosts: Sequence[int], max_moves: int | None = None) -> Plan:
    builder, targets = PlanBuilder(cloud, "drain"), cloud.usable.copy()
    targets[list(hosts)] = False
    # Under a limit, the hosts with the fewest residents come first, so that some end empty.
    in_turn = sorted(hosts, key=lambda host: len(cloud.on[host]))
    movable = [resident for host in in_turn for resident in cloud.on[host] if not cloud.pinned(resident)]
    builder.add_waves(_place(cloud, movable[:max_moves], targets, max_moves), hosts)
    at_limit = len(builder.plan.moves) == max_moves
    over_limit = set(movable if at_limit else movable[max_moves:] if max_moves is not None else ())
    for resident in (resident for host in hosts for resident in cloud.on[host]):
        why = (
            reasons.OVER_MAX_MOVES if resident in over_limit else reasons.why_stuck(cloud, resident, targets)
        )
        builder.add_stuck(resident, why)
    emptied = sum(not cloud.on[host] for host in hosts)
    return builder.build(f"It empties {emptied:,} of {counted(len(hosts), cloud.host_noun)}.")


def consolidate(cloud: Cloud, max_moves: int | None = None) -> Plan:
    builder = PlanBuilder(cloud, "consolidate")
    in_use = cloud.usable & np.array([bool(residents) for residents in cloud.on.values()], dtype=np.bool_)
    with cloud.journal.trial():
        packer = Packer(cloud, in_use.copy(), list(cloud.home))
        packer.max_moves, packer.steps_left = max_moves, _CONSOLIDATION_STEPS + len(cloud.hosts)
        for efforts in _CONSOLIDATION_EFFORTS:
            # The hosts that hold least are the easiest to empty, and the largest are the best to keep.
            sizes = {
                host: sum(packer.size(r.shape) for r in cloud.on[host])
                for host in np.flatnonzero(packer.targets).tolist()
            }
            for host in sorted(sizes, key=sizes.__getitem__):
                packer.empty(host, efforts)
        emptied = set(np.flatnonzero(in_use & ~packer.targets).tolist())
        assignments = packer.assignments()
        optional = {resident for resident, home in packer.displaced.items() if home not in emptied}
    sequence = ordering.in_order(cloud, assignments, optional)
    moved = {each.resident for each in sequence}
    builder.add_waves(sequence, [host for host in emptied if moved.issuperset(cloud.on[host])])
    before, after = sum(in_use), sum(bool(cloud.on[host]) for host in np.flatnonzero(in_use).tolist())
    return builder.build(f"It empties {before - after:,} of the {counted(before, cloud.host_noun)} in use.")


def make_room(cloud: Cloud, new: Callable[[], Resident], count: int, max_moves: int | None = None) -> Plan:
    """Plan for `count` new residents to fit, each like the one that `new` returns."""
    wanted = new()
    builder, hosts = (
        PlanBuilder(cloud, "make-room"),
        np.flatnonzero(cloud.usable & cloud.eligible(wanted.shape)),
    )

    def fitting() -> int:
        return int(cloud.count_fitting(wanted, hosts)[0].sum())

    if (before := fitting()) < count:
        copies = [new() for _ in range(count)]
        builder.add_waves(_place(cloud, copies, cloud.usable, max_moves))
    if (after := fitting()) < count:
        with cloud.journal.trial():
            Packer(cloud, cloud.usable, [wanted]).place_all(copies[:after])
            why = reasons.why_stuck(cloud, wanted, cloud.usable)
        fix = why.fix + " A higher --max-moves may help too." * (max_moves is not None)
        builder.add_stuck(
            wanted, replace(why, reason=f"Only {after:,} of {count:,} fit. {why.reason}", fix=fix)
        )
    return builder.build(f"Room for {wanted.shape.label} goes from {before:,} to {after:,}.")
