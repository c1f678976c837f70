"""Put assignments into an order in which each can be made, and group them into waves."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence

from schedsvc.planner.cloud import Cloud
from schedsvc.planner.packing import Assignment
from schedsvc.planner.plan import Move


def _make_in_turn(cloud: Cloud, assignments: Sequence[Assignment]) -> list[Assignment]:
    """Make the moves that can be made. Arrivals wait for a host's departures, as the search assumed."""
    waiting, made = list(assignments), []
    leaving = Counter(cloud.home.get(each.resident) for each in waiting)

    def make(assignment: Assignment) -> bool:
        resident, host = assignment
        if cloud.add(resident, host):
            return False
        if resident in cloud.home:
            leaving[cloud.home[resident]] -= 1
            cloud.finish(resident, host)
        made.append(assignment)
        return True

    while waiting:
        before = len(made)
        blocked = {host for host, departures in leaving.items() if departures}
        waiting = [each for each in waiting if each.host in blocked or not make(each)]
        if len(made) == before:
            # The rest wait for each other, so one must use room that is free already.
            if (first := next(filter(make, waiting), None)) is None:
                break
            waiting.remove(first)
    return made


def _largest_hardware_first(assignment: Assignment) -> list[float]:
    shape = assignment.resident.shape
    return list((-shape.demand).tolist()) if shape.hardware else []


def in_order(
    cloud: Cloud, assignments: Sequence[Assignment], optional: Collection[object] = ()
) -> list[Assignment]:
    """Return the assignments that can be made, in order, without the `optional` residents that can stay."""
    homes = {each.resident: cloud.home[each.resident] for each in assignments if each.resident in optional}
    # Servers with different NUMA topologies arrive in different waves, so equal ones are kept together.
    grouped = sorted(assignments, key=_largest_hardware_first)
    for order in (grouped, assignments):
        with cloud.journal.trial():
            made = _make_in_turn(cloud, order)
            could_stay = {each for each, home in homes.items() if cloud.with_room(each.shape)[home]}
        if len(made) == len(assignments):
            break
    for assignment in [each for each in reversed(made) if each.resident in could_stay]:
        kept = set(made) - {assignment}
        with cloud.journal.trial():
            without = _make_in_turn(cloud, [each for each in order if each in kept])
        if len(without) == len(kept):
            made = without
    return made


def _locks(cloud: Cloud, assignment: Assignment) -> dict[Hashable, object]:
    """Return what the move depends on. Moves that share a key keep their order.

    They also share a wave only if their values are equal, since otherwise their order would matter.
    """
    resident, host = assignment
    locks: dict[Hashable, object] = {("to", host): None, resident.id: object()}
    locks.update({peer: "stays" for peer in resident.hinted if peer != resident.id})
    if group := resident.group:
        locks[group] = object() if group.policy == "affinity" else None
    if resident.shape.hardware:
        # The cells that Nova gives a server depend on what arrived and left before it.
        locks["hardware", cloud.home[resident]] = "leaving"
        locks["hardware", host] = cloud.arrival_kind(resident, host)
    return locks


def _start(cloud: Cloud, waiting: Sequence[Assignment]) -> tuple[list[Assignment], list[Assignment]]:
    """Start every move that can run beside those before it. Return those, and the others."""
    started, deferred = [], []
    held: dict[Hashable, object] = {}
    for assignment in waiting:
        locks = _locks(cloud, assignment)
        is_free = all(held.get(key, value) == value for key, value in locks.items())
        if is_free and not cloud.add(*assignment, moving=True):
            started.append(assignment)
            held.update(locks)
        else:
            deferred.append(assignment)
            held.update({key: object() for key in locks})
    return started, deferred


def next_wave(cloud: Cloud, waiting: Sequence[Assignment]) -> tuple[list[Move], list[Assignment]]:
    """Make the moves that can run at once, each holding its room on both hosts. Also return the others."""
    started, deferred = _start(cloud, waiting)
    while deferred and not started:
        # Only a filter that prefers a fuller host can reject the first move. It is then left out.
        started, deferred = _start(cloud, deferred[1:])
    moves = []
    for resident, host in started:
        source, method = cloud.hosts[cloud.home[resident]].name, cloud.method(resident, host)

        moves.append(
            Move(
                resident.id,
                source,
                cloud.hosts[host].name,
                method,
                resident.shape.label,
                cloud.is_locked(resident),
            )
        )
    for assignment in started:
        cloud.finish(*assignment)
    return moves, deferred
