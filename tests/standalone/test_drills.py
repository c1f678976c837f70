"""`schedsvc serve` while its broker restarts, and under minutes of mixed failures."""

import contextlib
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from schedsvc.client import Client
from tests.lab.basics import wait_for, write_ini
from tests.lab.broker import messaging_conf
from tests.lab.databases import sql
from tests.standalone.bench import SMALL, node
from tests.standalone.daemons import backends, jobs, serve, summary, volume_host, wait_for_hosts

pytestmark = [pytest.mark.drill, pytest.mark.timeout(1800)]

QUEUES = {"transient": {}, "durable": {"amqp_durable_queues": True}, "quorum": {"rabbit_quorum_queue": True}}
DOWN_TIME = 20
SOAK_SECONDS = 360


class Service:
    """Replicas, one process of backends and a client, all on one kind of queue."""

    def __init__(self, lab, url, database, queues, replicas, hosts):
        rabbit = {"oslo_messaging_rabbit": QUEUES[queues]}
        options = {"DEFAULT": {"service_down_time": DOWN_TIME, "ram_allocation_ratio": 1}}
        self.database = database
        self.replicas = [serve(lab, f"replica{n}", url, database, rabbit, options) for n in range(replicas)]
        self.backends = backends(lab, "backends", url, *hosts, options=rabbit)
        for replica in self.replicas:
            replica.wait_for_log("Ready")
        self.client = Client(url, conf=messaging_conf(write_ini(lab.folder / "client.conf", rabbit)))
        wait_for_hosts(self.client, len(hosts), *self.replicas, self.backends)

    def create(self, count):
        return [self.client.create_volume({"size": 1}) for _ in range(count)]

    def states(self):
        return dict(sql(self.database, "SELECT id, state FROM schedsvc_requests"))

    def settle(self, ids):
        """How many ended in each state."""

        def counts():
            return Counter(map(self.states().get, ids))

        with contextlib.suppress(TimeoutError):
            wait_for("every request to end", lambda: counts().keys() <= {"done", "fault"}, 180, 0.5)
        return counts()

    def built(self):
        """The id and host of each job that a backend carried out, repeats included."""
        return sorted((each, host) for each, _, host, handed_back in jobs(self.backends) if not handed_back)

    def check_built_once(self, ids):
        assert self.settle(ids) == {"done": len(ids)}
        assert [each for each, _ in self.built()] == sorted(ids)
        wait_for("the claims to end", lambda: not summary(self.client)["claims"], step=0.5)


@pytest.fixture
def start(lab, rabbitmq, mariadb):
    with contextlib.ExitStack() as cleanup:

        def start(queues, replicas=1, hosts=None):
            url = rabbitmq.create("standalone")
            cleanup.callback(rabbitmq.drop, url)
            cleanup.callback(lab.close)
            service = Service(
                lab, url, mariadb.create(), queues, replicas, hosts or [volume_host("v1", 10_000)]
            )
            cleanup.enter_context(service.client)
            return service

        yield start


@pytest.mark.parametrize("queues", QUEUES)
def test_a_broker_restart_with_requests_queued(start, rabbitmq, queues):
    """The outage outlasts service_down_time, and the backend is the last to reconnect."""
    service = start(queues)
    (replica,) = service.replicas
    replica.signal(signal.SIGSTOP)
    queued = service.create(20)
    with rabbitmq.away():
        service.backends.signal(signal.SIGSTOP)
        replica.signal(signal.SIGCONT)
        replica.wait_for_log("Lost the broker")
        time.sleep(DOWN_TIME)
    replica.wait_for_log("Ready", count=2)
    later = service.create(20)
    time.sleep(DOWN_TIME / 4)
    service.backends.signal(signal.SIGCONT)
    assert service.settle(later) == {"done": 20}
    if queues == "transient":
        # The broker has lost them. A request with no outcome is safe to send again.
        for each in set(queued) - service.states().keys():
            service.client.create_volume({"id": each, "size": 1})
    service.check_built_once(queued + later)


@pytest.mark.parametrize("queues", ["durable", "quorum"])
def test_a_broker_killed_in_a_burst(start, rabbitmq, queues):
    service = start(queues, replicas=2)
    for replica in service.replicas:
        replica.signal(signal.SIGSTOP)
    ids = service.create(300)
    for replica in service.replicas:
        replica.signal(signal.SIGCONT)
    wait_for("the first job", service.built, step=0.005)
    rabbitmq.process.kill()
    assert len(service.built()) < len(ids)
    rabbitmq.start()
    service.check_built_once(ids)


def test_minutes_of_requests_while_replicas_the_broker_and_the_database_are_killed(start, rabbitmq, mariadb):
    """Every volume is first handed back by the emptiest backend, and the compute hosts fill up on the way."""
    slots = {"c1": 40, "c2": 60}
    hosts = [volume_host("v1", 5000), volume_host("v2", 5000), volume_host("bad", 9000, broken="no disk")]
    hosts += [("compute", name, node(100, SMALL["memory_mb"] * count, 5000)) for name, count in slots.items()]
    service = start("quorum", replicas=3, hosts=hosts)
    watched, *others = service.replicas
    volumes, servers, memory, kills, began = [], [], [], Counter(), time.monotonic()

    def going():
        return time.monotonic() < began + SOAK_SECONDS

    def keep_asking():
        while going() or len(servers) <= sum(slots.values()):
            volumes.extend(service.create(2))
            servers.extend(service.client.run_instance({"flavor": SMALL}))
            time.sleep(0.5)

    victims = {"replica": others, "broker": [rabbitmq], "database": [mariadb]}
    dice = random.Random(1)
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(keep_asking)
        while going():
            for kind in dice.sample(["replica"] * 4 + ["broker", "database"], 6):
                time.sleep(dice.uniform(2, 10))
                victim = dice.choice(victims[kind])
                (victim if kind == "replica" else victim.process).kill()
                victim.start()
                kills[kind] += 1
            memory.append(watched.rss_mib())
        asking.result()

    room = sum(slots.values())
    assert service.settle(volumes) == {"done": len(volumes)}
    assert service.settle(servers) == {"done": room, "fault": len(servers) - room}
    assert Counter(host for _, host in service.built() if host in slots) == slots
    service.check_built_once([each for each, state in service.states().items() if state == "done"])
    print(f"{len(volumes)} volumes, {len(servers)} servers, kills: {dict(kills)}")
    print(f"{memory[0]:.1f} MiB after the first round of kills, and {memory[-1]:.1f} MiB after the last")
    assert len(memory) > 1
    assert memory[-1] < memory[0] * 1.15
