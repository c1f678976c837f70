"""What Nova's rows mean for a reservation, and which of them prove that its allocation is unused."""

from datetime import datetime, timedelta

import pytest

from schedsvc.nova.db.actions import MoveAction
from schedsvc.nova.db.servers import Server
from schedsvc.nova.reservations import progress
from schedsvc.nova.reservations.model import Intent, Reservation
from schedsvc.nova.reservations.progress import why_certainly_unused
from schedsvc.store.claims import Claim

MADE = datetime(2030, 1, 1)
EVACUATING = {"moving_to": "new", "move_type": "evacuation"}
FINISHED, FAILED = MoveAction(finished=True), MoveAction(finished=True, failed=True)
TIMED_OUT = MoveAction(finished=True, failed=True, timed_out=True)


def on(host, task_state=None, vm_state="active", **more):
    return Server(
        mapped=True, exists=True, host=host, node=host, task_state=task_state, vm_state=vm_state, **more
    )


def reservation(work, granted=True):
    claim = Claim("nova", "cell", "new", {}, work, "server", "message", MADE, None, MADE if granted else None)
    return Reservation(
        claim, Intent("owner", "new", "new", None, 1, {}, {}, {}, [], 60, abandoned=not granted)
    )


@pytest.mark.parametrize(
    ("work", "server", "seconds", "expected"),
    [
        ("boot", Server(mapped=True), 600, "GOING_ON"),
        ("boot", Server(mapped=True), 3600, "STOPPED"),
        ("boot", Server(), 5, "GOING_ON"),
        ("boot", Server(), 15, "NOT_NOVAS"),
        ("boot", Server(mapped=True, gone=True), 1, "STOPPED"),
        ("boot", Server(mapped=True, gone=True, unsure=True), 1, "GOING_ON"),
        ("boot", on(None, "scheduling", "building"), 1, "GOING_ON"),
        ("boot", on("new", None, "building"), 1, "GOING_ON"),
        ("boot", on("new", "spawning", "building"), 1, "LANDED"),
        ("boot", on("alternate"), 1, "LANDED"),
        ("boot", on(None, None, "error"), 1, "STOPPED"),
        ("move", on("old", "migrating"), 600, "GOING_ON"),
        ("move", on("old", "migrating"), 86400, "STOPPED"),
        ("move", on("old", "migrating", moving_to="new", move_type="live-migration"), 86400, "COUNTED"),
        ("move", on("old", "resize_migrating", moving_to="alternate", move_type="resize"), 1, "STOPPED"),
        ("move", on("new", "spawning", "shelved_offloaded"), 1, "COUNTED"),
        ("move", on("new"), 1, "LANDED"),
        ("move", on("old"), 1, "STOPPED"),
        ("move", on("old", **EVACUATING), 1, "COUNTED"),
        ("move", on("old", move_type="evacuation"), 1, "STOPPED"),
        ("move", on("old", **EVACUATING), 3600, "STOPPED"),
    ],
)
def test_the_progress(work, server, seconds, expected):
    assert progress.of(reservation(work), server, MADE + timedelta(seconds=seconds)).name == expected


@pytest.mark.parametrize(
    ("work", "granted", "server", "action", "expected"),
    [
        ("boot", True, Server(mapped=True, gone=True), MoveAction(), "deleted"),
        ("boot", True, Server(mapped=True, gone=True, buried=True), MoveAction(), "gave up"),
        ("boot", False, Server(mapped=True), MoveAction(), "before any reply"),
        ("move", True, Server(mapped=True, gone=True), MoveAction(), "deleted"),
        ("move", True, on("old", "rebuilding"), TIMED_OUT, "timed out"),
        ("move", True, on(None, None, "shelved_offloaded"), TIMED_OUT, "timed out"),
        ("move", False, on("old", None, "error"), FAILED, "before any reply"),
    ],
)
def test_these_states_are_final(work, granted, server, action, expected):
    assert expected in why_certainly_unused(reservation(work, granted), server, action)


@pytest.mark.parametrize(
    ("work", "granted", "server", "action"),
    [
        ("boot", True, on(None, None, "error"), MoveAction()),
        ("boot", True, Server(mapped=True), MoveAction()),
        ("boot", True, Server(), MoveAction()),
        ("boot", True, Server(mapped=True, gone=True, unsure=True), MoveAction()),
        ("boot", False, on(None, "scheduling", "building"), MoveAction()),
        ("move", True, on("old", None, "error"), MoveAction()),
        ("move", True, on("old", None, "error"), FINISHED),
        ("move", True, on("old", None, "error"), FAILED),
        ("move", False, on("old", None, "error"), FINISHED),
        ("move", True, on("new"), TIMED_OUT),
        ("move", True, on("old", "rebuilding", **EVACUATING), TIMED_OUT),
        ("move", True, on("old"), MoveAction(finished=True, failed=True, timed_out=True, superseded=True)),
    ],
)
def test_these_states_prove_nothing(work, granted, server, action):
    assert why_certainly_unused(reservation(work, granted), server, action) is None
