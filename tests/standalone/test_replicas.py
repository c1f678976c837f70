"""Real processes on real RabbitMQ, MariaDB and PostgreSQL."""

import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from schedsvc.client import Client
from tests.lab.basics import wait_for
from tests.lab.databases import sql
from tests.lab.faults import Fault, faulty
from tests.standalone.bench import SMALL, node
from tests.standalone.daemons import backends, jobs, serve, summary, volume_host, wait_for_hosts

pytestmark = pytest.mark.xdist_group("standalone")

ROOMY = {"DEFAULT": {"service_down_time": 600, "ram_allocation_ratio": 1}}


def settled(database, count, alive):
    def states():
        found = dict(sql(database, "SELECT id, state FROM schedsvc_requests"))
        return len(found) == count and "placed" not in found.values() and found

    return wait_for(f"{count} requests to settle", states, 240, 0.3, alive=alive)


@pytest.mark.parametrize("server", ["mariadb", "postgresql"])
def test_200_requests_at_two_replicas_are_each_cast_once_or_faulted(lab, rabbitmq, request, server):
    url, database = rabbitmq.create("standalone"), request.getfixturevalue(server).create()
    replicas = [
        serve(lab, name, url, database, ROOMY, {"schedsvc": {"prefetch": 8}}) for name in ("one", "two")
    ]
    hosts = [
        backends(lab, "storage", url, volume_host("v1@lvm", 300), volume_host("v2@lvm", 200)),
        backends(lab, "compute", url, *(("compute", f"c{n}", node(memory_mb=n * 10240)) for n in (1, 2, 3))),
    ]
    for replica in replicas:
        replica.wait_for_log("Ready")
    with Client(url) as client:
        wait_for_hosts(client, 5, *replicas, *hosts)

        def ask(n):
            return client.create_volume({"size": 10}) if n % 2 else client.run_instance({"flavor": SMALL})[0]

        with ThreadPoolExecutor(20) as threads:
            ids = list(threads.map(ask, range(200)))
        states = settled(database, 200, replicas + hosts)
        cast = jobs(*hosts)
        assert Counter(host for _, _, host, _ in cast) == {
            "v1@lvm": 30,
            "v2@lvm": 20,
            "c1": 10,
            "c2": 20,
            "c3": 30,
        }
        faulted = [each for each in ids if states[each] == "fault"]
        assert sorted([job[0] for job in cast] + faulted) == sorted(ids)
        assert client.outcome(faulted[0]).fault["name"] == "NoValidHost"
        assert summary(client)["claims"] == 0
    assert all("successfully scheduled" in replica.log() for replica in replicas)
    assert [replica.stop() for replica in replicas] == [0, 0]


def test_a_replica_killed_in_mid_burst_loses_and_doubles_nothing(lab, rabbitmq, mariadb):
    url, database = rabbitmq.create("standalone"), mariadb.create()
    small_batches = {"schedsvc": {"batch_size": 2, "prefetch": 20}}
    doomed, survivor = (serve(lab, name, url, database, ROOMY, small_batches) for name in ("one", "two"))
    storage = backends(
        lab, "storage", url, volume_host("good", 1000), volume_host("bad", 1100, broken="no disk")
    )
    for replica in (doomed, survivor):
        replica.wait_for_log("Ready")
    with Client(url) as client:
        wait_for_hosts(client, 2, doomed, survivor, storage)
        doomed.signal(signal.SIGSTOP)
        ids = [client.create_volume({"size": 10}) for _ in range(100)]
        survivor.signal(signal.SIGHUP)
        doomed.signal(signal.SIGCONT)
        doomed.wait_for_log("successfully scheduled")
        doomed.kill()
        assert set(settled(database, 100, [survivor, storage]).values()) == {"done"}
        cast = jobs(storage)
        assert sorted(each for each, _, host, _ in cast if host == "good") == sorted(ids)
        assert len(cast) == len(set(cast)) > 100
        assert summary(client)["claims"] == 0
    survivor.wait_for_log("Reloaded the configuration")


_STEPS = {
    "decode": Fault("schedsvc.service.loop:SchedulingLoop.receive", "before", matching="doomed"),
    "decide": Fault("schedsvc.standalone.operations.create:Place.schedule", "after", matching="doomed"),
    "commit": Fault("schedsvc.service.loop:SchedulingLoop._finish", "before", matching="doomed"),
    "send": Fault("schedsvc.rpc.rabbit:RequestLink.publish", "after", matching="doomed"),
}


@pytest.mark.drill
@pytest.mark.parametrize("step", _STEPS)
def test_a_kill_at_each_step(lab, rabbitmq, postgresql, step):
    url, database = rabbitmq.create("standalone"), postgresql.create()
    first = serve(lab, "one", url, database, ROOMY, command=faulty("schedsvc", _STEPS[step]))
    storage = backends(lab, "storage", url, volume_host("v1", 10))
    first.wait_for_log("Ready")
    with Client(url) as client:
        wait_for_hosts(client, 1, first, storage)
        client.create_volume({"id": "doomed", "size": 10})
        assert (first.wait(), jobs(storage)) == (-signal.SIGKILL, [])
        serve(lab, "one", url, database, ROOMY)
        assert client.wait("doomed", done=True).state == "done"
        assert (jobs(storage), summary(client)["claims"]) == ([("doomed", 1, "v1", False)], 0)


@pytest.mark.drill
def test_an_outage_of_the_database_longer_than_service_down_time_refuses_nothing(lab, rabbitmq, mariadb):
    url, database = rabbitmq.create("standalone"), mariadb.create()
    replica = serve(lab, "one", url, database, {"DEFAULT": {"service_down_time": 10}})
    storage = backends(lab, "storage", url, volume_host("v1", 500))
    replica.wait_for_log("Ready")
    with Client(url) as client:
        wait_for_hosts(client, 1, replica, storage)
        with mariadb.away():
            ids = [client.create_volume({"size": 10}) for _ in range(50)]
            replica.wait_for_log("Holding requests")
            time.sleep(15)
        assert set(settled(database, 50, [replica, storage]).values()) == {"done"}
    assert sorted(job[0] for job in jobs(storage)) == sorted(ids)
