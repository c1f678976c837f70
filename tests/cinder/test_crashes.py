"""The daemon dies, or loses its broker or database, at a chosen step."""

import signal

import pytest

from tests.lab.basics import wait_for
from tests.lab.cinder import messages
from tests.lab.cinder.rig import BACKEND, BACKEND_QUEUE, POOL, ids
from tests.lab.faults import STRUCK, Fault

LINK = "schedsvc.rpc.rabbit:RequestLink"
VICTIM = "the-marked-request"
STEPS = {
    "received": Fault("schedsvc.service.loop:SchedulingLoop.receive", matching=VICTIM),
    "decoded": Fault("schedsvc.cinder.operations.create:CreateVolume.decode", "after", matching=VICTIM),
    "decided": Fault("schedsvc.cinder.scheduling:decide", "after", matching=VICTIM),
    "written": Fault("schedsvc.cinder.cycle:Cycle.place", "after"),
    "committed": Fault("schedsvc.service.loop:SchedulingLoop._finish", matching=VICTIM),
    "published": Fault(f"{LINK}.publish", "after", matching=VICTIM),
    "acknowledged": Fault(f"{LINK}.acknowledge", "after"),
    "sent": Fault(f"{LINK}.commit", "after"),
}


@pytest.mark.parametrize("step", STEPS)
def test_a_kill_at_any_step_ends_in_one_cast_and_one_claim(rig, step):
    doomed = rig.start(free=10, faults=[STEPS[step]])
    volumes = rig.create(size=10, hints={"note": VICTIM})
    assert doomed.wait() == -signal.SIGKILL
    assert rig.casts() == (ids(volumes) if step == "sent" else [])
    survivor = rig.scheduler(name="scheduler2")
    rig.await_casts(volumes)
    assert survivor.stop() == 0
    assert (rig.casts(), rig.waiting()) == (ids(volumes), 0)
    assert rig.rows.state(volumes[0]) == ("creating", POOL)
    assert rig.rows.one("schedsvc_claims").amounts == '{"gb": 10}'


@pytest.mark.parametrize(
    "step",
    [
        pytest.param("decoded", marks=pytest.mark.drill),
        "decided",
        pytest.param("published", marks=pytest.mark.drill),
    ],
)
def test_a_message_that_always_kills_is_set_aside_and_its_neighbours_are_not(rig, step):
    rig.start().stop()
    neighbours = rig.create(3)
    (poison,) = rig.create(hints={"note": VICTIM})
    neighbours += rig.create(3)
    scheduler, deaths = rig.scheduler(faults=[STEPS[step]], wait=False), 0
    while wait_for("a death or a verdict", lambda: not scheduler.running or rig.rows.told(poison)) is True:
        deaths += 1
        assert deaths <= 4
        scheduler.start()
    rig.await_casts(neighbours)
    scheduler.wait_for_log("it crashed the scheduler 3 times")
    assert scheduler.stop() == 0
    assert (rig.casts(), rig.waiting()) == (ids(neighbours), 0)
    assert (rig.rows.state(poison), rig.rows.told(poison)) == (("error", None), ["VOLUME_VOLUME_001_001"])
    assert sorted(claim.resource_id for claim in rig.rows.all("schedsvc_claims")) == ids(neighbours)


def test_a_connection_lost_before_the_commit_is_no_cause_for_doubt(rig):
    scheduler = rig.start(faults=[Fault(f"{LINK}.publish", "after", "disconnect")])
    volumes = rig.create()
    rig.await_casts(volumes)
    assert STRUCK in scheduler.log()
    assert (scheduler.stop(), rig.casts(), rig.waiting()) == (0, ids(volumes), 0)


def test_a_broker_that_keeps_the_cast_and_forgets_the_acknowledgement_gets_no_second_cast(rig):
    faults = [Fault(f"{LINK}.acknowledge", action="skip"), Fault(f"{LINK}.commit", "after", "disconnect")]
    scheduler = rig.start(faults=faults)
    volumes = rig.create()
    wait_for("the cast, and the call behind it", lambda: rig.waiting(BACKEND_QUEUE) >= 2)
    rig.rows.change("workers", {}, service_id=rig.rows.one("services", host=BACKEND).id)
    scheduler.wait_for_log("it has been placed already")
    assert (scheduler.stop(), rig.casts(), rig.waiting()) == (0, ids(volumes), 0)
    assert rig.rows.state(volumes[0]) == ("creating", POOL)


def test_only_a_volume_whose_cast_surely_reached_no_queue_is_failed(rig):
    impatient = {"oslo_messaging_rabbit": {"kombu_missing_consumer_retry_timeout": 1}}
    scheduler = rig.start({"schedsvc": {"lost_request_timeout": 1}}, impatient)
    queued, never_sent = *rig.create(), rig.rows.new_volume()
    for volume in (queued, never_sent):
        scheduler.wait_for_log(f"Volume {volume['id']} has waited over 1 s")
    rig.await_casts([queued])
    with rig.channel() as channel:
        channel.queue_delete(BACKEND_QUEUE)
    (undeliverable,) = rig.create()
    rig.await_status(undeliverable, "error")
    assert rig.rows.told(undeliverable) == ["VOLUME_VOLUME_001_001"]
    assert [rig.rows.state(each) for each in (queued, never_sent)] == [("creating", POOL), ("creating", None)]
    assert rig.rows.one("schedsvc_claims").resource_id == queued["id"]


def test_requests_are_held_through_an_outage_of_the_database(rig, mariadb):
    scheduler = rig.start()
    volumes = rig.rows.new_volumes(10)
    with mariadb.away():
        rig.publish(map(messages.create_volume, volumes))
        scheduler.wait_for_log("Holding requests until the database is back")
        second = rig.scheduler(name="scheduler2", wait=False)
        second.wait_for_log("Waiting for the database")
        assert rig.waiting() == 0
    rig.await_casts(volumes)
    second.wait_for_log("Ready")
    assert rig.casts() == ids(volumes)
    assert {row.event for row in rig.rows.all("schedsvc_journal")} <= {"daemon running"}
