"""Extend, retype, migrate and manage; snapshots, groups and backups. Each with its failure path."""

from datetime import timedelta

import pytest

from schedsvc.store.database import utcnow
from tests.cinder.in_process import InProcessScheduler
from tests.lab.cinder import messages
from tests.lab.cinder.messages import data, on_snapshot, on_volume, pool, versioned

HOME, OTHER = "a@lvm#main", "b@san#main"
TO_HOME = "cinder-volume.a@lvm.a"


@pytest.fixture(autouse=True)
def _backends(scheduler):
    scheduler.backend("a@lvm", pool(free=100, tier="hdd"))
    scheduler.backend("b@san", pool(free=500, tier="ssd"))


def test_extend_claims_the_growth_until_the_size_shows_it(scheduler, rows):
    volume, quota = rows.volume(50, "extending", host=HOME), [rows.reservation(100)]
    cast = scheduler.send(on_volume("extend_volume", volume, new_size=150, reservations=quota)).cast
    assert (cast["to"], cast["args"]["new_size"], cast["args"]["reservations"]) == (TO_HOME, 150, quota)
    assert (scheduler.claimed(), rows.reserved()) == (100, 100)
    scheduler.review()
    assert not rows.one("schedsvc_claims").finished_at
    rows.change("volumes", {}, size=150, status="available")
    scheduler.review()
    assert rows.one("schedsvc_claims").finished_at


def test_a_refused_extend_restores_the_status_and_the_quota(scheduler, rows):
    volume = rows.volume(50, "extending", host=HOME, previous_status="in-use")
    scheduler.send(on_volume("extend_volume", volume, new_size=151, reservations=[rows.reservation(101)]))
    row = rows.one("volumes")
    assert (row.status, row.previous_status, rows.reserved()) == ("in-use", None, 0)
    assert (rows.told(volume), scheduler.events) == (["VOLUME_VOLUME_007_003"], ["scheduler.extend_volume"])
    assert rows.one("reservations").deleted


@pytest.mark.parametrize(("attach_status", "casts"), [("attached", 0), ("detached", 1)])
def test_extending_while_attached_needs_the_backends_support(scheduler, rows, attach_status, casts):
    scheduler.send(messages.report("a@lvm", pool(online_extend_support=False)))
    volume = {**rows.volume(1, "extending", host=HOME), "attach_status": attach_status}
    assert len(scheduler.send(on_volume("extend_volume", volume, new_size=2, reservations=[])).sent) == casts


def test_quota_comes_back_when_the_volume_was_deleted_meanwhile(scheduler, rows):
    volume = rows.volume(1, "extending", host=HOME, deleted=True)
    assert not scheduler.send(
        on_volume("extend_volume", volume, new_size=2, reservations=[rows.reservation(1)])
    ).sent
    assert rows.reserved() == 0


def retype(rows, tier, policy, size=10, **spec):
    volume = rows.volume(size, "retyping", host=HOME, previous_status="in-use")
    return on_volume("retype", volume, specs={"tier": tier}, spec={"migration_policy": policy, **spec})


def test_a_retype_stays_where_it_can_even_on_a_full_pool(scheduler, rows):
    cast = scheduler.send(retype(rows, "<or> hdd <or> ssd", "on-demand", size=400)).cast
    assert (cast["args"]["host"]["host"], scheduler.claimed()) == (HOME, 0)


def test_a_retype_that_moves_is_sent_to_the_source_and_claimed(scheduler, rows):
    request = retype(rows, "ssd", "on-demand", quota_reservations=["new"], old_reservations=["old"])
    cast = scheduler.send(request).cast
    args = cast["args"]
    assert (cast["to"], cast["version"], args["host"]["host"]) == (TO_HOME, "3.5", OTHER)
    assert (args["reservations"], args["old_reservations"]) == (["new"], ["old"])
    assert args["new_type_id"] == request["args"]["request_spec"]["volume_type"]["id"]
    assert (args["host"]["capabilities"]["tier"], rows.one("schedsvc_claims").target) == ("ssd", OTHER)


def test_a_refused_retype_gives_quota_back_whoever_asked(scheduler, rows):
    request = retype(rows, "ssd", "never", quota_reservations=[rows.reservation(10)])
    assert not scheduler.send({**request, "_context_project_id": "an administrator's"}).sent
    assert (rows.one("volumes").status, rows.reserved(), scheduler.events) == (
        "in-use",
        0,
        ["scheduler.retype"],
    )
    assert scheduler.cause.startswith("the migration policy is never")
    assert not rows.all("messages")


@pytest.mark.parametrize(
    ("method", "args"),
    [
        ("migrate_volume", {"backend": "b@san", "force_copy": True}),
        ("migrate_volume_to_host", {"host": OTHER, "force_host_copy": True}),
    ],
)
def test_a_migration_is_claimed_until_it_fails(scheduler, rows, method, args):
    cast = scheduler.send(
        on_volume(method, rows.volume(10, host=HOME, migration_status="starting"), **args)
    ).cast
    assert (cast["to"], cast["method"], cast["args"]["force_host_copy"]) == (TO_HOME, "migrate_volume", True)
    scheduler.review()
    assert (cast["args"]["host"]["host"], scheduler.claimed()) == (OTHER, 10)
    rows.change("volumes", {}, migration_status="error")
    scheduler.review()
    assert scheduler.claimed() == 0


def test_a_refused_migration_ends_the_maintenance(scheduler, rows):
    volume = rows.volume(
        501, "maintenance", host=HOME, previous_status="available", migration_status="starting"
    )
    scheduler.send(on_volume("migrate_volume", volume, backend=OTHER))
    row = rows.one("volumes")
    assert (row.status, row.migration_status) == ("available", "error")
    assert scheduler.events == ["scheduler.migrate_volume_to_host"]


