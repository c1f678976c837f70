"""RabbitMQ as clouds set it up. The other side is always real Cinder, or oslo.messaging's own client."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.lab.basics import HOST, free_port, wait_for, write_ini
from tests.lab.broker import RabbitMQ, queue_state
from tests.lab.cinder.cloud import SLOW, Cloud
from tests.lab.cinder.site import COMMAND, QUEUE
from tests.lab.faults import Fault, faulty
from tests.lab.nova.conductor import Conductor
from tests.lab.processes import Lab
from tests.shadow.shadow_process import ShadowProcess, relays

pytestmark = [pytest.mark.deployment, pytest.mark.timeout(900)]

QUORUM = {"rabbit_quorum_queue": True}
STREAMS = {
    **QUORUM,
    **dict.fromkeys(("rabbit_transient_quorum_queue", "rabbit_stream_fanout", "use_queue_manager"), True),
    "rabbit_qos_prefetch_count": 10,
}
OPTIONS = {
    "classic": {},
    "durable": {"amqp_durable_queues": True},
    "quorum": QUORUM,
    "streams": STREAMS,
    "tls": {"rabbit_ha_queues": True, "ssl": True},
    "tls-in-url": STREAMS,
    "several-hosts": QUORUM,
}


@dataclass
class Shape:
    plain_url: str
    url: str
    options: dict
    routes: list = field(default_factory=list)

    def layer(self, **more):
        return {"DEFAULT": {"transport_url": self.url}, "oslo_messaging_rabbit": {**self.options, **more}}

    def check_queue(self, broker, name):
        queue = broker.api("GET", f"queues/{self.plain_url.rpartition('/')[2]}/{name}")
        quorum = self.options.get("rabbit_quorum_queue", False)
        assert queue["type"] == ("quorum" if quorum else "classic")
        assert queue["durable"] == (quorum or "amqp_durable_queues" in self.options)

    def each_host_down(self):
        for route in self.routes:
            route.mode = "drop"
            yield
            route.mode = "pass"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("broker")) as lab:
        yield RabbitMQ(lab, tls=True)


@pytest.fixture(params=list(OPTIONS))
def shape(request, broker):
    plain = broker.create("shape")
    vhost, options = plain.rpartition("/")[2], dict(OPTIONS[request.param])
    made = Shape(plain, plain, {**options, "hostname": vhost})
    with relays(*[(broker.host, broker.port)] * 2) as routes:
        if request.param.startswith("tls"):
            made.url = plain.replace(f":{broker.port}/", f":{broker.tls_port}/")
        if request.param == "tls":
            made.options["ssl_ca_file"] = broker.ca_file
        elif request.param == "tls-in-url":
            made.url += f"?ssl=1&ssl_version=TLSv1_2&ssl_ca_file={broker.ca_file}"
        elif request.param == "several-hosts":
            ports = [free_port(), *(route.server_address[1] for route in routes)]
            made.url = f"rabbit://{','.join(f'lab:lab@{HOST}:{port}' for port in ports)}/{vhost}"
            made.routes = routes
        yield made
    for counter in Path("/dev/shm").glob(f"{vhost}_*_qmanager"):
        counter.unlink()


def test_cinder(shape, broker, lab, cinder_env, mariadb):
    cloud = Cloud(lab, cinder_env, mariadb.create("shape"), shape.plain_url, shape.layer()).up(backup=False)
    shape.check_queue(broker, QUEUE)
    shadow = ShadowProcess(lab, "shadow", COMMAND, *cloud.layers).ready()
    volumes = [cloud.api.volume()]
    assert shadow.about(volumes[0]["id"])["stock"] == SLOW

    doomed = cloud.scheduler(faults=[Fault("schedsvc.rpc.rabbit:RequestLink.acknowledge", "after")])
    doomed.signal(signal.SIGSTOP)
    volumes += cloud.api.burst(20)
    doomed.signal(signal.SIGCONT)
    assert doomed.wait() == -signal.SIGKILL
    scheduler = cloud.scheduler()
    assert cloud.settle(volumes) == {"available": 21}

    for _ in shape.each_host_down():
        volumes.append(cloud.api.volume())
    assert cloud.settle(volumes) == {"available": len(volumes)}
    assert cloud.builds(volumes) == [["lab@thin"]] * len(volumes)
    assert (cloud.waiting(), scheduler.stop(), "Traceback" in scheduler.log()) == (0, 0, False)
    assert not shape.routes or "Lost the broker" in scheduler.log()


def test_nova(shape, broker, sim, monkeypatch):
    sim.reset(4)
    monkeypatch.setattr(sim, "mq", shape.plain_url)
    callers = write_ini(sim.lab.folder / "caller.conf", shape.layer(use_queue_manager=False))
    doomed = sim.start_scheduler(
        shape.layer(),
        argv=faulty("schedsvc-nova", Fault("schedsvc.nova.placement.client:Placement.write", "after")),
    )
    shape.check_queue(broker, "scheduler")
    with contextlib.closing(Conductor(shape.url, callers)) as conductor, ThreadPoolExecutor(10) as pool:
        calls = [pool.submit(conductor.select, server) for server in sim.announce(10)]
        assert doomed.wait() == -signal.SIGKILL
        scheduler = sim.start_scheduler(shape.layer())
        chosen = [call.result(120) for call in calls]
    for _ in shape.each_host_down():
        with contextlib.closing(Conductor(shape.plain_url, callers)) as conductor:
            wait_for("a listener", lambda: queue_state(sim.mq, "scheduler")[1])
            chosen.append(conductor.select())
    assert sim.claimed() == {each.server: [each.host] for each in chosen}
    assert (scheduler.stop(), "Traceback" in scheduler.log()) == (0, False)
    assert not shape.routes or "Lost the broker" in scheduler.log()
