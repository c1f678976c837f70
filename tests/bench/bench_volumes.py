"""create_volume, from cinder-api's cast to the one that cinder-volume gets. Every choice is checked."""

import json
import random
import sys
import time
from collections import Counter
from pathlib import Path

import amqp
import pytest

from tests.bench.figures import IN_FLIGHT, NAMES, TURNS, Load, Run, skewed
from tests.lab import broker
from tests.lab.basics import wait_for
from tests.lab.cinder import messages
from tests.lab.cinder.messages import data
from tests.lab.cinder.site import COMMAND, QUEUE, Site
from tests.lab.databases import sql

# As cinder-api 29 sent it, for 1 GB with tier=ssd in az1.
CAPTURED = Path(__file__).with_name("create_volume.json").read_text()
SAMPLE = data(json.loads(CAPTURED)["args"]["volume"])
TYPES = [{"tier": tier, "rack": f"r{rack}"} for rack in range(10) for tier in ("ssd", "hdd")]
TOO_LARGE = 10**7


def backends(count):
    """Ten pools to a backend. A quarter suit the usual request."""
    found = {}
    for number in range(count):
        backend, position = divmod(number, 10)
        thin, total, used = number % 3 == 0, 100_000 + 37 * (number % 101), 1000 + 53 * (number % 97)
        found.setdefault(f"sim{backend}@be", []).append(
            {"pool_name": f"p{position}", "total_capacity_gb": total, "free_capacity_gb": total - used}
            | {"allocated_capacity_gb": used, "provisioned_capacity_gb": used, "reserved_percentage": 5}
            | {"thin_provisioning_support": thin, "thick_provisioning_support": not thin, "multiattach": True}
            | {"max_over_subscription_ratio": "2.0", "rack": f"r{position}"}
            | {"tier": "hdd" if (position + backend // 2) % 2 else "ssd"}
        )
    return found


def request(volume_id, size, specs, backend):
    message = json.loads(CAPTURED.replace(SAMPLE["id"], volume_id))
    spec = data(message["args"]["request_spec"])
    data(spec["volume_properties"])["size"], data(spec["volume_type"])["extra_specs"] = size, specs
    spec["resource_backend"] = backend
    return {**message, "_unique_id": volume_id.replace("-", "")}


class Cloud:
    """Plays cinder-api and every cinder-volume."""

    def __init__(self, site, pools):
        self.site, self.backends = site, backends(pools)
        self.sent, self.latencies, self.wanted, self.placed, self.replies = {}, [], {}, {}, []
        for number, name in enumerate(self.backends):
            site.rows.service(name, availability_zone=f"az{number % 2 + 1}")
        self.link = broker.connect(site.transport_url)
        self.channel = self.link.channel()
        self.channel.exchange_declare("openstack", "topic", auto_delete=False)
        self.inbox = self.channel.queue_declare(exclusive=True).queue
        self.channel.queue_bind(self.inbox, "openstack", "cinder-volume.#")
        self.channel.basic_consume(self.inbox, callback=self._receive, no_ack=True)

    def sql(self, statement, **parameters):
        return sql(self.site.database_url, statement, **parameters)

    def counters(self):
        status = {name: int(count) for name, count in self.sql("SHOW GLOBAL STATUS LIKE 'Com\\_%'")}
        verbs = ("select", "insert", "update", "update_multi", "delete")
        statements = sum(status[f"Com_{verb}"] for verb in verbs)
        return Counter(statements=statements, commits=status["Com_commit"])

    def _receive(self, delivery):
        now, message = time.perf_counter(), messages.unwrap(delivery.body)
        if message.get("method") == "create_volume":
            volume = data(message["args"]["volume"])
            self.latencies.append(now - self.sent.pop(volume["id"]))
            self.placed[volume["id"]] = (volume["host"], delivery.delivery_info["routing_key"])
        elif "result" in message:
            self.replies.append(message["result"])

    def send(self, body, exchange="openstack", key=QUEUE):
        self.channel.basic_publish(
            amqp.Message(body, content_type="application/json", delivery_mode=2), exchange, key
        )

    def wait(self, done):
        while not done():
            self.link.drain_events(timeout=300)

    def report(self, name):
        self.send(messages.wrap(messages.report(name, *self.backends[name])), f"{QUEUE}_fanout", "")

    def wait_ready(self):
        wait_for("a consumer", lambda: broker.queue_state(self.site.transport_url, QUEUE)[1])
        time.sleep(2)  # The fanout's queue has no name to wait for.
        for name in self.backends:
            self.report(name)

        def lists_the_last_pool():
            call = messages.call("get_pools", filters={"name": f"{name}#p9"})
            self.send(messages.wrap({**call, "_reply_q": self.inbox, "_context_is_admin": True}))
            self.wait(lambda: self.replies)
            return self.replies.pop()

        wait_for("the last pool", lists_the_last_pool, 600, step=0.5)

    def prepare(self, shapes):
        volumes = self.site.rows.new_volumes(len(shapes))
        self.sql("UPDATE volumes SET attach_status = 'detached', use_quota = 1 WHERE use_quota IS NULL")
        return [
            (v["id"], shape, messages.wrap(request(v["id"], *shape)))
            for v, shape in zip(volumes, shapes, strict=True)
        ]

    def run(self, shapes, window, seconds, meanwhile=lambda _: None):
        casts, self.latencies, refused = self.prepare(shapes), [], []
        before, began = self.counters(), time.perf_counter()
        for volume_id, shape, body in casts:
            self.wait(lambda: len(self.sent) < window)
            if (elapsed := time.perf_counter() - began) > seconds:
                break
            meanwhile(elapsed)
            if shape[0] == TOO_LARGE:
                refused.append(volume_id)
            else:
                self.sent[volume_id], self.wanted[volume_id] = time.perf_counter(), shape
            self.send(body)
        self.wait(lambda: not self.sent)
        load = Load(self.latencies, time.perf_counter() - began, self.counters() - before)
        errors = "SELECT id FROM volumes WHERE status = 'error'"
        wait_for("the refusals", lambda: {each for (each,) in self.sql(errors)} == set(refused))
        self.sql("UPDATE volumes SET status = 'available' WHERE status IN ('creating', 'error')")
        self.sql("DELETE FROM workers")
        return load

    def usual(self, count, window, seconds):
        return self.run([(1, {"tier": "ssd"}, None)] * count, window, seconds)

    def realistic(self, count, seconds):
        """20 types with skewed use, mixed sizes, 5% refusals, 10% tied to a backend as a group's members are.

        Backends finish their volumes each second, a third are deleted, and every backend reports each minute.
        """
        dice, names, state = (
            random.Random(1),
            list(self.backends),
            {"reported": 0, "second": 0, "built": len(self.placed)},
        )

        def shape():
            if (draw := dice.random()) < 0.1:
                return 10, {}, names[2 * dice.randrange(len(names) // 2)]
            return (
                TOO_LARGE if draw < 0.15 else skewed(dice, [1, 10, 20, 50, 100, 500]),
                skewed(dice, TYPES),
                None,
            )

        def meanwhile(elapsed):
            while state["reported"] < elapsed / 60 * len(names):
                self.report(names[state["reported"] % len(names)])
                state["reported"] += 1
            if int(elapsed) > state["second"]:
                state["second"] = int(elapsed)
                built, state["built"] = list(self.placed)[state["built"] :], len(self.placed)
                done = "status = 'available', deleted = (CRC32(id) % 3 = 0)"
                self.sql(f"UPDATE volumes SET {done} WHERE id IN :ids", ids=built or [""])

        return self.run([shape() for _ in range(count)], IN_FLIGHT, seconds, meanwhile)

    def check(self):
        stored = dict(self.sql("SELECT id, host FROM volumes WHERE host IS NOT NULL"))
        assert stored.keys() == self.placed.keys() == self.wanted.keys()
        for volume_id, (host, key) in self.placed.items():
            (backend, pool), (_, specs, tied_to) = host.split("#"), self.wanted[volume_id]
            node = backend.partition("@")[0]
            assert (stored[volume_id], key, tied_to or backend) == (
                host,
                f"cinder-volume.{backend}.{node}",
                backend,
            )
            assert specs.items() <= self.backends[backend][int(pool[1:])].items()
            assert int(node.removeprefix("sim")) % 2 == 0, "it is not in az1"


def start(lab, cinder_env, mariadb, rabbitmq, name, pools):
    """A scheduler with a database and a virtual host of its own."""
    options = {"DEFAULT": {"service_down_time": 7200}}
    site = Site(lab, mariadb.create(name), rabbitmq.create(name), options)
    lab.run("sync", [cinder_env / "bin/cinder-manage", "--config-file", site.conf("sync"), "db", "sync"])
    default_type = "ALTER TABLE volumes ALTER volume_type_id SET DEFAULT :type"
    sql(site.database_url, default_type, type=SAMPLE["volume_type_id"])
    command = {
        "floor": [sys.executable, Path(__file__).with_name("floors.py"), "volume"],
        "schedsvc": [COMMAND],
        "stock": [cinder_env / "bin/cinder-scheduler"],
    }[name]
    cloud = Cloud(site, pools)
    lab.spawn(name, [*command, "--config-file", site.conf(name)])
    cloud.wait_ready()
    return cloud


def in_turns(clouds, count, window):
    """A shared machine's speed drifts, so each scheduler gets a few seconds at a time."""
    loads = {name: [] for name in clouds}
    for _ in range(TURNS):
        for name, cloud in clouds.items():
            slow = name == "stock"
            loads[name].append(
                cloud.usual(count // 10 if slow else count, min(window, 4) if slow else window, 3)
            )
    return {name: Load.joined(some) for name, some in loads.items()}


def with_replicas(cloud):
    for number in (1, 2, 3):
        if number > 1:
            cloud.site.scheduler(name=f"scheduler{number}")
        cloud.usual(200, IN_FLIGHT, 15)
        yield cloud.usual(3000, IN_FLIGHT, 15)


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("pools", [40, 1000, 10_000])
def test_volumes(lab, cinder_env, mariadb, rabbitmq, report, pools):
    clouds = {name: start(lab, cinder_env, mariadb, rabbitmq, name, pools) for name in NAMES}
    first = {name: cloud.usual(1, 1, 60) for name, cloud in clouds.items()}
    serial, burst = in_turns(clouds, 200, 1), in_turns(clouds, 800, IN_FLIGHT)
    runs = {name: Run(first[name], serial[name], burst[name], lab[name].rss_mib()) for name in NAMES}
    runs["schedsvc"].realistic = clouds["schedsvc"].realistic(4000, 15)
    runs["schedsvc"].replicas = list(with_replicas(clouds["schedsvc"])) if pools == 1000 else []
    for cloud in clouds.values():
        cloud.check()
        cloud.link.close()
    report(f"{pools:,} pools", runs)
