"""What production clouds do to a scheduler, on a real Cinder: alarms, late rows, long copies, clusters."""

import contextlib
import json
import signal
import time

import pymysql
import pytest
import sqlalchemy as sa

from schedsvc.store.database import utcnow
from tests.lab.alarms import memory_alarm
from tests.lab.basics import wait_for
from tests.lab.cinder.api import outcome
from tests.lab.cinder.cloud import THICK, Cloud
from tests.lab.cinder.messages import new_id
from tests.lab.databases import sql
from tests.lab.faults import Fault
from tests.lab.processes import Lab

pytestmark = pytest.mark.timeout(1200)
drill, deployment = pytest.mark.drill, pytest.mark.deployment
REPORT_SOON = {"schedsvc": {"lost_request_timeout": 6}}


@contextlib.contextmanager
def frozen(process):
    process.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.signal(signal.SIGCONT)


def assert_built_once(cloud, volumes):
    assert cloud.settle(volumes) == {"available": len(volumes)}
    assert [len(hosts) for hosts in cloud.builds(volumes)] == [1] * len(volumes)
    assert [cloud.api.told(volume) for volume in volumes] == [[]] * len(volumes)


def test_a_volume_handed_back_while_downloading_is_built(cinder_cloud, api):
    volume = api.volume(metadata={"fail_after_download": "once"})
    assert (volume["status"], len(cinder_cloud.builds([volume])[0])) == ("available", 2)


@drill
def test_a_broker_alarm_with_requests_in_hand_fails_nothing(cloud, lab, rabbitmq):
    scheduler = cloud.scheduler(REPORT_SOON)
    with contextlib.ExitStack() as alarm:
        with frozen(scheduler):
            volumes = cloud.api.burst(3)
            alarm.enter_context(memory_alarm(lab, rabbitmq))
        for volume in volumes:
            scheduler.wait_for_log(f"Volume {volume['id']} has waited over 6 s")
        time.sleep(20)
        assert cloud.statuses(volumes) == {"creating": 3}
    assert_built_once(cloud, volumes)


@drill
def test_a_cast_that_was_lost_with_the_connection_is_sent_again(cloud):
    lost_commit = Fault("schedsvc.rpc.rabbit:RequestLink.commit", action="disconnect")
    cloud.lab["scheduler"].kill()
    volume = cloud.api.request_volume()
    scheduler = cloud.scheduler({"DEFAULT": {"service_down_time": 20}}, faults=[lost_commit])
    assert_built_once(cloud, [volume])
    assert f"Placing volume {volume['id']} again" in scheduler.log()


def status_after_late_row(cloud, table, request):
    """The row becomes visible three seconds after the scheduler gets the request."""
    rows = sa.Table(table, sa.MetaData(), autoload_with=cloud.rows.engine, resolve_fks=False)
    with sa.create_engine(cloud.database_url, poolclass=sa.NullPool).connect() as db:
        with frozen(cloud.lab["scheduler"]):
            this = rows.c.id == (row_id := request()["id"])
            db.execute(sa.text("SET foreign_key_checks = 0"))
            row = db.execute(rows.select().where(this)).mappings().one()
            db.execute(rows.delete().where(this))
            db.commit()
            db.execute(rows.insert(), dict(row))
        time.sleep(3)
        db.commit()
    return final_status(cloud, table, row_id)


def final_status(cloud, table, row_id):
    def status():
        return cloud.rows.one(table, id=row_id).status

    wait_for(f"the end of the work on {table}", lambda: status() not in ("creating", "managing"))
    return status()


def new_resources(api):
    """By table, a function that asks for a new resource."""
    group_type = api("POST", "group_types", {"group_type": {"name": new_id()}})["group_type"]["id"]
    types = [api.volume_type(volume_backend_name="thick")]

    def post(path, kind, **fields):
        return lambda: api("POST", path, {kind: fields})[kind]

    return {
        "snapshots": post("snapshots", "snapshot", volume_id=api.volume()["id"]),
        "backups": post("backups", "backup", volume_id=api.volume()["id"]),
        "groups": post("groups", "group", group_type=group_type, volume_types=types, availability_zone="az1"),
        "volumes": post("manageable_volumes", "volume", host=THICK, ref={"source-name": "old"}),
    }


@drill
def test_requests_whose_rows_are_late_are_carried_out(cinder_cloud, api):
    seen = {
        table: status_after_late_row(cinder_cloud, table, ask) for table, ask in new_resources(api).items()
    }
    assert seen == dict.fromkeys(seen, "available")


def thick_room(cloud):
    """By a report that is sent after this call."""
    asked_at = utcnow()
    cloud.ask_for_reports()
    wait_for("a report", lambda: cloud.rows.one("schedsvc_reports", backend="lab@thick").stamp > asked_at)
    pool = cloud.api.pools()[THICK]
    return int(pool["free_capacity_gb"] - pool["total_capacity_gb"] * pool["reserved_percentage"] / 100)


