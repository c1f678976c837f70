"""Plans made from a real Nova, and carried out through its API."""

import contextlib
import json
import signal
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.executor.applying import Apply
from tests.lab.databases import sql
from tests.lab.nova import audit
from tests.lab.nova.cloud import PASSWORD
from tests.lab.nova.tenant import host

pytestmark = pytest.mark.timeout(900)

CELL1 = ["compute1", "compute2", "compute3"]


@pytest.fixture
def ask(schedsvc, tenant):
    yield lambda *argv: schedsvc(*argv, "--config-file", tenant.cloud.scheduler_conf)
    for name in CELL1:
        tenant.set_service(name, status="enabled")
    # Its cached candidates would lack the hosts that were disabled, for the first seconds of the next test.
    tenant.cloud.lab["scheduler"].kill()


@pytest.fixture
def plan(tmp_path):
    return tmp_path / "plan.json"


def completed_migrations(cloud, servers):
    query = "SELECT instance_uuid FROM migrations WHERE status IN ('completed', 'confirmed')"
    return Counter(uuid for (uuid,) in sql(cloud.db["cell1"], query) if uuid in {s["id"] for s in servers})


@contextlib.contextmanager
def boots_arriving(tenant):
    stop, booted = threading.Event(), []

    def boot():
        while len(booted) < 6 and not stop.wait(3):
            booted.extend(tenant.attempt())

    with ThreadPoolExecutor(1) as thread:
        booting = thread.submit(boot)
        try:
            yield
        finally:
            stop.set()
    booting.result()
    assert {server["status"] for server in booted} == {"ACTIVE"}


def test_a_snapshot_has_each_servers_request_and_plans_as_the_live_cloud_does(
    tenant, ask, schedsvc, tmp_path
):
    tenant.aggregate(["compute1", "compute2"], availability_zone="east")
    changed, hints = tenant.flavor(), tenant.group("anti-affinity", rules={"max_server_per_host": 2})
    in_zone = tenant.boot(availability_zone="east", host="compute1", hints=hints, flavorRef=changed)
    locked, together = (
        tenant.boot(host="compute1"),
        tenant.boot(host="compute1", hints=tenant.group("affinity")),
    )
    tenant.nova("POST", f"/servers/{locked['id']}/action", {"lock": None})
    tenant.nova(
        "POST", f"/flavors/{changed}/os-extra_specs", {"extra_specs": {"trait:CUSTOM_NONE": "required"}}
    )

    path = tmp_path / "cloud.json"
    assert ask("snapshot", "-o", path).status == 0
    snapshot = json.loads(path.read_text())
    (entry,) = (each for each in snapshot["hosts"] if each["host"] == "compute1")
    servers = {server["uuid"]: server for server in entry["instances"]}
    assert (snapshot["format"], snapshot["failed_reads"]) == (2, [])
    assert servers[in_zone["id"]]["flavor"]["extra_specs"] == {}
    assert servers[in_zone["id"]]["availability_zone"] == "east"
    assert servers[locked["id"]]["flavor"] == locked["flavor"]["original_name"]
    assert servers[locked["id"]]["availability_zone"] is None
    assert servers[locked["id"]]["allocations"] == {entry["uuid"]: tenant.held(locked)["compute1"]}
    group = {"uuid": hints["group"], "policy": "anti-affinity", "members": [in_zone["id"]]}
    assert {**group, "rules": {"max_server_per_host": 2}} in snapshot["groups"]

    for command in (["capacity"], ["plan", "drain", "compute1"]):
        live = ask(*command, "--json")
        assert live.json == schedsvc(*command, "--json", "--snapshot", path).json
    assert [(move["id"], move["to"]) for move in live.json["waves"][0]["moves"]] == [
        (in_zone["id"], "compute2")
    ]
    stuck = {each["id"]: each["code"] for each in live.json["stuck"]}
    assert (live.status, stuck) == (1, {locked["id"]: "locked", together["id"]: "affinity_group"})
    # Nova agrees that even the only member of an affinity group cannot move.
    after = tenant.act(together, "ACTIVE", **{"os-migrateLive": {"host": None, "block_migration": "auto"}})
    assert host(after) == "compute1"


def test_as_many_fit_as_nova_builds(tenant, ask):
    tenant.aggregate(["compute1", "compute4"], availability_zone="west")
    flavor = tenant.flavor(ram=300_000)
    tenant.boot(flavorRef=flavor, host="compute4")
    rooms = {room["zone"]: room for room in ask("capacity", "--flavor", flavor, "--json").json["flavors"]}
    assert rooms["west"]["runs_out"] == "MEMORY_MB"
    tenant.boot_many(rooms["west"]["fit"], flavorRef=flavor, availability_zone="west")
    tenant.refused(flavorRef=flavor, availability_zone="west")
    assert ask("capacity", "--json").json["unsafe_hosts"] == ["compute1", "compute4"]


