"""schedsvc-cinder as a process, on a real broker and database."""

import signal
from datetime import timedelta
from pathlib import Path

import pytest

from schedsvc.store.database import utcnow
from tests.lab.basics import wait_for, write_ini
from tests.lab.cinder import messages
from tests.lab.cinder.rig import BACKEND, BACKEND_QUEUE, POOL, Rig, ids
from tests.lab.cinder.site import COMMAND, QUEUE

CONF = Path(__file__).parents[1] / "cases/conf"


def test_sigterm_is_clean_and_a_restart_schedules_from_stored_reports(database_url, lab, rabbitmq):
    rig = Rig(lab, database_url, rabbitmq.create())
    scheduler = rig.start()
    volumes = rig.create(150)
    assert scheduler.stop() == 0
    assert scheduler.log().splitlines()[-1].endswith("[-] Stopped")
    volumes += rig.create(5)
    rig.scheduler().wait_for_log("Ready, with 1 pools from stored reports")
    rig.await_casts(volumes)
    assert rig.casts() == ids(volumes)
    assert "Traceback" not in scheduler.log_path.read_text()


def test_sighup_takes_a_good_configuration_and_keeps_out_a_bad_one(rig):
    def reload(expected, **options):
        rig.conf("scheduler", {"DEFAULT": options})
        scheduler.signal(signal.SIGHUP)
        scheduler.wait_for_log(expected)

    scheduler = rig.start()
    reload("Keeping the old configuration", scheduler_default_filters="CapacityFliter")
    rig.await_status(rig.create(size=5000)[0], "error")
    rig.rows.service("old@lvm", updated_at=None, object_current_version="1.38")
    reload("Filters: RetryFilter.", scheduler_default_filters="RetryFilter", debug=True)
    rig.create(size=5000)
    (cast,) = wait_for("the cast", lambda: rig.take(BACKEND_QUEUE))
    assert cast["args"]["volume"]["versioned_object.version"] == "1.8"
    assert "Weighing node@lvm#main with CapacityWeigher" in scheduler.log()


def test_heartbeat_and_expiry(rig):
    rows, past = rig.rows, utcnow() - timedelta(seconds=5)
    rows.reservation(5, expire=past)
    rows.add("messages", expires_at=past)
    rig.scheduler({"DEFAULT": {"report_interval": 1, "storage_availability_zone": "az7"}})
    wait_for("expiry", lambda: not rows.reserved() and not rows.all("messages"))

    def beating():
        return [
            row
            for row in rows.all("services", binary="cinder-scheduler", deleted=False)
            if row.report_count > 1
        ]

    (row,) = wait_for("two heartbeats", beating)
    assert (row.host, row.topic, row.availability_zone) == ("lab", "cinder-scheduler", "az7")
    assert (row.rpc_current_version, row.object_current_version, row.disabled) == ("3.12", "1.39", False)
    rows.change("services", {"id": row.id}, deleted=True)
    assert wait_for("a new row", beating)[0].id != row.id


def test_at_start_only_volumes_that_stock_took_and_never_placed_are_failed(rig):
    rows = rig.rows
    own = rows.service("lab", "cinder-scheduler", rpc_current_version="3.11")
    lost, placed = rows.volume(1, "creating"), rows.volume(1, "creating", host=POOL)
    for volume in (lost, placed):
        rows.worker(volume, service_id=own["id"])
    queued = rows.new_volume()
    rig.scheduler()
    assert [rows.state(volume)[0] for volume in (lost, placed, queued)] == ["error", "creating", "creating"]
    assert rows.one("services", id=own["id"]).rpc_current_version == "3.12"


def test_at_start_nothing_is_failed_while_another_scheduler_shares_our_host(rig):
    rig.scheduler()
    volume = rig.rows.volume(1, "creating")
    rig.rows.worker(volume, service_id=rig.rows.one("services", binary="cinder-scheduler").id)
    rig.scheduler({"DEFAULT": {"host": "lab"}}, name="same-host")
    assert rig.rows.state(volume)[0] == "creating"


