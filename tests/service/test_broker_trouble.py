"""A broker that refuses, blocks, goes silent or takes requests back."""

import time
from types import SimpleNamespace

import amqp
import pytest
from oslo_config import cfg

from schedsvc.rpc import rabbit
from schedsvc.rpc.server import Server
from tests.lab.alarms import memory_alarm
from tests.lab.basics import free_port, wait_for
from tests.lab.broker import RabbitMQ
from tests.lab.cinder import messages
from tests.lab.cinder.rig import REPLIES, Rig, ids
from tests.lab.cinder.site import QUEUE
from tests.lab.monitoring import await_ready, await_unready, scrape
from tests.lab.processes import Lab
from tests.lab.relay import Relay
from tests.standalone.bench import pool


def forbid_sending(rabbitmq, url, routing_key):
    rights = {"exchange": "openstack", "write": f"^(?!{routing_key}$)", "read": ".*"}
    rabbitmq.api("PUT", f"topic-permissions/{url.rpartition('/')[2]}/lab", rights)


@pytest.fixture
def bare(rig):
    """A Server in this process. The test settles what it receives."""
    conf = cfg.ConfigOpts()
    conf([], default_config_files=[str(rig.conf("bare"))], default_config_dirs=[])
    seen = SimpleNamespace(deliveries=[], doubted=[], undeliverable=[])
    seen.server = Server(
        rabbit.open_transport(conf),
        QUEUE,
        "lab",
        10,
        lambda message, receipt: seen.deliveries.append((message, receipt)),
        seen.doubted.extend,
        seen.undeliverable.append,
    )

    def forward(*keys):
        """Wait for that many deliveries, and cast each to its key, all in one batch."""
        wait_for("the deliveries", lambda: len(seen.deliveries) == len(keys))
        held, seen.deliveries = seen.deliveries, []
        seen.server.settle(
            [(receipt, [m.cast(key, "go", "1.0", {})]) for (m, receipt), key in zip(held, keys, strict=True)]
        )
        wait_for("the end of the batch", lambda: not any(receipt.pending for _, receipt in held))
        return [message for message, _ in held]

    seen.forward = forward
    seen.server.start()
    wait_for("the server", lambda: seen.server.listening)
    rig.declare("good")
    yield seen
    seen.server.stop()


def test_a_refused_cast_costs_its_batch_nothing(rig, rabbitmq, bare):
    forbid_sending(rabbitmq, rig.transport_url, "bad")
    rig.publish(messages.cast("work") for _ in range(4))
    bare.forward("good", "bad", "good", "bad")
    bare.server.settle(
        [(None, [bare.forward("good", "bad", "good", "bad")[0].cast("good", "go", "1.0", {})])]
    )
    wait_for("the casts", lambda: rig.waiting("good") == 3)
    assert [each.routing_key for each in bare.undeliverable] == ["bad", "bad"]
    assert (bare.doubted, bare.deliveries, rig.waiting()) == ([], [], 0)