@pytest.mark.drill
def test_a_drain_outlasts_a_kill_and_a_failed_migration(tenant, ask, plan):
    cloud, fast = tenant.cloud, tenant.aggregate(["compute1", "compute2"], fast="true")
    picky = tenant.boot(
        host="compute1", flavorRef=tenant.flavor({"aggregate_instance_extra_specs:fast": "true"})
    )
    servers = [picky, *tenant.boot_many(4, host="compute1")]
    tenant.act(servers[-1], "SHUTOFF", **{"os-stop": None})
    assert ask("plan", "drain", "compute1").status == 1
    assert ask("plan", "drain", "compute1", "--cold", "-o", plan).status == 0
    servers.append(tenant.boot(host="compute1"))

    status, output = Apply(plan, cloud.login).finish("n\n")
    assert (status, "Nothing was changed" in output, cloud.service("compute1")["status"]) == (
        1,
        True,
        "enabled",
    )

    # Only the scheduler can see this, so the failure also shows that the destination is not forced.
    tenant.nova("POST", f"/os-aggregates/{fast}/action", {"remove_host": {"host": "compute2"}})
    with boots_arriving(tenant):
        killed = Apply(plan, cloud.login, "--yes").until(": moved").until(": started")
        killed.kill()
        killed.finish()
        status, output = Apply(plan, cloud.login, "--yes").finish()
    tenant.nova("POST", f"/os-aggregates/{fast}/action", {"add_host": {"host": "compute2"}})
    assert status == 1
    assert "failed: it is on compute1: No valid host was found" in output
    assert f"Still on compute1: {picky['id']} Left disabled: compute1" in output
    assert cloud.service("compute1")["disabled_reason"].startswith("schedsvc apply: drain")

    status, output = Apply(plan, cloud.login).finish("y\n")
    assert (status, "1 moved, 4 moved earlier" in output, PASSWORD in output) == (0, True, False)
    assert completed_migrations(cloud, servers) == Counter(server["id"] for server in servers)
    assert tenant.show(servers[4])["status"] == "SHUTOFF"
    assert "compute1" not in {node for _, node in audit.servers_on_hosts(cloud)}
    audit.check(cloud)


@pytest.mark.drill
def test_hosts_are_serviced_in_waves_while_boots_arrive(tenant, ask, plan, tmp_path):
    cloud, serviced = tenant.cloud, tmp_path / "serviced"
    for name in CELL1:
        tenant.boot_many(2, host=name)
    assert ask("plan", "maintenance", *CELL1, "-o", plan).status == 0
    (script := tmp_path / "service.py").write_text(
        "import sys, sqlalchemy as sa\n"
        f"db = sa.create_engine({cloud.db['cell1']!r}).connect()\n"
        "for name in sys.argv[1:]:\n"
        "    def count(table, condition):\n"
        "        query = f'SELECT COUNT(*) FROM {table} WHERE host = :name AND NOT deleted AND {condition}'\n"
        "        return db.scalar(sa.text(query), {'name': name})\n"
        "    assert (count('instances', 'TRUE'), count('services', 'disabled')) == (0, 1)\n"
        f"    print(name, file=open({str(serviced)!r}, 'a'))\n"
    )
    hook = ("--yes", "--run", f"{sys.executable} {script}")
    with boots_arriving(tenant):
        interrupted = Apply(plan, cloud.login, *hook).until(": started")
        interrupted.send_signal(signal.SIGINT)
        status, output = interrupted.finish()
        assert (status, "1 moved." in output, "no move is running" in output) == (130, True, True)
        status, output = Apply(plan, cloud.login, "--yes").finish()
        assert (status, "Paused, with" in output) == (1, True)
        status, output = Apply(plan, cloud.login, *hook).finish()
    assert status == 0
    assert sorted(serviced.read_text().split()) == CELL1
    assert {cloud.service(name)["status"] for name in CELL1} == {"enabled"}
    audit.check(cloud)
    assert Apply(plan, cloud.login, *hook).finish()[0] == 0
    assert sorted(serviced.read_text().split()) == CELL1


def test_a_disabled_cell_has_no_room_but_keeps_its_servers(tenant, ask):
    server, switch = (
        tenant.boot(host="compute4"),
        "UPDATE cell_mappings SET disabled = :off WHERE name = 'cell2'",
    )
    before = ask("capacity", "--flavor", tenant.small, "--json").json["zones"]
    sql(tenant.cloud.db["api"], switch, off=1)
    try:
        after = ask("capacity", "--flavor", tenant.small, "--json").json["zones"]
        stuck = ask("plan", "drain", "compute4", "--json").json["stuck"]
    finally:
        sql(tenant.cloud.db["api"], switch, off=0)
    assert (before[0]["hosts"], after[0]["hosts"]) == (4, 3)
    assert [(each["id"], each["code"]) for each in stuck] == [(server["id"], "in_another_cell")]