def test_debug_logs_explain_decisions_and_hold_no_secret(rig):
    notifying = {"oslo_messaging_notifications": {"driver": ["messagingv2", "log"]}}
    scheduler = rig.start({"DEFAULT": {"debug": True}}, notifying)
    good, huge, odd = rig.rows.new_volume(), rig.rows.new_volume(5000), rig.rows.new_volume()
    request = messages.create_volume(good)
    unreadable = messages.wrap(request)[:-20]
    malformed = messages.create_volume({**odd, "size": "x\nERROR a forged line"})
    rig.publish([request, unreadable, "[]", malformed, messages.create_volume(huge)])
    wait_for("the records", lambda: len(rig.rows.all("schedsvc_decisions")) == 3)
    assert scheduler.stop() == 0

    log = scheduler.log()
    (line,) = [line for line in log.splitlines() if "Scheduler successfully scheduled" in line]
    assert all(part in line for part in (" INFO ", request["_context_request_id"], good["id"], POOL))
    assert f"Filtering {POOL} with CapacityFilter: passed" in log
    assert f"Weighing {POOL} with CapacityWeigher: raw 1000" in log
    assert log.count("Dropped a message") == 2
    assert "\nERROR a forged" not in log
    notifications = rig.take("notifications.error")
    assert len(notifications) == 2
    for secret in (messages.TOKEN, "lab:lab@"):
        assert secret not in log + rig.rows.our_tables_as_text() + repr(notifications)
    assert (rig.waiting(), rig.casts()) == (0, [good["id"]])


def test_the_brokers_mishaps_lose_and_double_nothing(rig):
    scheduler = rig.start()
    volume = rig.rows.volume(1, "extending", host=POOL)
    rig.publish([messages.on_volume("extend_volume", volume, new_size=2, reservations=[])] * 2)
    scheduler.wait_for_log("Dropped a second copy")
    rig.call("get_pools")
    assert [cast["method"] for cast in rig.take(BACKEND_QUEUE)] == ["extend_volume"]

    with rig.channel() as channel:
        for queue in (QUEUE, BACKEND_QUEUE):
            channel.queue_delete(queue)
    scheduler.wait_for_log("Listening on", count=2)
    volumes = rig.create()
    scheduler.wait_for_log("successfully scheduled create_volume")
    rig.call("get_pools")
    rig.publish([{**messages.call("get_pools"), "_reply_q": "a-caller-who-has-gone"}])
    rig.declare(BACKEND_QUEUE)
    rig.await_casts(volumes)
    rig.call("get_pools")
    assert rig.casts() == ids(volumes)
    assert scheduler.log().count("Lost the broker") == 1


@pytest.mark.parametrize(
    ("name", "fanout_type"),
    [("cinder-quorum-stream.conf", "stream"), ("cinder-shared-with-backends.conf", "classic")],
)
def test_operators_files_work_on_their_queue_types(rig, rabbitmq, name, fanout_type):
    folder, vhost = rig.lab.folder, rig.transport_url.rpartition("/")[2]
    ours = {
        "DEFAULT": {"transport_url": rig.transport_url, "log_dir": folder},
        "database": {"connection": rig.database_url},
        "oslo_concurrency": {"lock_path": folder},
        "oslo_messaging_notifications": {"transport_url": rig.transport_url},
        "oslo_messaging_rabbit": {"hostname": vhost, "processname": "scheduler"},
    }
    argv = [
        COMMAND,
        "--config-file",
        CONF / name,
        "--config-file",
        write_ini(folder / "addresses.conf", ours),
    ]
    scheduler, log = rig.lab.spawn("scheduler", argv), folder / "cinder-scheduler.log"
    try:
        wait_for("start-up", lambda: "Ready" in log.read_text(), ignore=OSError, alive=[scheduler])
        queues = {queue["name"]: queue["type"] for queue in rabbitmq.api("GET", f"queues/{vhost}")}
        assert queues[QUEUE] == "quorum"
        assert [kind for queue, kind in queues.items() if "_fanout" in queue] == [fanout_type]
        rig.declare(BACKEND_QUEUE)
        # More than the prefetch of a stream, which stalls unless each is acknowledged.
        rig.fanout(*(messages.report(BACKEND, messages.pool()) for _ in range(60)))
        rig.report(BACKEND, messages.pool(free=1000))
        volumes = rig.create(20)
        rig.await_casts(volumes)
        scheduler.kill()
        volumes += rig.create(20)
        scheduler.start()
        rig.await_casts(volumes)
        assert rig.casts() == ids(volumes)
        assert scheduler.stop() == 0
        assert " ERROR " not in log.read_text()
    finally:
        Path(f"/dev/shm/{vhost}_scheduler_qmanager").unlink(missing_ok=True)
