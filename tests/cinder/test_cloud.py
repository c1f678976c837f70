"""Every Block Storage operation that passes through the scheduler, over the real HTTP API."""

import pytest

from tests.lab.basics import wait_for
from tests.lab.cinder.api import TOKEN, HttpError, host, outcome
from tests.lab.cinder.cloud import FAST, SLOW, THICK, TINY

NO_BACKEND = "VOLUME_VOLUME_001_003"


def on(api, backend):
    return api.volume_type(volume_backend_name=backend)


@pytest.fixture
def thick(api):
    volume = api.volume(volume_type=on(api, "thick"))
    assert outcome(volume) == ("available", THICK)
    return volume


def test_the_scheduler_is_listed_as_up(api):
    listed = api("GET", "os-services?binary=cinder-scheduler&host=lab")["services"]
    assert [(service["state"], service["status"], service["zone"]) for service in listed] == [
        ("up", "enabled", "az1")
    ]


def test_get_pools(api):
    fast = api.pools()[FAST]
    assert (fast["tier"], fast["total_capacity_gb"], fast["storage_protocol"]) == ("ssd", 500, "iSCSI")
    assert list(api.pools("name=lab@tiny%23main")) == [TINY]


def test_get_pools_by_volume_type_is_answered(api):
    assert set(api.pools(f"volume_type={on(api, 'thin')}")) == {FAST, SLOW}


def test_a_remote_exception_keeps_its_http_status(api):
    with pytest.raises(HttpError, match="no-such-type") as caught:
        api.pools("volume_type=no-such-type")
    assert caught.value.status == 404


def test_create_goes_by_space_type_and_zone(api, cinder_cloud):
    assert outcome(api.volume()) == ("available", SLOW)
    beyond_physical = api.volume(600, volume_type=api.volume_type(tier="ssd"))
    assert outcome(beyond_physical) == ("available", FAST)
    remote = api.volume(availability_zone="az2")
    assert (*outcome(remote), remote["availability_zone"]) == ("available", TINY, "az2")
    cinder_cloud.delete([beyond_physical, remote])


def test_affinity_hints(api, thick):
    assert host(api.volume(hints={"same_host": [thick["id"]]})) == THICK
    assert host(api.volume(hints={"different_host": [api.volume()["id"]]})) == FAST


def test_a_refusal_reaches_the_user_the_log_and_the_bus(api, cinder_cloud):
    volume = api.volume(100_000)
    assert outcome(volume) == ("error", None)
    (message,) = api("GET", f"messages?resource_uuid={volume['id']}")["messages"]
    assert (
        message["user_message"] == "schedule allocate volume:Could not find any available weighted backend."
    )
    scheduler = cinder_cloud.lab["scheduler"]
    scheduler.wait_for_log(f"NoValidHost for create_volume of volume {volume['id']}")
    (line,) = [line for line in scheduler.log().splitlines() if volume["id"] in line]
    assert message["request_id"] in line
    assert "too large, can never fit" in line
    (event,) = wait_for(
        "the notification",
        lambda: [
            e for e in cinder_cloud.take("notifications.error") if e["payload"]["volume_id"] == volume["id"]
        ],
    )
    assert (event["event_type"], event["publisher_id"]) == ("scheduler.create_volume", "scheduler.lab")
    assert TOKEN not in repr(event)


def test_a_failed_build_is_retried_on_pools_not_yet_tried(api, cinder_cloud):
    rescued, doomed = api.volume(metadata={"fail_on": "thin"}), api.volume(metadata={"fail_on": "all"})
    assert (outcome(rescued), outcome(doomed)) == (("available", THICK), ("error", None))
    assert cinder_cloud.builds([rescued, doomed]) == [["lab@thin", "lab@thin", "lab@thick"]] * 2
    assert NO_BACKEND in api.told(doomed)
    assert not cinder_cloud.rows.all("schedsvc_claims", resource_id=doomed["id"])


def test_snapshots_and_clones_stay_with_their_source(api, thick):
    snapshot = api.make("snapshot", volume_id=thick["id"])
    assert snapshot["status"] == "available"
    assert outcome(api.volume(snapshot_id=snapshot["id"])) == ("available", THICK)
    assert outcome(api.volume(source_volid=thick["id"])) == ("available", THICK)


def test_extend(api, thick):
    before = api.reserved()
    refused = api.act(thick, "os-extend", new_size=5000)
    assert (refused["status"], refused["size"], api.reserved()) == ("available", 1, before)
    assert api.told(thick) == ["VOLUME_VOLUME_007_003"]
    grown = api.act(thick, "os-extend", new_size=3)
    assert (grown["status"], grown["size"]) == ("available", 3)


