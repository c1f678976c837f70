"""A request that comes again, and one that never comes."""

import pytest

from schedsvc.cinder import sweeper
from tests.cinder.desk import Desk
from tests.lab.cinder import messages
from tests.lab.cinder.messages import create_volume, pool, report

TO_BACKEND = "cinder-volume.a@lvm.a"


@pytest.fixture
def backend(desk):
    return desk.backend("a@lvm")


@pytest.fixture
def placed(desk, rows, backend):
    volume = rows.new_volume(100)
    request = create_volume(volume)
    assert desk.send(request).sent
    return volume, request


def test_a_redelivery_is_finished_by_another_replica_with_one_claim(rows, placed):
    other = Desk(rows, host="other")
    assert other.redeliver(placed[1]).cast["to"] == TO_BACKEND
    assert other.claimed() == 100


def test_a_second_request_for_a_placed_volume_is_dropped(desk, placed):
    assert not desk.send(create_volume(placed[0])).sent
    assert desk.claimed() == 100


def test_a_volume_that_its_backend_has_taken_is_never_cast_again(desk, rows, backend, placed):
    rows.change("workers", {}, service_id=backend["id"])
    assert not desk.redeliver(placed[1]).sent
    assert (rows.state(placed[0]), desk.claimed()) == (("creating", "a@lvm#main"), 100)


def test_a_redelivery_waits_for_news_that_its_cast_may_have_gone(desk, rows, placed):
    volume, request = placed
    other = Desk(rows, host="other")
    delivery = other.submit(request, redelivered=True, waited=-60)
    assert other.holds(delivery)
    desk.redeliveries.doubt([request["_unique_id"]])
    assert not other.finish(delivery)[0].sent
    assert (rows.state(volume), desk.claimed()) == (("creating", "a@lvm#main"), 100)


def test_a_refusal_is_not_overturned_or_told_twice(desk, rows, backend):
    volume = rows.volume(1, "extending", host="a@lvm#main")
    request = messages.on_volume("extend_volume", volume, new_size=500, reservations=[rows.reservation(499)])
    desk.send(request)
    desk.send(report("a@lvm", pool(free=900)))
    rows.change("volumes", {}, status="extending")
    assert not desk.redeliver(request).sent
    assert len(rows.told(volume)) == 1


class Sweep:
    def __init__(self, desk):
        self.desk, self.backlogged = desk, set()
        self.sweeper = sweeper.Sweeper(
            desk.state, desk.engine, lambda names: names - self.backlogged, desk.worker.submit
        )

    def look(self, times=sweeper.LOOKS + 1):
        for _ in range(times):
            self.sweeper.look()
            self.desk.worker.step(0)


def test_a_lost_request_fails_its_volume_once_the_time_is_up(desk, rows, backend):
    sweep, volume, never_cast = Sweep(desk), rows.new_volume(), rows.volume(1, "creating")
    sweep.look(sweeper.LOOKS)
    assert rows.state(volume)[0] == "creating"
    sweep.look(1)
    for each in (volume, never_cast):
        assert (rows.state(each), rows.told(each)) == (("error", None), ["VOLUME_VOLUME_001_001"])
    assert (desk.cause, rows.all("workers")) == ("its request never reached a scheduler", [])
    assert not desk.send(create_volume(volume)).sent


def test_a_lost_cast_fails_its_volume_and_frees_its_claim(desk, rows, placed):
    Sweep(desk).look()
    assert (rows.state(placed[0]), desk.claimed()) == (("error", "a@lvm#main"), 0)
    assert desk.cause == "its request never reached a@lvm"


def test_time_in_a_backlog_does_not_count(desk, rows, placed):
    sweep, queued = Sweep(desk), rows.new_volume()
    sweep.backlogged = {"cinder-scheduler", TO_BACKEND}
    sweep.look(50)
    sweep.backlogged = set()
    sweep.look(sweeper.LOOKS)
    assert [rows.state(volume)[0] for volume in (placed[0], queued)] == ["creating"] * 2


def test_a_busy_backend_may_still_hold_the_cast(desk, rows, backend, placed):
    rows.worker(rows.volume(1, "creating", host="a@lvm#main"), service_id=backend["id"])
    Sweep(desk).look(50)
    assert {volume.status for volume in rows.all("volumes")} == {"creating"}


def test_a_volume_that_went_straight_to_its_backend_is_not_ours_to_fail(desk, rows, backend):
    rows.worker(rows.volume(1, "creating", host="a@lvm#main"))
    Sweep(desk).look()
    assert rows.one("volumes").status == "creating"


def test_a_volume_that_moves_on_at_the_last_moment_is_spared(desk, rows, backend, placed):
    sweep = Sweep(desk)
    sweep.look(sweeper.LOOKS)
    sweep.sweeper.look()
    rows.change("workers", {}, service_id=backend["id"], race_preventer=2)
    desk.worker.step(0)
    assert (rows.state(placed[0])[0], rows.told(placed[0])) == ("creating", [])
