"""Tell from Nova's rows how far a server has got."""

import enum
from datetime import datetime, timedelta

from schedsvc.nova.reservations import Reservation
from schedsvc.nova.servers import Server

# A caller other than the conductor may place a server that Nova never hears of.
_UNKNOWN_SERVER = timedelta(seconds=10)
# As long as a conductor waits for a reply. After that nothing will come of the request.
_STUCK_BUILD = timedelta(minutes=30)
AWAITING_A_HOST = ("resize_prep", "migrating", "rebuilding", "unshelving")


class Progress(enum.Enum):
    GOING_ON = enum.auto()
    COUNTED = enum.auto()
    """Still moving, but the destination's own figures include it."""
    LANDED = enum.auto()
    FAILED = enum.auto()
    LOST_TRACK = enum.auto()
    """The reservation can go, but the allocation may be somebody else's by now."""


def judge(reservation: Reservation, server: Server, now: datetime) -> Progress:
    age = now - reservation.claim.created_at
    if server.gone and not server.unsure:
        return Progress.FAILED
    if server.exists and reservation.is_move:
        return _judge_move(reservation, server, age)
    # A compute sets the host first, then updates its own row, and only then moves to the next task.
    if server.host and (server.vm_state != "building" or server.task_state not in (None, "scheduling")):
        return Progress.LANDED
    if server.vm_state == "error":
        return Progress.FAILED
    known = server.mapped or server.exists or server.unsure
    return Progress.LOST_TRACK if age > (_STUCK_BUILD if known else _UNKNOWN_SERVER) else Progress.GOING_ON


def _judge_move(reservation: Reservation, server: Server, age: timedelta) -> Progress:
    node, here = reservation.intent.node, is_at_destination(reservation, server)
    if server.task_state is None:
        if here:
            return Progress.LANDED
        # An evacuation clears the task first and sets the host after, so only its migration tells.
        if server.moving_to != node and server.move_type != "evacuation":
            return Progress.FAILED
        if age > _STUCK_BUILD:
            return Progress.LOST_TRACK
    if server.moving_to not in (None, node) and server.move_type in ("resize", "migration"):
        return Progress.LOST_TRACK
    counted = server.moving_to == node or (here and server.task_state == "spawning")
    return Progress.COUNTED if counted else Progress.GOING_ON


def is_at_destination(reservation: Reservation, server: Server) -> bool:
    return (server.host, server.node) == (reservation.intent.host, reservation.intent.node)


def is_on_its_way(reservation: Reservation, server: Server | None) -> bool:
    """Whether to count the server at its destination. `server` may have been read before it landed."""
    if reservation.intent.abandoned or (server is not None and server.gone):
        return False
    if server is None:
        return True
    if reservation.is_move:
        return reservation.intent.landed_at is None or server.task_state is not None
    return server.host is None and server.vm_state != "error"


def awaits_a_host(server: Server, is_move: bool) -> bool:
    """False once the conductor has given up on the call, or has had its answer."""
    if server.gone:
        return False
    if not server.exists:
        return True
    return server.task_state in AWAITING_A_HOST if is_move else not server.host and server.vm_state != "error"
