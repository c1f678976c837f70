"""create_volume: what is written, what is sent, and what happens when it cannot be done."""

from datetime import timedelta

import pytest

from schedsvc.cinder.db import services
from schedsvc.store.database import utcnow
from tests.cinder.in_process import InProcessScheduler
from tests.lab.cinder import messages
from tests.lab.cinder.messages import create_volume, data, pool
from tests.lab.cinder.rows import Rows

NO_BACKEND, UNKNOWN_ERROR = "VOLUME_VOLUME_001_003", "VOLUME_VOLUME_001_001"


def test_placing_and_refusing_on_each_database(database_url):
    rows = Rows(database_url).create_tables()
    scheduler = InProcessScheduler(rows)
    scheduler.backend("a@lvm", availability_zone="az9")
    placed, refused = rows.new_volume(60), rows.new_volume(60)
    scheduler.finish(scheduler.submit(create_volume(placed)), scheduler.submit(create_volume(refused)))

    row = rows.one("volumes", id=placed["id"])
    assert (row.status, row.host, row.availability_zone) == ("creating", "a@lvm#main", "az9")
    assert row.scheduled_at
    worker = rows.one("workers")
    assert (worker.resource_id, worker.race_preventer) == (placed["id"], 1)
    assert worker.service_id == rows.one("services", binary="cinder-scheduler").id
    assert (rows.state(refused), rows.told(refused)) == (("error", None), [NO_BACKEND])
    assert scheduler.claimed() == 60


def test_the_cast_keeps_the_context_and_unknown_fields(scheduler, rows):
    scheduler.backend("a@lvm")
    request = create_volume({**rows.new_volume(), "from_a_later_release": 7}, hints={"query": "[]"})
    data(request["args"]["request_spec"])["volume"]["versioned_object.changes"] = ["host", "display_name"]
    cast = scheduler.send(request).cast
    assert (cast["to"], cast["method"], cast["version"]) == ("cinder-volume.a@lvm.a", "create_volume", "3.0")
    assert all(cast[key] == value for key, value in request.items() if key.startswith("_context_"))
    volume = cast["args"]["volume"]
    assert (data(volume)["host"], data(volume)["from_a_later_release"]) == ("a@lvm#main", 7)
    assert volume["versioned_object.changes"] == ["display_name"]
    assert data(cast["args"]["request_spec"])["volume"] == volume
    assert cast["args"]["allow_reschedule"] is True


def test_only_hints_and_the_retry_go_in_filter_properties(scheduler, rows):
    scheduler.backend("a@lvm")
    cast = scheduler.send(create_volume(rows.new_volume(), hints={"mine": "kept"})).cast
    retry = {"num_attempts": 1, "backends": ["a@lvm#main"], "hosts": ["a@lvm#main"]}
    assert cast["args"]["filter_properties"] == {"scheduler_hints": {"mine": "kept"}, "retry": retry}


def test_with_one_attempt_no_retry_is_offered(rows):
    scheduler = InProcessScheduler(rows, scheduler_max_attempts=1)
    scheduler.backend("a@lvm")
    assert scheduler.send(create_volume(rows.new_volume())).cast["args"]["filter_properties"] == {}


def test_a_retry_prefers_an_untried_pool_and_moves_the_claim(scheduler, rows):
    scheduler.backend("a@lvm", pool("big", 900), pool("small", 100))
    volume, retry, places = rows.new_volume(10), None, []
    for _ in range(3):
        cast = scheduler.send(create_volume(volume, retry=retry)).cast
        places.append(rows.one("schedsvc_claims").target.partition("#")[2])
        retry = {**cast["args"]["filter_properties"]["retry"], "exc": ["Traceback", "IOError: no disk\n"]}
        rows.change("volumes", {"id": volume["id"]}, host=None)
    assert places == ["big", "small", "big"]
    assert not scheduler.send(create_volume(volume, retry=retry)).sent
    assert (rows.state(volume), rows.told(volume), scheduler.claimed()) == (("error", None), [NO_BACKEND], 0)
    assert scheduler.cause == "all 3 scheduling attempts have failed; a@lvm#big failed with IOError: no disk"


def test_a_refusal_names_the_filter_and_is_notified(scheduler, rows):
    scheduler.backend("a@lvm", pool(tier="hdd"))
    volume = rows.new_volume()
    request = create_volume(volume, specs={"tier": "ssd"})
    assert not scheduler.send(request).sent
    assert scheduler.cause == (
        "no pool matches the request: "
        "a@lvm#main: capability mismatch (tier): wanted 'ssd', found 'hdd' [CapabilitiesFilter]"
    )
    message = rows.one("messages")
    assert (message.project_id, message.request_id) == (messages.PROJECT, request["_context_request_id"])
    assert message.expires_at - message.created_at == timedelta(days=30)
    ((priority, event, payload),) = scheduler.publisher.notifications
    assert (priority, event, payload["state"]) == ("error", "scheduler.create_volume", "error")
    assert (payload["volume_id"], payload["volume_properties"]["size"]) == (volume["id"], 1)
    assert payload["reason"].startswith("NoValidBackend(")
    assert not rows.all("workers")


