"""Failure drills on a real Cinder cloud."""

import json
import random
import signal
import time
from datetime import timedelta

import pytest

from schedsvc.store.database import utcnow
from tests.lab.basics import wait_for
from tests.lab.cinder import messages
from tests.lab.cinder.api import outcome
from tests.lab.cinder.cloud import TINY, Cloud
from tests.lab.faults import Fault

NO_BACKEND = "VOLUME_VOLUME_001_003"
IN_TINY = {"size": 10, "availability_zone": "az2"}
drill = pytest.mark.drill


def on_tiny(cloud):
    return sum(row.size for row in cloud.rows.all("volumes", host=TINY, deleted=False))


def all_built_once(cloud, volumes):
    assert cloud.settle(volumes) == {"available": len(volumes)}
    assert {len(hosts) for hosts in cloud.builds(volumes)} == {1}


@pytest.mark.parametrize(
    ("pool", "ahead", "cause"),
    [
        ({"total_capacity_gb": 1, "free_capacity_gb": 1}, 0, "bad report (pool_name)"),
        (messages.pool(free=0), 3600, "not enough space"),
        pytest.param({**messages.pool(), "free_capacity_gb": "n/a"}, 0, "found 'n/a'", marks=drill),
        pytest.param(
            messages.pool(thin_provisioning_support=True, max_over_subscription_ratio="lots"),
            0,
            "found 'lots'",
            marks=drill,
        ),
        pytest.param(
            messages.pool(thin_provisioning_support=True, reserved_percentage=100),
            0,
            "can give at most 0 GB",
            marks=drill,
        ),
    ],
    ids=["no name", "from the future", "free n/a", "ratio lots", "all reserved"],
)
def test_a_bad_report_costs_one_pool_until_the_next(cinder_cloud, api, pool, ahead, cause):
    cinder_cloud.report("lab@tiny", pool, at=utcnow() + timedelta(seconds=ahead))
    elsewhere, refused = api.request_volume(), api.volume(**IN_TINY)
    scheduler = cinder_cloud.lab["scheduler"]
    scheduler.wait_for_log(refused["id"])
    (line,) = [line for line in scheduler.log().splitlines() if refused["id"] in line]
    assert (refused["status"], cause in line) == ("error", True)
    assert api.settle("volume", elsewhere)["status"] == "available"
    cinder_cloud.ask_for_reports()
    wait_for("a good report", lambda: "tier" in api.pools().get(TINY, {}))
    mended = api.pools()[TINY]
    restored = api.volume(**IN_TINY)
    assert outcome(restored) == ("available", TINY)
    cinder_cloud.delete([restored])
    # A backend reports after a delete, which must not mend the next test's report.
    wait_for("that report", lambda: api.pools()[TINY]["timestamp"] > mended["timestamp"])


def test_two_replicas_fill_a_pool_exactly_while_reports_arrive(cloud):
    cloud.scheduler(name="scheduler2")
    volumes = []
    for _ in range(5):
        volumes += cloud.api.burst(6, **IN_TINY)
        cloud.ask_for_reports()
    assert cloud.settle(volumes) == {"available": 10, "error": 20}
    assert on_tiny(cloud) == 100
    assert all("of volume" in cloud.lab[name].log() for name in ("scheduler", "scheduler2"))
    cloud.delete(volumes)


@drill
def test_slow_reports_that_overlap_do_not_hide_a_build(cloud, api):
    def heard():
        return set(json.loads(cloud.rows.one("schedsvc_reports", backend="lab@tiny").history)["message_ids"])

    before = heard()
    cloud.scheduler({"schedsvc": {"report_overlap": 12}})
    before |= wait_for("the report asked for at start", lambda: heard() - before)
    (delay := cloud.lab.folder / "slow-reports-tiny").write_text("8")
    for _ in range(2):
        cloud.ask_for_reports()
    first = api.volume(100, availability_zone="az2")
    wait_for("both stale reports", lambda: len(heard() - before) >= 2)
    delay.unlink()
    second = api.volume(100, availability_zone="az2")
    assert [outcome(first), outcome(second)] == [("available", TINY), ("error", None)]
    cloud.delete([first, second])


