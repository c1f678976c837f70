"""A rolling upgrade from version 0.1.0 and the way back, one replica at a time, while requests flow."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.deployment.test_switching import PLACED, Flow
from tests.lab.basics import unavailable
from tests.lab.cinder.cloud import FAST, SLOW, THICK
from tests.lab.cinder.site import COMMAND
from tests.lab.environments import cached, create, install
from tests.lab.faults import STRUCK, Fault, faulty
from tests.lab.nova.tenant import host

pytestmark = [pytest.mark.deployment, pytest.mark.timeout(1200)]

ROOT = Path(__file__).parents[2]
RELEASED = "9dfb492"
NEW = COMMAND.parent


@pytest.fixture(scope="module")
def old():
    """The folder with version 0.1.0's commands."""
    found = subprocess.run(["git", "-C", ROOT, "rev-parse", RELEASED], capture_output=True, text=True)
    if found.returncode:
        unavailable("this clone lacks the history back to version 0.1.0")

    def build(folder):
        create(folder)
        install(folder, f"git+file://{ROOT}@{found.stdout.strip()}")

    return cached(f"schedsvc-{RELEASED}", "schedsvc", build) / "bin"


def upgrade_and_go_back(flow, start, old):
    """`start(name, folder)` returns a replica. Each one must place something before it is replaced."""
    replicas = {name: start(name, old) for name in ("scheduler", "scheduler2")}
    for folder in (NEW, old):
        for name in replicas:
            flow.some_more()
            assert all(PLACED in each.log() for each in replicas.values())
            assert replicas[name].stop() == 0
            replicas[name] = start(name, folder)
    flow.some_more()
    assert all(PLACED in each.log() and "Traceback" not in each.log() for each in replicas.values())
    return replicas["scheduler2"]


def test_cinder(cinder_cloud, old):
    cloud = cinder_cloud

    def start(name, folder):
        return cloud.scheduler(name=name, command=folder / "schedsvc-cinder")

    cloud.await_pools(THICK, FAST, SLOW)
    try:
        with Flow(cloud.api.request_volume, 0.2) as flow:
            second = upgrade_and_go_back(flow, start, old)
        assert cloud.settle(flow.made) == {"available": len(flow.made)}
        assert cloud.builds(flow.made) == [["lab@thin"]] * len(flow.made)
        second.stop()
        cloud.manage("service", "remove", "cinder-scheduler", "scheduler2")
    finally:
        cloud.scheduler()


def test_nova(nova_cloud, tenant, old):
    def start(name, folder):
        return nova_cloud.start_scheduler(name=name, argv=[folder / "schedsvc-nova"])

    start("scheduler2", old)
    with Flow(tenant.submit, 0.9) as flow:
        upgrade_and_go_back(flow, start, old)
    for server in tenant.settled("name=^test-", len(flow.made)):
        assert (server["status"], list(tenant.held(server))) == ("ACTIVE", [host(server)])


def test_an_old_replica_finishes_a_call_that_a_new_one_had_partly_written(sim, old):
    sim.reset(12, slots=4)
    pause = Fault("schedsvc.nova.placement.client:Placement.write", "after", "pause")
    new = sim.start_scheduler(argv=faulty("schedsvc-nova", pause))
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(sim.conductor.select_many, sim.announce(20))
        new.wait_for_log(STRUCK)
        new.kill()
        assert 0 < len(sim.claimed()) < 20
        sim.start_scheduler(name="scheduler2", argv=[old / "schedsvc-nova"])
        chosen = {each.server: [each.host] for each in call.result(600)}
    assert (len(chosen), sim.claimed()) == (20, chosen)
