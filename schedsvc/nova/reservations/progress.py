"""Tell from Nova's rows how far a server has got, and whether its allocation is certainly unused."""

import enum
from collections.abc import Collection
from datetime import datetime, timedelta

from schedsvc.nova.db.actions import MoveAction
from schedsvc.nova.db.servers import Server
from schedsvc.nova.reservations.model import Reservation

# A caller other than the conductor may place a server that Nova never hears of.
_UNKNOWN_SERVER = timedelta(seconds=10)
# As long as a conductor waits for a reply.
_STUCK = timedelta(minutes=30)
AWAITING_A_HOST = ("resize_prep", "migrating", "rebuilding", "unshelving")


class Progress(enum.Enum):
    GOING_ON = enum.auto()
    COUNTED = enum.auto()
    """The server is still moving, but the destination's own usage includes it."""
    LANDED = enum.auto()
    STOPPED = enum.auto()
    """The build or move seems to have ended before reaching its host. That alone proves nothing."""
    NOT_NOVAS = enum.auto()
    """Nova has no such server, so the caller is responsible for its allocation."""


def of(reservation: Reservation, server: Server, now: datetime) -> Progress:
    age = now - reservation.claim.created_at
    if server.unsure:
        return Progress.GOING_ON
    if server.gone:
        return Progress.STOPPED
    if not server.exists and reservation.intent.abandoned:
        return Progress.STOPPED
    if not (server.exists or server.mapped):
        return Progress.NOT_NOVAS if age > _UNKNOWN_SERVER else Progress.GOING_ON
    if server.exists and reservation.is_move:
        return _of_move(reservation, server, age)
    # A compute sets the host first, then updates its own row, and only then moves to the next task.
    if server.host and (server.vm_state != "building" or server.task_state not in (None, "scheduling")):
        return Progress.LANDED
    building = server.vm_state in (None, "building")
    return Progress.GOING_ON if building and age <= _STUCK else Progress.STOPPED


def _of_move(reservation: Reservation, server: Server, age: timedelta) -> Progress:
    node, here = reservation.intent.node, is_at_destination(reservation, server)
    if server.task_state is None:
        if here:
            return Progress.LANDED
        # An evacuation clears the task first and sets the host after, so only its migration tells.
        return Progress.COUNTED if server.moving_to == node and age <= _STUCK else Progress.STOPPED
    if server.moving_to == node or (here and server.task_state == "spawning"):
        return Progress.COUNTED
    rescheduled = server.moving_to is not None and server.move_type in ("resize", "migration")
    return Progress.STOPPED if rescheduled or (age > _STUCK and not here) else Progress.GOING_ON


def why_certainly_unused(reservation: Reservation, server: Server, action: MoveAction) -> str | None:
    """Return why nothing can ever use the allocation, or None. Only with a reason is one removed.

    Nova never leaves these states (see docs/reference/guarantees.md), unlike ERROR or a cleared task state.
    """
    if server.unsure:
        return None
    if server.gone:
        return "Nova gave up the build" if server.buried else "the server is deleted"
    if not reservation.is_move:
        never_sent = reservation.intent.abandoned and not server.exists
        return "the call failed before any reply was sent" if never_sent else None
    moved = is_at_destination(reservation, server) or server.moving_to == reservation.intent.node
    if moved or action.superseded:
        return None
    if action.timed_out:
        return "the conductor timed out before our reply reached it"
    if action.failed and not reservation.granted:
        return "the move failed before any reply was sent"
    return None


def describe_state(reservation: Reservation, server: Server) -> str:
    """Describe the server for the operator, who must decide about an allocation that we keep."""
    if not server.exists:
        return "the server has not reached a cell"
    state = (server.vm_state or "unknown").upper() + (f" ({server.task_state})" if server.task_state else "")
    place = f"on {server.host}" if server.host else "with no host"
    return f"its {'move' if reservation.is_move else 'build'} did not finish: the server is {state} {place}"


def is_at_destination(reservation: Reservation, server: Server) -> bool:
    return (server.host, server.node) == (reservation.intent.host, reservation.intent.node)


def is_on_its_way(reservation: Reservation, server: Server | None) -> bool:
    """Return whether to count the server at its destination. `server` may be older than its arrival."""
    intent = reservation.intent
    if intent.abandoned or (server is not None and server.gone):
        return False
    if server is None:
        return intent.kept_because is None
    if not reservation.is_move:
        return server.host is None and server.vm_state != "error"
    if intent.kept_because is not None:
        return server.moving_to == intent.node
    return intent.landed_at is None or server.task_state is not None


def awaits_a_host(server: Server, is_move: bool) -> bool:
    """Return False once the conductor has given up on the call, or has had its reply."""
    if server.gone:
        return False
    if not server.exists:
        return True
    return server.task_state in AWAITING_A_HOST if is_move else not server.host and server.vm_state != "error"


def conductor_has_moved_on(servers: Collection[Server], is_move: bool) -> bool:
    """Return whether the call for these servers has ended. Only then does a new server get its row."""
    if not is_move and any(each.exists or each.buried for each in servers):
        return True
    return not any(awaits_a_host(each, is_move) for each in servers)