@drill
@pytest.mark.parametrize("work", ["migration", "retype", "download", "clone", "restore"])
def test_long_work_counts_once_while_it_copies(cinder_cloud, api, work):
    cloud, thick = cinder_cloud, api.volume_type(volume_backend_name="thick")
    room = thick_room(cloud)
    size = room * 2 // 3
    # Between types that differ in more than the backend, Cinder copies a volume itself.
    slow = api.volume_type(tier="hdd") if work == "retype" else None
    source = api.volume(1, volume_type=thick) if work == "clone" else api.volume(size, volume_type=slow)
    room -= work == "clone"
    backup = api.make("backup", volume_id=source["id"]) if work == "restore" else None
    made = [source]
    # A report that shows the source before the long work starts, so that the two cannot be confused.
    assert thick_room(cloud) == room
    with cloud.copies_held(), frozen(cloud.lab["backup"]) if backup else contextlib.nullcontext():
        if work == "migration":
            action = {"os-migrate_volume": {"host": THICK, "force_host_copy": True}}
            api("POST", f"volumes/{source['id']}/action", action)
        elif work == "retype":
            action = {"os-retype": {"new_type": thick, "migration_policy": "on-demand"}}
            api("POST", f"volumes/{source['id']}/action", action)
        else:
            origin = {
                "download": {"metadata": {"download": "slowly"}},
                "clone": {"source_volid": source["id"]},
                "restore": {"backup_id": backup and backup["id"]},
            }
            made.append(api.request_volume(size, volume_type=thick, **origin[work]))
        wait_for("a report that shows the space", lambda: thick_room(cloud) == room - size, step=1)
        wait_for(
            "the claims to end",
            lambda: thick_room(cloud) and not cloud.rows.all("schedsvc_claims", target=THICK),
            step=2,
        )
        too_big, filling = (api.volume(room - size + extra, volume_type=thick) for extra in (1, 0))
        assert [outcome(too_big), outcome(filling)] == [("error", None), ("available", THICK)]
        row = cloud.rows.one("volumes", id=made[-1]["id"])
        assert row.status in ("creating", "downloading") or row.migration_status == "migrating"
    cloud.delete([api.settle("volume", volume) for volume in [*made, too_big, filling]])
    wait_for("the room to come back", lambda: thick_room(cloud) == room + (work == "clone"), step=1)


@drill
def test_three_members_of_a_ceph_like_cluster_fill_its_pool_once(cinder_cloud, api):
    cloud, hosts = cinder_cloud, ["ceph1", "ceph2", "ceph3"]
    members = [
        cloud.volume_service(host, host=host, cluster="all", enabled_backends="ceph") for host in hosts
    ]

    def reporting():
        reports = cloud.rows.all("schedsvc_reports", backend="all@ceph")
        return reports and len(json.loads(reports[0].history)["last_sent"]) == len(hosts)

    def no_claims():
        cloud.ask_for_reports()
        return not cloud.rows.all("schedsvc_claims", backend="all@ceph")

    try:
        wait_for("a report from each member", reporting, 600, alive=members)
        cloud.await_pools("all@ceph#main")
        volumes = []
        for _ in range(4):
            volumes += api.burst(3, size=25, availability_zone="az4")
            cloud.settle(volumes)
            wait_for("the claims to end", no_claims, step=2)
        assert cloud.statuses(volumes) == {"available": 4, "error": 8}
        assert len({host for builds in cloud.builds(volumes) for host in builds}) > 1
        cloud.delete(volumes)
    finally:
        for host, member in zip(hosts, members, strict=True):
            member.kill()
            cloud.rows.change("services", {"host": f"{host}@ceph"}, updated_at=None)


@pytest.fixture(scope="module")
def on_galera(tmp_path_factory, cinder_env, galera, rabbitmq):
    """Cinder's own services use the first node."""
    with Lab(tmp_path_factory.mktemp("on-galera")) as made:
        url = galera.nodes[0].in_place_of_proxy(galera.create("cinder"))
        yield Cloud(made, cinder_env, url, rabbitmq.create("cinder")).up()


def through(cloud, node):
    return {"database": {"connection": node.in_place_of_proxy(cloud.database_url)}}


@deployment
def test_requests_that_reach_a_lagging_galera_node_before_their_rows_are_carried_out(on_galera, galera):
    cloud, lagging = on_galera, galera.nodes[1]
    cloud.scheduler(through(cloud, lagging))
    requests = new_resources(cloud.api)
    # Without flow control the others run ahead of a node that cannot apply their writes.
    sql(lagging.admin_url, "SET GLOBAL wsrep_desync = ON")
    try:
        with sa.create_engine(lagging.admin_url, poolclass=sa.NullPool).connect() as db:
            snapshots = f"{sa.make_url(cloud.database_url).database}.snapshots"
            db.execute(sa.text(f"LOCK TABLES {snapshots} READ"))
            made = {table: ask()["id"] for table, ask in requests.items()}
            time.sleep(5)
            assert not db.execute(sa.text(f"SELECT id FROM {snapshots}")).all(), "the node did not lag"
    finally:
        sql(lagging.admin_url, "SET GLOBAL wsrep_desync = OFF")
    seen = {table: final_status(cloud, table, row_id) for table, row_id in made.items()}
    assert seen == dict.fromkeys(seen, "available")


@contextlib.contextmanager
def isolated(node):
    """It answers every query with error 1047, even those with which SQLAlchemy opens a connection."""

    def isolate(flag):
        login = node.admin_url.translate_connect_args(username="user")
        with pymysql.connect(**login, ssl_disabled=True) as link:
            link.cursor().execute(f"SET GLOBAL wsrep_provider_options = 'gmcast.isolate={flag}'")

    isolate(1)
    try:
        yield
    finally:
        isolate(0)


@deployment
def test_the_requests_of_a_replica_that_is_cut_off_from_galera_are_not_failed(on_galera, galera):
    cloud, (first, cut_off, third) = on_galera, galera.nodes
    cloud.scheduler(through(cloud, cut_off), REPORT_SOON)
    healthy = cloud.scheduler(through(cloud, third), REPORT_SOON, name="scheduler2")
    with isolated(cut_off):
        wait_for("the others to go on without it", lambda: first.status("wsrep_cluster_size") == "2")
        volumes = cloud.api.burst(6)
        time.sleep(40)
        held = cloud.statuses(volumes)
        print(f"during the cut: {dict(held)}")
        assert held.keys() <= {"available", "creating"}
        assert healthy.log().count("for a scheduler to take it") >= held["creating"]
    assert_built_once(cloud, volumes)
