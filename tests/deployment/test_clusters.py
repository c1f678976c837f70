"""Both daemons on clustered servers whose nodes are killed in a burst, and stock's schedulers likewise."""

import contextlib
from dataclasses import asdict
from functools import partial
from pathlib import Path

import pytest

from tests.deployment.clusters.drill import Audit, Drill
from tests.deployment.clusters.servers import ServerCloud
from tests.deployment.clusters.volumes import VolumeCloud
from tests.lab.broker_cluster import BrokerCluster
from tests.lab.databases import MySQL
from tests.lab.galera import Galera
from tests.lab.processes import Lab

pytestmark = [pytest.mark.deployment, pytest.mark.timeout(1800)]

QUORUM = {"rabbit_quorum_queue": True, "rabbit_transient_quorum_queue": True}
STREAMS = {**QUORUM, "rabbit_stream_fanout": True, "use_queue_manager": True, "rabbit_qos_prefetch_count": 50}
CONTROL_PLANES = {
    "galera": (Galera, STREAMS),
    "galera_all_active": (partial(Galera, all_active=True), QUORUM),
    "mysql": (MySQL, QUORUM),
}
SERVICES = {"volumes": (VolumeCloud, "cinder_env"), "servers": (ServerCloud, "nova_env")}


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("brokers")) as lab:
        yield BrokerCluster(lab)


@pytest.fixture(params=list(CONTROL_PLANES))
def control_plane(request, lab):
    """A database, and a function that gives each process its messaging options."""
    start_database, options = CONTROL_PLANES[request.param]
    database = start_database(lab)
    prefix = f"schedsvc-lab-{database.port}"
    yield database, lambda name: {"oslo_messaging_rabbit": {**options, "hostname": f"{prefix}-{name}"}}
    for counter in Path("/dev/shm").glob(f"{prefix}-*_qmanager"):
        counter.unlink()


@pytest.fixture(params=list(SERVICES))
def drill(request, lab, control_plane, brokers, capsys):
    """Runs the drill and prints its figures. Gives the audit for each kill, and the replicas."""
    make_cloud, environment = SERVICES[request.param]
    database, rabbit_options = control_plane
    env = request.getfixturevalue(environment)

    def run(stock):
        brokers.restore()
        cloud = make_cloud(lab, env, database, brokers, rabbit_options, stock)
        cleanup.callback(brokers.drop, cloud.transport_url)
        cleanup.callback(cloud.close)
        batches = Drill(cloud, database, brokers).run()
        cloud.settle()
        audits = {kill: cloud.audit(batch) for kill, batch in batches.items()}
        with capsys.disabled():
            print(f"\n{request.node.name}")
            for kill, batch in batches.items():
                counts = ", ".join(f"{count} {what}" for what, count in asdict(audits[kill]).items())
                print(f"  {kill}: {len(batch.placed)} of {len(batch.requests)} placed, {counts}")
        return audits, cloud.replicas

    with contextlib.ExitStack() as cleanup:
        yield run


def test_schedsvc_loses_doubles_overcommits_and_wrongly_fails_nothing(drill):
    audits, replicas = drill(stock=False)
    assert audits == dict.fromkeys(audits, Audit())
    assert all("successfully scheduled" in replica.log() for replica in replicas)
    assert [replica.stop() for replica in replicas] == [0, 0]


@pytest.mark.parametrize("control_plane", ["galera", "mysql"], indirect=True)
def test_stock_runs_through_the_same_drill_for_comparison(drill):
    """Its audit is printed, not judged. The drill itself fails unless it serves again after each kill."""
    _, replicas = drill(stock=True)
    assert all(replica.running for replica in replicas)