@pytest.mark.parametrize(
    ("source", "chosen"), [("b@lvm", "b@lvm#y"), ("b@lvm#x", "b@lvm#x"), ("c@lvm", None)]
)
def test_a_clone_stays_on_its_source(scheduler, source, chosen):
    scheduler.backend("a@lvm", pool(free=900))
    scheduler.backend("b@lvm", pool("x", 100), pool("y", 200))
    assert scheduler.create(resource_backend=source) == chosen


@pytest.mark.parametrize(
    ("state", "why"),
    [
        ({"disabled": True}, "service disabled"),
        ({"frozen": True}, "service frozen"),
        ({"updated_at": None}, "service down"),
        ({"updated_at": utcnow() - timedelta(seconds=61)}, "service down"),
        ({"deleted": True}, "no host to consider"),
    ],
)
def test_a_service_that_takes_no_work_is_left_out_at_once(scheduler, rows, state, why):
    scheduler.backend("a@lvm")
    assert scheduler.create() == "a@lvm#main"
    rows.change("services", {"host": "a@lvm"}, **state)
    assert scheduler.create() is None
    assert why in scheduler.cause


@pytest.mark.parametrize(
    "state", [{"disabled": True}, {"frozen": True}, {"updated_at": None}, {"deleted": True}]
)
def test_among_many_services_a_choice_is_confirmed_and_a_refusal_looks_afresh(
    scheduler, rows, monkeypatch, state
):
    monkeypatch.setattr(services, "MANY_SERVICES", 1)
    monkeypatch.setattr(services, "RECENT_SECONDS", 600)
    scheduler.backend("small@lvm", pool(free=100))
    scheduler.backend("large@lvm", pool(free=500))
    assert scheduler.create() == "large@lvm#main"
    rows.change("services", {"host": "large@lvm"}, **state)
    assert scheduler.create() == "small@lvm#main"
    rows.change(
        "services", {"host": "large@lvm"}, disabled=False, frozen=False, updated_at=utcnow(), deleted=False
    )
    assert scheduler.create(200) == "large@lvm#main"


def test_a_cluster_is_addressed_by_its_name_and_ruled_by_its_flags(scheduler, rows):
    rows.add("clusters", name="pair@ceph", binary="cinder-volume", disabled=False, frozen=False)
    rows.service("down@ceph", cluster_name="pair@ceph", updated_at=None)
    scheduler.backend("up@ceph", cluster_name="pair@ceph", disabled=True)
    cast = scheduler.send(create_volume(rows.new_volume())).cast
    volume = data(cast["args"]["volume"])
    assert cast["to"] == "cinder-volume.pair@ceph.pair"
    assert (volume["host"], volume["cluster_name"]) == ("up@ceph#main", "pair@ceph#main")
    rows.change("clusters", {}, disabled=True)
    assert scheduler.create() is None


def test_the_oldest_volume_service_sets_the_pins(rows):
    rows.service("old@lvm", updated_at=None, rpc_current_version="3.4", object_current_version="1.38")
    scheduler = InProcessScheduler(rows)
    scheduler.backend("a@lvm", pool("x"), pool("y"))
    cast = scheduler.send(create_volume(rows.new_volume())).cast
    assert (cast["to"], cast["args"]["volume"]["versioned_object.version"]) == ("cinder-volume.a@lvm", "1.8")
    volume = rows.volume(host="a@lvm#x", migration_status="starting")
    cast = scheduler.send(messages.on_volume("migrate_volume", volume, backend="a@lvm#y")).cast
    assert (cast["version"], set(cast["args"]["host"])) == ("3.0", {"host", "capabilities"})


def test_affinity_counts_volumes_placed_in_the_same_batch(rows):
    scheduler = InProcessScheduler(
        rows, scheduler_default_filters=["SameBackendFilter", "DifferentBackendFilter"]
    )
    scheduler.backend("a@lvm", pool("x", 900), pool("y", 500), pool("z", 100))
    first, second, third, beside = (rows.new_volume() for _ in range(4))
    scheduler.finish(
        scheduler.submit(create_volume(first)),
        scheduler.submit(create_volume(second, hints={"different_host": first["id"]})),
        scheduler.submit(create_volume(third, hints={"different_host": [first["id"], second["id"]]})),
        scheduler.submit(create_volume(beside, hints={"same_host": [third["id"]]})),
    )
    assert [rows.state(volume)[1][-1] for volume in (first, second, third, beside)] == list("xyzz")


