"""Reports, the claims that bridge the time between them, and the list of pools."""

import logging
import threading
import time
from dataclasses import replace
from datetime import timedelta

import pytest

from schedsvc.engine.policy import Policy
from schedsvc.plugin import Filter, Rejection
from schedsvc.store import report_text
from schedsvc.store.database import utcnow
from tests.cinder.in_process import InProcessScheduler
from tests.lab.cinder import messages
from tests.lab.cinder.messages import create_volume, pool, report


def pools(scheduler, **filters):
    listed = scheduler.send(messages.call("get_pools", filters=filters or None)).result
    return {each["name"]: each["capabilities"] for each in listed}


def test_replicas_count_each_others_work_in_flight(scheduler, rows):
    other = InProcessScheduler(rows, host="other")
    scheduler.backend("a@lvm")
    placed = []
    for replica in [scheduler, other] * 6:
        placed.append(replica.create(10))
        replica.send(report("a@lvm", pool(free=100)))
    assert placed == ["a@lvm#main"] * 10 + [None] * 2
    assert "with 100 in flight" in other.cause
    assert pools(scheduler)["a@lvm#main"]["free_capacity_gb"] == 100


def test_a_claim_lasts_until_the_second_report_after_the_build(scheduler, rows):
    scheduler.backend("a@lvm")
    volume = rows.new_volume(40)
    scheduler.send(create_volume(volume))
    rows.built(volume)
    scheduler.review()
    claimed = []
    for _ in range(2):
        heard = report("a@lvm", pool(free=60))
        scheduler.send(heard)
        InProcessScheduler(rows, host="other").send(heard)
        claimed.append(scheduler.claimed())
    assert claimed == [40, 0]


@pytest.mark.parametrize("change", [{"status": "error"}, {"deleted": True}, {"host": "b@lvm#main"}])
def test_a_claim_ends_when_the_work_fails_moves_or_is_deleted(scheduler, rows, change):
    scheduler.backend("a@lvm")
    assert scheduler.create(100)
    rows.change("volumes", {}, **change)
    assert scheduler.create(100) == "a@lvm#main"
    assert scheduler.claimed() == 100


def test_claims_are_settled_against_fresh_reports_before_a_refusal(rows):
    scheduler = InProcessScheduler(rows, claim_settle_timeout=600)
    scheduler.backend("a@lvm")
    first = rows.new_volume(50)
    scheduler.send(create_volume(first))
    rows.built(first)
    scheduler.send(report("a@lvm", pool(free=50)))
    second = scheduler.submit(create_volume(rows.new_volume(50)))
    assert scheduler.holds(second)
    assert scheduler.publisher.asked == ["cinder-volume.a@lvm.a"]
    for _ in range(2):
        scheduler.send(report("a@lvm", pool(free=50)))
    assert scheduler.finish(second)[0].sent
    assert scheduler.create(51) is None


def test_reports_gathered_at_once_cannot_end_a_claim_that_they_all_missed(rows):
    scheduler = InProcessScheduler(rows, report_overlap=600)
    scheduler.backend("a@lvm")
    volume = rows.new_volume(100)
    scheduler.send(create_volume(volume))
    rows.built(volume)
    scheduler.review()
    for _ in range(3):
        scheduler.send(report("a@lvm", pool(free=100)))
    assert scheduler.create(100) is None
    rows.change("schedsvc_claims", {}, finished_at=utcnow() - timedelta(seconds=660))
    scheduler.restart()
    scheduler.send(report("a@lvm", pool(free=0)))
    assert scheduler.claimed() == 0


def test_replicas_ask_a_backend_for_one_report_at_a_time(rows):
    replicas = [InProcessScheduler(rows, host=host, claim_settle_timeout=600) for host in ("one", "two")]
    replicas[0].backend("a@lvm")
    volume = rows.new_volume(100)
    replicas[0].send(create_volume(volume))
    rows.built(volume)
    replicas[0].review()
    for replica in replicas:
        assert replica.holds(replica.submit(create_volume(rows.new_volume())))
    assert [len(replica.publisher.asked) for replica in replicas] == [1, 0]


def test_an_older_report_is_ignored(scheduler):
    scheduler.backend("a@lvm", pool(free=10))
    scheduler.send(report("a@lvm", pool(free=99), at=utcnow() - timedelta(minutes=1)))
    assert pools(scheduler)["a@lvm#main"]["free_capacity_gb"] == 10


def test_a_report_from_the_future_does_not_block_the_next(scheduler):
    scheduler.backend("a@lvm")
    scheduler.send(report("a@lvm", pool(free=0), at=utcnow() + timedelta(hours=1)))
    assert scheduler.create() is None
    scheduler.send(report("a@lvm", pool(free=100)))
    assert scheduler.create() == "a@lvm#main"


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ({"total_capacity_gb": 1}, "(pool_name): wanted 'a name', found None"),
        ({**pool("odd"), "free_capacity_gb": "n/a"}, "(free_capacity_gb)"),
        (pool("odd", thin_provisioning_support=True, max_over_subscription_ratio="lots"), "found 'lots'"),
        (pool("odd", reserved_percentage=None), "(reserved_percentage)"),
        (pool("x" * 300), "at most 255 characters"),
        ("a pool", "an object for each pool"),
    ],
)
def test_one_odd_pool_is_set_aside_until_its_next_good_report(scheduler, caplog, odd, cause):
    scheduler.backend("a@lvm", odd, pool("sound"))
    with caplog.at_level(logging.WARNING):
        assert scheduler.create() == "a@lvm#sound"
    assert cause in caplog.text
    assert scheduler.create(500) is None
    assert cause in scheduler.cause
    scheduler.send(report("a@lvm", pool("odd", 900), pool("sound")))
    assert scheduler.create(500) == "a@lvm#odd"