@pytest.mark.parametrize("count", [12, pytest.param(100, marks=drill)])
def test_kill_9_with_creates_pending(cloud, count):
    cloud.lab["scheduler"].kill()
    volumes = cloud.api.burst(count)
    # It dies with some creates sent, some committed but unsent, and some untouched.
    fault = Fault("schedsvc.service.loop:SchedulingLoop._finish", matching=volumes[count // 2]["id"])
    doomed = cloud.scheduler({"schedsvc": {"batch_size": 4}}, faults=[fault], wait=False)
    assert doomed.wait() == -signal.SIGKILL
    assert cloud.rows.all("volumes", id=[volume["id"] for volume in volumes], host=None)
    cloud.scheduler()
    all_built_once(cloud, volumes)


@pytest.mark.parametrize("most_seconds", [None, pytest.param(10, marks=drill)])
def test_a_restart_does_not_wait_for_a_silent_backend(cloud, most_seconds):
    silent = cloud.rows.service("silent@lvm", availability_zone="az2")
    try:
        cloud.lab["scheduler"].stop()
        volumes, began = cloud.api.burst(5), time.monotonic()
        cloud.scheduler({"DEFAULT": {"scheduler_driver_init_wait_time": 3600}})
        all_built_once(cloud, volumes)
        print(f"built {(took := time.monotonic() - began):.1f} s after the process started")
        assert most_seconds is None or took < most_seconds
    finally:
        cloud.rows.remove("services", id=silent["id"])


@drill
@pytest.mark.timeout(900)
@pytest.mark.parametrize("seconds", [15, 75])
def test_requests_outlast_a_database_outage(cloud, mariadb, seconds):
    scheduler = cloud.lab["scheduler"]
    scheduler.signal(signal.SIGSTOP)
    volumes = cloud.api.burst(10)
    with mariadb.away():
        scheduler.signal(signal.SIGCONT)
        time.sleep(seconds)
    all_built_once(cloud, volumes)
    assert "Holding requests" in scheduler.log()


@drill
@pytest.mark.timeout(900)
@pytest.mark.parametrize("queues", ["transient", "amqp_durable_queues", "rabbit_quorum_queue"])
def test_a_broker_restart(lab, cinder_env, mariadb, rabbitmq, queues):
    options = {
        "oslo_messaging_rabbit": {} if queues == "transient" else {queues: True},
        "schedsvc": {"lost_request_timeout": 12},
    }
    cloud = Cloud(lab, cinder_env, mariadb.create(), rabbitmq.create(), options).up(backup=False)
    scheduler = cloud.lab["scheduler"]
    scheduler.signal(signal.SIGSTOP)
    queued = cloud.api.burst(5)
    with rabbitmq.away():
        scheduler.kill()
        scheduler.start()
    scheduler.wait_for_log("Ready")
    all_built_once(cloud, cloud.api.burst(5))
    if queues == "transient":
        for volume in queued:
            scheduler.wait_for_log(f"Volume {volume['id']} has waited over 12 s for a scheduler")
        assert cloud.statuses(queued) == {"creating": 5}
    else:
        all_built_once(cloud, queued)
    with rabbitmq.away():
        scheduler.wait_for_log("Lost the broker")
    scheduler.wait_for_log("Listening on", count=2)
    all_built_once(cloud, cloud.api.burst(5))


@drill
@pytest.mark.timeout(1800)
def test_ten_minutes_of_three_replicas_killed_at_random(cloud):
    dice, began = random.Random(1), time.monotonic()
    replicas = [cloud.lab["scheduler"], *(cloud.scheduler(name=f"scheduler{n}") for n in (2, 3))]
    volumes, living, memory, kills = [], [], [], 0
    while (elapsed := time.monotonic() - began) < 600:
        fresh = cloud.api.burst(4, **IN_TINY)
        if dice.random() < 0.4:
            # The first is spared after two minutes, so that its memory can be watched.
            victim = dice.choice(replicas if elapsed < 120 else replicas[1:])
            victim.kill()
            victim.start()
            kills += 1
        fresh += cloud.api.burst(2)
        assert on_tiny(cloud) <= 100
        cloud.settle(living)
        volumes, living, old = volumes + fresh, [*living, *fresh][-18:], [*living, *fresh][:-18]
        if old:
            cloud.delete(old)
        if elapsed > 180:
            memory.append(replicas[0].rss_mib())
    cloud.settle(living)
    builds = [len(hosts) for hosts in cloud.builds(volumes)]
    told = [cloud.rows.told(volume) for volume in volumes]
    assert {(count, tuple(events)) for count, events in zip(builds, told, strict=True)} == {
        (1, ()),
        (0, (NO_BACKEND,)),
    }

    def no_claims():
        cloud.ask_for_reports()
        return not cloud.rows.all("schedsvc_claims")

    wait_for("the claims to go", no_claims, step=2)
    print(f"{len(volumes)} requests, {sum(builds)} built, {kills} kills")
    print(f"{memory[0]:.1f} to {max(memory):.1f} MiB")
    assert max(memory) < memory[0] * 1.1
    cloud.delete(living)