def test_manage_existing_stores_the_pool(scheduler, rows):
    volume = rows.volume(0, "managing", host="a@lvm")
    cast = scheduler.send(on_volume("manage_existing", volume, spec={"ref": {"source-name": "x"}})).cast
    assert (cast["to"], cast["args"]["ref"]) == (TO_HOME, {"source-name": "x"})
    assert data(cast["args"]["volume"])["host"] == rows.state(volume)[1] == HOME


def test_a_refused_manage(scheduler, rows):
    volume = rows.volume(0, "managing", host=HOME)
    scheduler.send(on_volume("manage_existing", volume, specs={"tier": "ssd"}))
    assert (rows.state(volume)[0], scheduler.events) == ("error_managing", ["scheduler.manage_existing"])


@pytest.mark.parametrize(
    ("method", "args", "workers"),
    [
        ("create_snapshot", {"backend": HOME}, [("Snapshot", None)]),
        ("manage_existing_snapshot", {"ref": {}}, []),
    ],
)
def test_snapshots_take_room_on_their_volumes_pool(scheduler, rows, method, args, workers):
    volume = rows.volume(60, host=HOME)
    first, second = (rows.add("snapshots", status="creating") for _ in range(2))
    cast = scheduler.send(on_snapshot(method, volume, first, **args)).cast
    assert (cast["to"], cast["method"], data(cast["args"]["snapshot"])) == (TO_HOME, method, first)
    assert not scheduler.send(on_snapshot(method, volume, second, **args)).sent
    assert [rows.one("snapshots", id=each["id"]).status for each in (first, second)] == ["creating", "error"]
    assert [(worker.resource_type, worker.service_id) for worker in rows.all("workers")] == workers
    ((_, event, payload),) = scheduler.publisher.notifications
    assert (event, payload["snapshot_id"]) == (f"scheduler.{method}", second["id"])


def test_a_group_needs_one_backend_for_all_its_types(scheduler, rows):
    group = rows.add("groups", status="creating")
    assert not scheduler.send(messages.create_group(group, {"tier": "ssd"}, {"tier": "hdd"})).sent
    assert (rows.one("groups").status, scheduler.events) == ("error", [])

    scheduler.backend("c@mixed", pool("fast", tier="ssd"), pool("slow", tier="hdd"))
    group = rows.add("groups", status="creating")
    cast = scheduler.send(messages.create_group(group, {"tier": "ssd"}, {"tier": "hdd"}, zone="az1")).cast
    assert (cast["to"], data(cast["args"]["group"])["host"]) == ("cinder-volume.c@mixed.c", "c@mixed#fast")
    assert (rows.one("groups", id=group["id"]).host, scheduler.claimed()) == ("c@mixed#fast", 0)


def test_validate_host_capacity_answers_and_claims(scheduler, rows):
    def fits():
        spec = messages.sized(60, group_id=rows.add("groups", status="creating")["id"])
        return scheduler.send(messages.call("validate_host_capacity", backend=HOME, request_spec=spec)).result

    assert [fits(), fits()] == [True, False]


def back_up(scheduler, volume_status="backing-up", **fields):
    volume = scheduler.rows.volume(
        1, volume_status, previous_status="in-use", host=HOME, availability_zone="az1"
    )
    backup = {**scheduler.rows.add("backups", status="creating"), "volume_id": volume["id"], **fields}
    return [
        cast["to"]
        for cast in scheduler.send(messages.cast("create_backup", backup=versioned("Backup", **backup))).sent
    ]


def backup_service(scheduler, host, zone="az1", working=True, **row):
    scheduler.rows.service(host, "cinder-backup", availability_zone=zone, **row)
    scheduler.send(messages.backup_report(host, zone, working))


def test_backups_prefer_services_that_are_up_and_enabled(scheduler, rows):
    backup_service(scheduler, "down", updated_at=utcnow() - timedelta(hours=1))
    assert back_up(scheduler) == ["cinder-backup.down"]
    backup_service(scheduler, "disabled", disabled=True)
    backup_service(scheduler, "broken", working=False)
    backup_service(scheduler, "far", zone="az2")
    backup_service(scheduler, "good")
    assert [back_up(scheduler) for _ in range(12)] == [["cinder-backup.good"]] * 12
    assert len(rows.all("backups", host="good")) == 12
    assert back_up(scheduler, availability_zone="az2") == ["cinder-backup.far"]
    assert back_up(scheduler, host="parents") == ["cinder-backup.parents"]


def test_backup_use_same_host(rows):
    scheduler = InProcessScheduler(rows, backup_use_same_host=True)
    backup_service(scheduler, "b")
    assert back_up(scheduler) == []
    backup_service(scheduler, "a")
    assert back_up(scheduler) == ["cinder-backup.a"]


def test_a_refused_backup_restores_the_volume(scheduler, rows):
    assert back_up(scheduler) == []
    backup, volume = rows.one("backups"), rows.one("volumes")
    assert (backup.status, backup.fail_reason) == ("error", "Service not found for creating backup.")
    assert (volume.status, volume.previous_status) == ("in-use", "backing-up")
    assert rows.one("messages").event_id == "VOLUME_VOLUME_BACKUP_013_024"


def test_a_refused_snapshot_backup_restores_the_snapshot(scheduler, rows):
    assert back_up(scheduler, "available", snapshot_id=rows.add("snapshots", status="backing-up")["id"]) == []
    assert (rows.one("snapshots").status, rows.one("volumes").status) == ("available", "available")