def test_a_report_past_the_size_limit_is_set_aside(scheduler):
    scheduler.backend("a@lvm", pool(notes="x" * report_text.MAX_BYTES))
    assert scheduler.create() is None
    assert "over the limit of 8388608" in scheduler.cause


def test_a_restart_uses_stored_reports_unless_they_are_old(scheduler, rows):
    scheduler.backend("a@lvm")
    assert scheduler.create(60)
    restarted = InProcessScheduler(rows)
    assert [restarted.create(60), restarted.create(40)] == [None, "a@lvm#main"]
    rows.change("schedsvc_reports", {}, received_at=utcnow() - timedelta(seconds=301))
    assert pools(InProcessScheduler(rows)) == {}


def test_start_up_waits_briefly_for_a_silent_backend_and_longer_before_refusing(rows):
    scheduler = InProcessScheduler(rows, startup_grace=100, scheduler_driver_init_wait_time=1000)
    scheduler.backend("a@lvm")
    rows.service("silent@lvm")
    scheduler.state.serving_since = time.monotonic()
    fitting, too_big = (scheduler.submit(create_volume(rows.new_volume(size))) for size in (1, 500))
    assert scheduler.holds(fitting)
    scheduler.state.serving_since -= 100
    assert scheduler.finish(fitting)[0].sent
    assert scheduler.holds(too_big)
    scheduler.state.serving_since -= 1000
    assert not scheduler.finish(too_big)[0].sent
    assert "silent@lvm: no report yet" in scheduler.cause
    assert scheduler.cause.startswith("too large for every pool whose size is known")


def test_after_a_database_outage_stale_heartbeats_refuse_nothing(scheduler, rows):
    scheduler.backend("a@lvm", updated_at=utcnow() - timedelta(seconds=75))
    scheduler.state.heartbeat.note_outage()
    delivery = scheduler.submit(create_volume(rows.new_volume()))
    assert scheduler.holds(delivery)
    rows.change("services", {}, updated_at=utcnow())
    assert scheduler.finish(delivery)[0].sent


def test_get_pools_filters(scheduler, rows):
    scheduler.backend(
        "a@lvm", pool("x", tier="ssd", multiattach=True), pool("y", 7, tier="hdd", multiattach=False)
    )
    kind = rows.add("volume_types", name="Fast")
    rows.add("volume_type_extra_specs", volume_type_id=kind["id"], key="tier", value="ssd")
    for filters in ({"name": "a@lvm#x"}, {"multiattach": "true"}, {"free_capacity_gb": "100"}):
        assert list(pools(scheduler, **filters)) == ["a@lvm#x"]
    assert (
        list(pools(scheduler, volume_type="Fast"))
        == list(pools(scheduler, volume_type=kind["id"]))
        == ["a@lvm#x"]
    )


@pytest.mark.parametrize(
    ("asked", "name"),
    [("gold", "VolumeTypeNotFoundByName"), (messages.new_id(), "VolumeTypeNotFound")],
    ids=["name", "id"],
)
def test_get_pools_of_an_unknown_type_is_cinders_404(scheduler, asked, name):
    failure = scheduler.send(messages.call("get_pools", filters={"volume_type": asked})).result
    assert (failure["module"], failure["class"], failure["kwargs"]["code"]) == ("cinder.exception", name, 404)


def test_capacity_is_announced_when_a_pool_changes(scheduler):
    def announce(free):
        figures = {
            "allocated_capacity_gb": 5,
            "provisioned_capacity_gb": 20,
            "thin_provisioning_support": True,
            "thick_provisioning_support": False,
            "max_over_subscription_ratio": "2.0",
            "reserved_percentage": 10,
        }
        capabilities = {"pools": [pool("x", free, **figures), pool("y", 50, **figures)]}
        scheduler.publisher.notifications.clear()
        args = {"service_name": "volume", "backend": "a@lvm", "capabilities": capabilities}
        scheduler.send(messages.cast("notify_service_capabilities", "3.5", **args))
        return [
            (e, p["name_to_id"], p["free"], p["virtual_free"])
            for _, e, p in scheduler.publisher.notifications
        ]

    assert len(announce(80)) == 3
    assert announce(80) == []
    assert announce(70) == [("capacity.pool", "a@lvm#x", 70, 160), ("capacity.backend", "a@lvm", 120, 320)]


def test_a_plugins_own_look_up_holds_up_only_its_request(scheduler):
    class Billing(Filter):
        def lookup(self, request):
            return lambda names: request.size == 1 or (answered.wait(60) and names)

        def check(self, pool, request):
            return None if request.gathered[self] in (True, [pool.name]) else Rejection("unpaid")

    answered = threading.Event()
    scheduler.backend("a@lvm")
    scheduler.state.reconfigure(
        replace(scheduler.state.settings, policy=Policy([("Billing", Billing({}))], []))
    )
    slow = scheduler.submit(create_volume(scheduler.rows.new_volume(2)))
    assert (scheduler.create(1), slow.pending) == ("a@lvm#main", True)
    answered.set()
    assert scheduler.finish(slow)[0].sent
