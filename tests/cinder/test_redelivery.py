"""A request that comes again, and one that never comes."""

import math
from datetime import timedelta

import pytest

from schedsvc.cinder.overdue import OverdueVolumes
from schedsvc.rpc.messages import Outgoing
from schedsvc.store.database import utcnow
from tests.cinder.in_process import InProcessScheduler
from tests.lab.cinder import messages
from tests.lab.cinder.messages import create_volume, pool, report

TO_BACKEND = "cinder-volume.a@lvm.a"


@pytest.fixture
def backend(scheduler):
    return scheduler.backend("a@lvm")


@pytest.fixture
def placed(scheduler, rows, backend):
    volume = rows.new_volume(100)
    request = create_volume(volume)
    assert scheduler.send(request).sent
    return volume, request


def test_a_redelivery_is_finished_by_another_replica_with_one_claim(rows, placed):
    other = InProcessScheduler(rows, host="other")
    assert other.redeliver(placed[1]).cast["to"] == TO_BACKEND
    assert other.claimed() == 100


def test_a_second_request_for_a_placed_volume_is_dropped(scheduler, placed):
    assert not scheduler.send(create_volume(placed[0])).sent
    assert scheduler.claimed() == 100


def test_a_volume_that_its_backend_has_taken_is_never_cast_again(scheduler, rows, backend, placed):
    rows.change("workers", {}, service_id=backend["id"])
    assert not scheduler.redeliver(placed[1]).sent
    assert (rows.state(placed[0]), scheduler.claimed()) == (("creating", "a@lvm#main"), 100)


@pytest.mark.parametrize("stalled", [0, 10, 100], ids="database away for {} s".format)
def test_a_redelivery_waits_for_news_that_its_cast_may_have_gone(scheduler, rows, backend, placed, stalled):
    volume, request = placed
    other = InProcessScheduler(rows, host="other")
    delivery = other.submit(request, redelivered=True, waited=stalled)
    if stalled > 30:
        other.state.heartbeat.note_outage()
    assert other.holds(delivery)
    scheduler.frontend.on_doubt([request["_unique_id"]])
    assert all(other.still_holds(delivery) for _ in range(12))
    rows.change("workers", {}, service_id=backend["id"])
    assert not other.finish(delivery)[0].sent
    assert (rows.state(volume), scheduler.claimed()) == (("creating", "a@lvm#main"), 100)


@pytest.fixture
def in_doubt(scheduler, placed):
    """The request comes back after the broker failed in the middle of its commit."""
    scheduler.frontend.on_doubt([placed[1]["_unique_id"]])
    delivery = scheduler.submit(placed[1], redelivered=True, waited=5)
    assert scheduler.holds(delivery)
    return delivery


def beat(rows, backend, seconds_later):
    at = backend["updated_at"] + timedelta(seconds=seconds_later)
    rows.change("services", {"id": backend["id"]}, updated_at=at)


def test_a_cast_in_doubt_is_sent_again_once_its_backend_has_shown_that_it_never_came(
    scheduler, rows, backend, in_doubt
):
    ((queue, reply),) = scheduler.publisher.calls
    beat(rows, backend, 100)
    assert (queue, scheduler.still_holds(in_doubt)) == (TO_BACKEND, True)
    reply.set_result({})
    assert scheduler.still_holds(in_doubt)
    beat(rows, backend, 159)
    assert scheduler.still_holds(in_doubt)
    beat(rows, backend, 160)
    assert (scheduler.finish(in_doubt)[0].cast["to"], scheduler.claimed()) == (TO_BACKEND, 100)


def test_a_lost_cast_that_must_wait_for_a_backend_is_not_forgotten(scheduler, rows, backend, in_doubt):
    scheduler.publisher.calls[0][1].set_result({})
    assert scheduler.still_holds(in_doubt)
    beat(rows, backend, 60)
    silent = rows.service("silent@lvm")
    scheduler.state.serving_since = math.inf
    assert [scheduler.still_holds(in_doubt), scheduler.still_holds(in_doubt), scheduler.claimed()] == [
        True,
        True,
        0,
    ]
    rows.remove("services", id=silent["id"])
    assert scheduler.finish(in_doubt)[0].cast["to"] == TO_BACKEND


def test_a_call_that_fails_shows_nothing_about_a_cast_in_doubt(scheduler, rows, backend, in_doubt):
    scheduler.publisher.calls[0][1].set_exception(TimeoutError())
    for seconds in (100, 200):
        assert scheduler.still_holds(in_doubt)
        beat(rows, backend, seconds)
    assert scheduler.still_holds(in_doubt)


