"""Drills that need more requests than cinder-api can make, on a real broker and database."""

import signal
from datetime import timedelta

import pytest

from schedsvc.store.database import utcnow
from tests.lab.basics import wait_for
from tests.lab.cinder import messages
from tests.lab.cinder.rig import BACKEND, BACKEND_QUEUE, POOL, ids
from tests.lab.faults import STRUCK, Fault

pytestmark = [pytest.mark.drill, pytest.mark.timeout(1800)]


def test_a_backlog_of_50000_stays_in_the_broker_and_none_is_failed(rig, mariadb):
    scheduler = rig.start({"schedsvc": {"lost_request_timeout": 30}}, free=10**6)
    rig.await_casts(rig.create(300))
    memory = [scheduler.rss_mib()]
    scheduler.signal(signal.SIGSTOP)
    for _ in range(10):
        rig.create(5000)
    with mariadb.away():
        scheduler.signal(signal.SIGCONT)
        scheduler.wait_for_log("Holding requests")
        assert rig.waiting() == 50_000 - 256
    cast = []

    def play_the_backend():
        cast.append(rig.purge(BACKEND_QUEUE))
        rig.rows.change("volumes", {"host": POOL, "status": "creating"}, status="available")
        rig.fanout(messages.report(BACKEND, messages.pool(free=10**6)))
        memory.append(scheduler.rss_mib())
        return sum(cast) >= 50_000

    wait_for("the backlog to drain", play_the_backend, timeout=1500, step=1)
    print(f"{memory[0]:.0f} MiB before, {max(memory):.0f} MiB at most")
    assert (sum(cast), rig.rows.all("volumes", status="error")) == (50_000, [])
    assert max(memory) < memory[0] * 1.5


@pytest.mark.parametrize("queues", ["amqp_durable_queues", "rabbit_quorum_queue"])
def test_a_broker_killed_in_a_burst_doubles_nothing_and_strands_nothing(rig, rabbitmq, queues):
    options = {"oslo_messaging_rabbit": {queues: True}, "DEFAULT": {"service_down_time": 20}}
    scheduler = rig.start(options, free=10**6)
    scheduler.signal(signal.SIGSTOP)
    volumes = rig.create(3000)
    scheduler.signal(signal.SIGCONT)
    wait_for("the burst to be under way", lambda: rig.waiting(BACKEND_QUEUE) > 300, step=0.01)
    rabbitmq.process.kill()
    assert rig.rows.all("volumes", host=None)
    rabbitmq.start()

    def play_the_backend():
        rig.rows.change("volumes", {"id": rig.casts(), "status": "creating"}, status="available")
        rig.rows.change("services", {"host": BACKEND}, updated_at=utcnow() + timedelta(hours=1))
        return not rig.rows.all("volumes", status="creating")

    wait_for("every volume to settle", play_the_backend, timeout=900, step=1)
    print(f"{scheduler.log().count('Placing volume')} were in doubt and sent again")
    assert (rig.casts(), rig.rows.all("messages")) == (ids(volumes), [])


def test_a_replica_frozen_in_a_transaction_does_not_stop_the_others(rig):
    frozen = rig.start(faults=[Fault("schedsvc.cinder.scheduling:decide", "after", "pause")], free=10)
    (held,) = rig.create(size=10)
    frozen.wait_for_log(STRUCK)
    rig.scheduler(name="scheduler2")
    volumes = rig.rows.new_volumes(1, size=10)
    rig.publish(map(messages.create_volume, volumes), key="cinder-scheduler.scheduler2")
    rig.await_casts(volumes)
    frozen.signal(signal.SIGCONT)
    rig.await_status(held, "error")
    assert rig.casts() == ids(volumes)