def test_retype(api, thick):
    before, thin = api.reserved(), on(api, "thin")
    refused = api.act(thick, "os-retype", new_type=thin, migration_policy="never")
    assert (*outcome(refused), refused["volume_type"]) == ("available", THICK, thick["volume_type"])
    assert api.reserved() == before
    moved = api.act(thick, "os-retype", new_type=thin, migration_policy="on-demand")
    assert (*outcome(moved), moved["volume_type"]) == ("available", SLOW, thin)


def test_migrate(api, thick):
    refused = api.act(thick, "os-migrate_volume", host=FAST)
    assert (host(refused), refused["migration_status"]) == (THICK, "error")
    moved = api.act(api.volume(), "os-migrate_volume", host=THICK)
    assert (host(moved), moved["migration_status"]) == (THICK, "success")


def test_groups(api):
    assert api.group(on(api, "nowhere"))["status"] == "error"
    group = api.group(on(api, "thick"))
    assert outcome(api.volume(volume_type=on(api, "thick"), group_id=group["id"])) == ("available", THICK)
    copy = api("POST", "groups/action", {"create-from-src": {"source_group_id": group["id"]}})["group"]
    assert api.settle("group", copy)["status"] == "available"


def test_manage_existing(api):
    volume = api.make("volume", "manageable_volumes", host=FAST, ref={"source-name": "old", "size": "2"})
    assert (*outcome(volume), volume["size"]) == ("available", FAST, 2)
    snapshot = api.make(
        "snapshot", "manageable_snapshots", volume_id=volume["id"], ref={"source-name": "old"}
    )
    assert snapshot["status"] == "available"
    unfit = api.make(
        "volume", "manageable_volumes", host=FAST, ref={"source-name": "x"}, volume_type=on(api, "thick")
    )
    assert unfit["status"] == "error"


def test_backups(api, thick):
    assert api.make("backup", volume_id=thick["id"])["status"] == "available"
    api.settle("volume", thick)
    refused = api.make("backup", volume_id=thick["id"], availability_zone="az2")
    assert (refused["status"], refused["fail_reason"]) == ("error", "Service not found for creating backup.")
    assert api.settle("volume", thick)["status"] == "available"


def test_log_levels(api):
    def levels():
        return set(api("PUT", "os-services/get-log", which)["log_levels"][0]["levels"].values())

    which = {"binary": "cinder-scheduler", "server": "lab", "prefix": "cinder.scheduler"}
    for level in ("DEBUG", "INFO"):
        api("PUT", "os-services/set-log", {**which, "level": level})
        assert levels() == {level}


def test_workers_cleanup(api, cinder_cloud):
    reply = api("POST", "workers/cleanup", {"binary": "cinder-scheduler", "host": "lab", "is_up": True})
    assert [(service["binary"], service["host"]) for service in reply["cleaning"]] == [
        ("cinder-scheduler", "lab")
    ]
    cinder_cloud.lab["scheduler"].wait_for_log("Cleaned up after service")


def test_a_cluster_goes_on_with_one_member_stopped(api, cinder_cloud):
    cloud, kind = cinder_cloud, api.volume_type(tier="shared")
    members = {}
    for name in ("first", "second"):
        members[name] = cloud.volume_service(name, host=name, cluster="pair", enabled_backends="shared")
        wait_for(
            f"a heartbeat from {name}",
            lambda name=name: [
                row for row in cloud.rows.all("services", host=f"{name}@shared") if row.updated_at
            ],
            alive=members.values(),
        )
    cloud.await_pools("pair@shared#main")
    both = cloud.api.burst(4, volume_type=kind, availability_zone="az3")
    assert cloud.settle(both) == {"available": 4}
    assert {hosts[0] for hosts in cloud.builds(both)} == {"first@shared", "second@shared"}

    members["first"].kill()
    before_it_is_missed = api.volume(volume_type=kind, availability_zone="az3")
    cloud.rows.change("services", {"host": "first@shared"}, updated_at=None)
    afterwards = api.volume(volume_type=kind, availability_zone="az3")
    members["second"].kill()
    cloud.rows.change("services", {"host": "second@shared"}, updated_at=None)
    for volume in (before_it_is_missed, afterwards):
        assert (*outcome(volume), volume["cluster_name"]) == (
            "available",
            "second@shared#main",
            "pair@shared#main",
        )


def test_db_sync_and_purge_leave_our_tables_alone(api, cinder_cloud):
    volume = api.volume()
    cinder_cloud.delete([volume])
    cinder_cloud.manage("db", "sync")
    cinder_cloud.manage("db", "purge", "0")
    assert not cinder_cloud.rows.all("volumes", id=volume["id"])
    assert cinder_cloud.rows.all("schedsvc_decisions", resource_id=volume["id"])
    assert api.volume()["status"] == "available"