def test_a_hint_cannot_see_another_projects_volume(rows):
    scheduler = InProcessScheduler(rows, scheduler_default_filters=["SameBackendFilter"])
    scheduler.backend("a@lvm")
    assert (
        scheduler.create(hints={"same_host": rows.volume(host="a@lvm#main", project_id="theirs")["id"]})
        is None
    )


def test_volume_numbers_count_the_batch(rows):
    scheduler = InProcessScheduler(rows, scheduler_default_weighers=["VolumeNumberWeigher"])
    scheduler.backend("a@lvm", pool("x"), pool("y"))
    rows.volume(host="a@lvm#x")
    rows.volume(host="a@lvm#y", deleted=True)
    volumes = rows.new_volumes(3)
    scheduler.finish(*(scheduler.submit(create_volume(volume)) for volume in volumes))
    assert [rows.state(volume)[1][-1] for volume in volumes] == list("yxy")


@pytest.mark.parametrize("change", [{"deleted": True}, {"status": "error"}, {"status": "deleting"}])
def test_a_volume_that_has_moved_on_is_not_cast(scheduler, rows, change):
    scheduler.backend("a@lvm")
    volume = rows.new_volume()
    rows.change("volumes", {}, **change)
    assert not scheduler.send(create_volume(volume)).sent
    assert (rows.state(volume)[1], rows.told(volume), rows.all("workers"), scheduler.claimed()) == (
        None,
        [],
        [],
        0,
    )


@pytest.mark.parametrize("refusing", [False, True])
@pytest.mark.parametrize("size", [0, 10], ids=["no claim", "claimed"])
def test_a_second_request_for_a_placed_volume_changes_nothing(scheduler, rows, size, refusing):
    scheduler.backend("a@lvm")
    volume = rows.new_volume(size)
    assert scheduler.send(create_volume(volume)).sent
    rows.change("services", {"host": "a@lvm"}, disabled=refusing)
    assert scheduler.send(create_volume(volume)).sent == []
    assert (rows.state(volume), scheduler.claimed()) == (("creating", "a@lvm#main"), size)


def test_a_volume_that_is_late_in_the_database_is_waited_for(scheduler, rows):
    scheduler.backend("a@lvm")
    volume = {"id": messages.new_id(), "size": 1}
    assert not scheduler.send(create_volume(volume), waited=60).sent
    delivery = scheduler.submit(create_volume(volume), waited=-60)
    assert scheduler.holds(delivery)
    rows.volume(status="creating", **volume)
    assert scheduler.finish(delivery)[0].sent
    assert rows.one("workers").resource_id == volume["id"]


def _with(path, value):
    def spoil(request):
        *outer, last = path.split("/")
        target = request["args"]
        for key in outer:
            target = target[key].get("versioned_object.data", target[key])
        target[last] = value

    return spoil


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (
            _with("request_spec/volume_properties/size", "ten"),
            "the size must be a whole number of gigabytes, not 'ten'",
        ),
        (_with("request_spec/volume_properties/size", -1), "not -1"),
        (_with("request_spec/volume_properties", None), "request_spec.volume_properties must be an object"),
        (_with("request_spec/volume_type/extra_specs", {"tier": 5}), "the extra spec 'tier' must be text"),
        (_with("request_spec/availability_zones", "az1"), "must be a list of names"),
        (_with("request_spec", 7), "request_spec must be an object"),
        (_with("volume", "nonsense"), "volume must be a versioned object"),
        (_with("filter_properties", {"retry": {"num_attempts": "x"}}), "num_attempts must be a number"),
        (_with("filter_properties", {"scheduler_hints": {"query": "[nope"}}), "the query is not JSON"),
        (lambda request: request.update(version="4.0"), "does not support RPC version 4.0"),
    ],
)
def test_a_malformed_request_fails_alone(rows, spoil, cause):
    scheduler = InProcessScheduler(rows, scheduler_default_filters=["JsonFilter"])
    scheduler.backend("a@lvm")
    before, bad, after = volumes = rows.new_volumes(3)
    requests = [create_volume(volume) for volume in volumes]
    spoil(requests[1])
    deliveries = scheduler.finish(*map(scheduler.submit, requests))
    assert [len(delivery.sent) for delivery in deliveries] == [1, 0, 1]
    assert (rows.state(bad), rows.told(bad)) == (("error", None), [UNKNOWN_ERROR])
    assert rows.state(before) == rows.state(after) == ("creating", "a@lvm#main")
    assert cause in scheduler.publisher.entries[1].cause
