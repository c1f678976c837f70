"""Requests that arrive before their rows, and each status with which Cinder can send one."""

import pytest

from schedsvc.cinder.db import tables
from schedsvc.cinder.operations import base
from tests.lab.cinder import messages
from tests.lab.cinder.messages import create_volume, data, new_id, on_snapshot, on_volume, pool, versioned

HOME, OTHER = "a@lvm#main", "b@san#main"
VOLUME = {"id": new_id(), "size": 1, "host": HOME}
RETRY = {"num_attempts": 1, "backends": [HOME], "hosts": [HOME]}

NEW_RESOURCES = {
    "volume": ("volumes", "creating", lambda row: create_volume({**row, "size": 1})),
    "snapshot": ("snapshots", "creating", lambda row: on_snapshot("create_snapshot", VOLUME, row)),
    "managed snapshot": (
        "snapshots",
        "creating",
        lambda row: on_snapshot("manage_existing_snapshot", VOLUME, row),
    ),
    "group": ("groups", "creating", lambda row: messages.create_group(row, {})),
    "backup": (
        "backups",
        "creating",
        lambda row: messages.cast("create_backup", backup=versioned("Backup", **row, host="node")),
    ),
    "managed volume": ("volumes", "managing", lambda row: on_volume("manage_existing", {**VOLUME, **row})),
}
CHANGES = {
    "extend_volume": ({"status": "extending"}, {"new_size": 2, "reservations": []}),
    "retype": ({"status": "retyping"}, {}),
    "migrate_volume": ({"migration_status": "starting"}, {"backend": OTHER}),
}


@pytest.fixture(autouse=True)
def backend(scheduler):
    scheduler.backend("b@san", pool(free=50))
    return scheduler.backend("a@lvm")


@pytest.fixture
def no_recheck(monkeypatch):
    monkeypatch.setattr(base, "_RECHECK_SECONDS", 0)


@pytest.mark.parametrize("kind", NEW_RESOURCES)
def test_a_row_that_is_late_is_waited_for(scheduler, rows, kind):
    table, status, request = NEW_RESOURCES[kind]
    row = {"id": new_id()}
    delivery = scheduler.submit(request(row), waited=10)
    assert scheduler.holds(delivery)
    rows.add(table, status=status, **row)
    assert not scheduler.still_holds(delivery)
    assert delivery.sent


@pytest.mark.parametrize("kind", NEW_RESOURCES)
def test_a_row_marked_as_deleted_is_not_waited_for(scheduler, rows, kind):
    table, status, request = NEW_RESOURCES[kind]
    delivery = scheduler.submit(request({"id": rows.add(table, status=status, deleted=True)["id"]}))
    assert (scheduler.holds(delivery), delivery.sent) == (False, [])


@pytest.mark.usefixtures("no_recheck")
@pytest.mark.parametrize("kind", NEW_RESOURCES)
def test_a_row_that_never_comes_ends_in_a_warning(scheduler, caplog, kind):
    assert not scheduler.send(NEW_RESOURCES[kind][2]({"id": new_id()}), waited=30).sent
    assert "still not in the database after 30 s" in caplog.text


def test_a_request_that_was_held_through_an_outage_is_still_checked_again(scheduler):
    assert scheduler.holds(scheduler.submit(create_volume({"id": new_id(), "size": 1}), waited=3600))


@pytest.mark.parametrize("method", CHANGES)
def test_a_redelivered_change_waits_for_its_status(scheduler, rows, method):
    status, args = CHANGES[method]
    delivery = scheduler.submit(
        on_volume(method, rows.volume(host=HOME), **args), redelivered=True, waited=10
    )
    assert scheduler.holds(delivery)
    rows.change("volumes", {}, **status)
    assert scheduler.finish(delivery)[0].sent


@pytest.mark.usefixtures("no_recheck")
@pytest.mark.parametrize("method", CHANGES)
def test_a_change_whose_status_was_reset_goes_on_as_in_stock_unless_it_is_a_repeat(scheduler, rows, method):
    request = on_volume(method, rows.volume(host=HOME), **CHANGES[method][1])
    assert not scheduler.redeliver(request).sent
    assert scheduler.send(request, waited=30).sent


def test_a_refusal_waits_for_the_status_and_the_quota_that_it_must_put_back(scheduler, rows):
    volume, quota = rows.volume(1, "in-use", host=HOME), new_id()
    delivery = scheduler.submit(on_volume("extend_volume", volume, new_size=500, reservations=[quota]))
    assert scheduler.holds(delivery)
    rows.change("volumes", {}, status="extending", previous_status="in-use")
    assert scheduler.still_holds(delivery)
    rows.change("reservations", {"uuid": rows.reservation(499)}, uuid=quota)
    scheduler.finish(delivery)
    assert (rows.state(volume)[0], rows.reserved()) == ("in-use", 0)


def test_the_claim_for_a_copy_of_a_group_outlasts_a_late_row(scheduler, monkeypatch):
    spec = messages.sized(60, group_id=new_id())
    assert scheduler.send(messages.call("validate_host_capacity", backend=HOME, request_spec=spec)).result
    scheduler.review()
    assert scheduler.claimed() == 60
    monkeypatch.setattr(tables, "REPLICATION_LAG_SECONDS", 0)
    scheduler.review()
    assert scheduler.claimed() == 0


def test_a_retry_waits_until_the_rows_show_that_its_backend_let_go(scheduler, rows, backend):
    volume = rows.volume(1, "creating", host=HOME)
    rows.worker(volume, service_id=backend["id"])
    delivery = scheduler.submit(create_volume(volume, retry=RETRY))
    assert scheduler.holds(delivery)
    rows.change("volumes", {}, host=None)
    assert scheduler.still_holds(delivery)
    rows.change("workers", {}, service_id=None)
    assert scheduler.finish(delivery)[0].cast["to"] == "cinder-volume.b@san.b"


def rescheduled(rows, stored, sent, size=1, host=None):
    volume = rows.volume(size, stored, host=host)
    rows.worker(volume, status=sent)
    return volume, create_volume({**volume, "status": sent}, retry=RETRY)


@pytest.mark.parametrize(
    ("stored", "sent", "host"),
    [
        ("creating", "creating", None),
        ("downloading", "downloading", None),
        ("downloading", "downloading", HOME),
        ("reserved", "downloading", None),
        ("error", "error", None),
        ("available", "available", None),
    ],
)
def test_a_retry_is_placed_whatever_status_the_failed_attempt_left(scheduler, rows, stored, sent, host):
    volume, request = rescheduled(rows, stored, sent, host=host)
    cast = scheduler.send(request).cast
    assert (rows.state(volume), data(cast["args"]["volume"])["status"]) == (("creating", OTHER), "creating")
    scheduler.review()
    assert (rows.one("workers").status, rows.one("schedsvc_claims").finished_at) == ("creating", None)


def test_a_retry_in_downloading_that_fits_nowhere_is_failed(scheduler, rows):
    volume, request = rescheduled(rows, "downloading", "downloading", size=500)
    scheduler.send(request)
    assert (rows.state(volume), rows.told(volume)) == (("error", None), ["VOLUME_VOLUME_001_003"])
    assert not rows.all("workers")


@pytest.mark.parametrize(("stored", "host"), [("error", None), ("deleting", None), ("available", HOME)])
def test_a_retry_of_a_volume_that_was_reset_or_built_meanwhile_is_dropped(scheduler, rows, stored, host):
    volume, request = rescheduled(rows, stored, "creating", host=host)
    assert (scheduler.send(request).sent, rows.state(volume)) == ([], (stored, host))
