"""What Nova's rows mean for a reservation. Only FAILED ever takes a claim back."""

from datetime import datetime, timedelta

import pytest

from schedsvc.nova.progress import judge
from schedsvc.nova.reservations import Intent, Reservation
from schedsvc.nova.servers import Server
from schedsvc.store.claims import Claim

MADE = datetime(2030, 1, 1)


def on(host, task_state=None, vm_state="active", **more):
    return Server(
        mapped=True, exists=True, host=host, node=host, task_state=task_state, vm_state=vm_state, **more
    )


EVACUATING = {"moving_to": "new", "move_type": "evacuation"}


@pytest.mark.parametrize(
    ("work", "server", "seconds", "expected"),
    [
        ("boot", Server(mapped=True), 600, "GOING_ON"),
        ("boot", Server(mapped=True), 3600, "LOST_TRACK"),
        ("boot", Server(), 5, "GOING_ON"),
        ("boot", Server(), 15, "LOST_TRACK"),
        ("boot", Server(mapped=True, gone=True), 1, "FAILED"),
        ("boot", Server(mapped=True, gone=True, unsure=True), 1, "GOING_ON"),
        ("boot", on(None, "scheduling", "building"), 1, "GOING_ON"),
        ("boot", on("new", None, "building"), 1, "GOING_ON"),
        ("boot", on("new", "spawning", "building"), 1, "LANDED"),
        ("boot", on("alternate"), 1, "LANDED"),
        ("boot", on(None, None, "error"), 1, "FAILED"),
        ("move", on("old", "migrating"), 86400, "GOING_ON"),
        ("move", on("old", "migrating", moving_to="new", move_type="live-migration"), 86400, "COUNTED"),
        ("move", on("old", "resize_migrating", moving_to="alternate", move_type="resize"), 1, "LOST_TRACK"),
        ("move", on("new", "spawning", "shelved_offloaded"), 1, "COUNTED"),
        ("move", on("new"), 1, "LANDED"),
        ("move", on("old"), 1, "FAILED"),
        ("move", on("old", **EVACUATING), 1, "COUNTED"),
        ("move", on("old", move_type="evacuation"), 1, "GOING_ON"),
        ("move", on("old", **EVACUATING), 3600, "LOST_TRACK"),
    ],
)
def test_the_verdict(work, server, seconds, expected):
    claim = Claim("nova", "cell", "new", {}, work, "server", "message", MADE)
    intent = Intent("owner", "new", "new", None, 1, {}, {}, {}, [], 60)
    assert judge(Reservation(claim, intent), server, MADE + timedelta(seconds=seconds)).name == expected