@pytest.mark.parametrize("step", ["taken", "built", "handed back", "placed again"])
def test_a_cast_in_doubt_that_did_arrive_is_not_sent_again(scheduler, rows, backend, placed, in_doubt, step):
    scheduler.publisher.calls[0][1].set_result({})
    assert scheduler.still_holds(in_doubt)
    if step == "taken":
        rows.change("workers", {}, service_id=backend["id"])
    elif step == "built":
        rows.built(placed[0])
    else:
        rows.change("volumes", {}, host=None)
    if step == "placed again":
        retry = {"num_attempts": 1, "backends": ["a@lvm#main"]}
        assert scheduler.send(create_volume(placed[0], retry=retry)).sent
    beat(rows, backend, 100)
    assert not scheduler.finish(in_doubt)[0].sent


@pytest.mark.parametrize("obstacle", ["a cluster", "a backend that is down", "no answer in time"])
def test_a_doubt_that_cannot_be_resolved_is_left_to_the_operator(scheduler, rows, placed, caplog, obstacle):
    volume, request = placed
    scheduler.frontend.on_doubt([request["_unique_id"]])
    if obstacle == "a cluster":
        rows.change("volumes", {}, cluster_name="pair@lvm#main")
    elif obstacle == "a backend that is down":
        rows.change("services", {"host": "a@lvm"}, updated_at=utcnow() - timedelta(seconds=61))
    assert not scheduler.send(
        request, redelivered=True, waited=300 if obstacle == "no answer in time" else 5
    ).sent
    assert (rows.state(volume), scheduler.claimed()) == (("creating", "a@lvm#main"), 100)
    assert "the backend may have it already" in caplog.text


def test_a_refusal_is_not_overturned_or_told_twice(scheduler, rows, backend):
    volume = rows.volume(1, "extending", host="a@lvm#main")
    request = messages.on_volume("extend_volume", volume, new_size=500, reservations=[rows.reservation(499)])
    scheduler.send(request)
    scheduler.send(report("a@lvm", pool(free=900)))
    rows.change("volumes", {}, status="extending")
    assert not scheduler.redeliver(request).sent
    assert len(rows.told(volume)) == 1


def undeliverable(scheduler, delivery):
    cast = dict(delivery.cast)
    scheduler.frontend.on_undeliverable(Outgoing(cast.pop("to"), messages.wrap(cast).encode()))
    scheduler.loop.step(0)
    scheduler.review()


def test_a_create_whose_cast_the_broker_gave_back_is_failed(scheduler, rows, backend):
    volume = rows.new_volume(100)
    undeliverable(scheduler, scheduler.send(create_volume(volume)))
    assert (rows.state(volume), rows.told(volume)) == (("error", None), ["VOLUME_VOLUME_001_001"])
    assert (scheduler.claimed(), rows.all("workers")) == (0, [])
    assert f"the broker could not deliver it to {TO_BACKEND}" in scheduler.cause


@pytest.mark.parametrize(("method", "status"), [("extend_volume", "extending"), ("retype", "retyping")])
def test_a_change_whose_cast_the_broker_gave_back_is_undone(scheduler, rows, backend, method, status):
    volume = rows.volume(1, status, host="a@lvm#main", previous_status="in-use")
    quota = [rows.reservation(1)]
    request = messages.on_volume(
        method, volume, spec={"quota_reservations": quota}, new_size=2, reservations=quota
    )
    undeliverable(scheduler, scheduler.send(request))
    assert (rows.state(volume)[0], rows.reserved(), scheduler.claimed()) == ("in-use", 0, 0)


def test_a_volume_that_nobody_takes_is_reported_once_and_left_as_it_is(
    scheduler, rows, backend, placed, caplog
):
    unplaced, taken = rows.new_volume(), rows.volume(1, "creating", host="a@lvm#main")
    rows.worker(taken, service_id=backend["id"])
    # Such as the target of a migration, which never passes through a scheduler.
    rows.worker(rows.volume(1, "creating", host="a@lvm#main"))
    overdue = OverdueVolumes(scheduler.engine, 180)
    overdue.check()
    assert overdue.count() == 0
    long_ago = utcnow() - timedelta(seconds=181)
    rows.change("volumes", {}, created_at=long_ago)
    rows.change("volumes", {"id": placed[0]["id"]}, scheduled_at=long_ago)
    for _ in range(2):
        overdue.check()
    assert overdue.count() == 2
    for volume, awaited in ((placed[0], "a@lvm#main"), (unplaced, "a scheduler")):
        assert caplog.text.count(f"Volume {volume['id']} has waited over 180 s for {awaited}") == 1
    assert ({row.status for row in rows.all("volumes")}, scheduler.claimed()) == ({"creating"}, 100)

    rows.change("volumes", {"id": placed[0]["id"]}, status="error")
    scheduler.review()
    assert scheduler.send(create_volume(unplaced)).sent
    overdue.check()
    assert (overdue.count(), scheduler.claimed()) == (0, 1)