def test_a_full_queue_costs_the_rest_of_the_batch_nothing(rig, bare, caplog):
    with rig.channel() as channel:
        channel.queue_declare("full", arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
        channel.queue_bind("full", "openstack", "full")
    rig.publish(messages.cast("work") for _ in range(3))
    bare.forward("good", "full", "good")
    wait_for("a new connection", lambda: bare.server.listening)
    assert (rig.waiting("good"), rig.waiting(), bare.deliveries) == (2, 0, [])
    assert "rejected a message, which is lost. It was for one of: full, good" in caplog.text


def test_a_commit_that_is_never_answered_is_given_up_and_left_in_doubt(rig, bare, monkeypatch):
    def send_all_but_commits(channel, method, *args, **kwargs):
        if method == amqp.spec.Tx.Commit:
            monkeypatch.setattr(rabbit, "ANSWER_SECONDS", 1)
            blockages.append(bare.server.blockage().why)
            return None
        return send(channel, method, *args, **kwargs)

    send, blockages = amqp.Channel.send_method, []
    rig.publish([messages.cast("work")])
    monkeypatch.setattr(amqp.Channel, "send_method", send_all_but_commits)
    (request,) = bare.forward("good")
    monkeypatch.undo()
    wait_for("the redelivery", lambda: bare.deliveries)
    assert (bare.doubted, blockages, rig.waiting("good")) == (
        [request.id],
        ["it does not answer a commit"],
        0,
    )


def test_the_standalone_service_tries_another_host_when_a_cast_is_refused(standalone, rabbitmq):
    forbid_sending(rabbitmq, standalone.url, "volume.big")
    standalone.start()
    for host, size in (("big", 900), ("small", 100)):
        standalone.client.update_service_capabilities("volume", host, pool(size), wait=True)
    volume = standalone.client.create_volume({"size": 1})
    wait_for("the second try", lambda: standalone.client.wait(volume).host == "small")
    assert standalone.client.outcome(volume).attempts == 2


@pytest.mark.drill
def test_a_silent_broker_shows_while_the_daemon_is_idle(rig, rabbitmq):
    with Relay(rabbitmq.host, rabbitmq.port) as relay:
        through_relay = {"transport_url": relay.in_place_of_target(rig.transport_url)}
        scheduler = rig.start({"DEFAULT": through_relay, "schedsvc": {"metrics_port": (port := free_port())}})
        for mode in ("hang", "drop"):
            await_ready(port)
            warnings, relay.mode = scheduler.log().count("held up by the broker"), mode
            await_unready(port, "broker")
            scheduler.wait_for_log("held up by the broker", warnings + 1)
            relay.mode = "pass"
            scheduler.wait_for_log("`broker` holds again", warnings + 1)
        rig.await_casts(rig.create())


@pytest.mark.drill
def test_a_memory_alarm_of_any_length_shows_and_leaves_nothing_in_doubt(rig, rabbitmq):
    options = {"metrics_port": (port := free_port())}
    scheduler = rig.start({"schedsvc": options, "oslo_messaging_rabbit": {"heartbeat_timeout_threshold": 20}})
    volumes = rig.rows.new_volumes(200)
    with rig.rows.engine.begin() as db:
        db.exec_driver_sql("SELECT 1 FROM schedsvc_ledger FOR UPDATE")
        rig.publish(messages.create_volume(volume, hints={"note": "x" * 50_000}) for volume in volumes)
        with memory_alarm(rig.lab, rabbitmq):
            db.rollback()
            scheduler.wait_for_log("it blocks publishers; clear its memory or disk alarm")
            await_unready(port, "broker")
            limit = rabbit.ANSWER_SECONDS + 10
            wait_for("the limit to pass", lambda: scrape(port)["schedsvc_blocked_seconds", "broker"] > limit)
            await_unready(port, "requests")
    rig.await_casts(volumes)
    await_ready(port)
    assert (rig.casts(), "Lost the broker" in scheduler.log()) == (ids(volumes), False)


@pytest.fixture(scope="module")
def strict_broker(tmp_path_factory):
    settings = "max_message_size = 1048576\nconsumer_timeout = 10000\n"
    with Lab(tmp_path_factory.mktemp("strict")) as lab:
        yield RabbitMQ(lab, settings=settings)


@pytest.mark.drill
def test_a_reply_over_the_brokers_limit_becomes_an_error(lab, mariadb, strict_broker):
    rig = Rig(lab, mariadb.create(), strict_broker.create())
    for backend in ("a@large", "b@large"):
        rig.rows.service(backend)
    rig.start()
    for backend in ("a@large", "b@large"):
        rig.report(backend, messages.pool(free=0, notes="x" * 700_000))
    volumes = rig.rows.new_volumes(4)
    rig.publish([*map(messages.create_volume, volumes), messages.call("get_pools")])
    (reply,) = wait_for("the reply", lambda: rig.take(REPLIES))
    assert "The message broker refused the scheduler's reply" in reply["failure"]
    rig.await_casts(volumes)
    assert rig.casts() == ids(volumes)


@pytest.mark.drill
def test_requests_held_past_consumer_timeout_come_back_and_are_served_once(lab, mariadb, strict_broker):
    """The broker looks for them once a minute."""
    rig = Rig(lab, mariadb.create(), strict_broker.create())
    scheduler, volumes = rig.start(), rig.rows.new_volumes(10)
    with mariadb.away():
        rig.publish(map(messages.create_volume, volumes))
        scheduler.wait_for_log("delivery acknowledgement on channel 1 timed out", timeout=180)
    rig.await_casts(volumes)
    assert (scheduler.stop(), rig.casts(), rig.rows.all("messages")) == (0, ids(volumes), [])


@pytest.mark.drill
def test_replicas_with_one_host_hold_requests_for_longer_than_the_message_ttl(rig, rabbitmq, mariadb):
    """As in OpenStack-Helm, whose TTL is 70 s. What does not fit into `prefetch` expires in the broker."""
    policy = {"pattern": f"^{QUEUE}$", "definition": {"message-ttl": 3000}}
    rabbitmq.api("PUT", f"policies/{rig.transport_url.rpartition('/')[2]}/ttl", policy)
    shared = {"DEFAULT": {"host": "cinder-volume-worker", "report_interval": 1}, "schedsvc": {"prefetch": 5}}
    replicas = [rig.start(shared), rig.scheduler(shared, name="second")]
    held, expired = rig.rows.new_volumes(10), rig.rows.new_volumes(2)
    with mariadb.away():
        rig.publish(map(messages.create_volume, held + expired))
        wait_for("the rest to expire", lambda: rig.waiting() == 0)
        time.sleep(3)
    rig.await_casts(held)
    assert rig.casts() == ids(held)
    assert all("successfully scheduled" in replica.log() for replica in replicas)
    assert rig.rows.one("services", binary=QUEUE).host == "cinder-volume-worker"
