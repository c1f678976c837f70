"""Random operations on a real Nova with two schedulers, under production events, and an audit."""

import contextlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from tests.lab.basics import wait_for
from tests.lab.nova import audit
from tests.lab.nova.cloud import CELL_OF, NovaCloud
from tests.lab.nova.tenant import Tenant
from tests.nova.queries import kept_allocations
from tests.nova.soak.events import Events, Fence
from tests.nova.soak.tenants import Workload

pytestmark = pytest.mark.timeout(3 * 3600)

OPERATIONS = int(os.environ.get("SCHEDSVC_TEST_SOAK_OPERATIONS", 2000))
SEED = int(os.environ.get("SCHEDSVC_TEST_SOAK_SEED", 1))
TENANTS = 8
ISOLATION = {"scheduler": {"limit_tenants_to_placement_aggregate": True}}


@pytest.fixture
def cloud(lab, nova_env, mariadb, rabbitmq):
    computes = {**CELL_OF, "compute5": 1, "compute6": 2}
    argv = [nova_env / "bin/python", "-I", Path(__file__).with_name("compute.py")]
    with contextlib.closing(NovaCloud(lab, nova_env, mariadb, rabbitmq, computes, argv)) as made:
        made.neutron.entries["extensions"] = [{"alias": "binding-extended", "name": "Port Bindings Extended"}]
        yield made


def soak(cloud, mariadb, argv=None):
    for name in ("scheduler", "scheduler2"):
        cloud.start_scheduler(ISOLATION, name=name, argv=argv)
    fence = Fence(tenant := Tenant(cloud))
    workload = Workload(tenant, OPERATIONS, fence.fenced_throughout)
    events = Events(workload, fence, mariadb, SEED)
    tenants = [partial(workload.run_one_tenant, f"{SEED}/{number}") for number in range(TENANTS)]
    jobs = [*tenants, events.run, events.repeat_calls, events.watch_capacity]
    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(job) for job in jobs]
        for future in running:
            future.add_done_callback(lambda ended: ended.exception() and workload.abort())
    for future in running:
        future.result()

    def unused():
        return audit.allocations(cloud) - audit.servers_on_hosts(cloud)

    with contextlib.suppress(TimeoutError):
        wait_for("the last allocations to be freed", lambda: not unused(), 60, step=2)
    at_the_end = audit.running_without_allocation(cloud)
    figures = {
        "operations": workload.operations,
        "outcomes": workload.outcomes,
        "events": events.counts,
        "running without an allocation": dict.fromkeys(dict(at_the_end), "at the end") | workload.unallocated,
        "on a forbidden host": workload.on_forbidden_host,
        "providers over capacity": sorted(events.over_capacity | audit.providers_over_capacity(cloud)),
        "unused allocations at the end": sorted(unused()),
    }
    print(json.dumps(figures, indent=1))
    assert workload.operations.total() >= OPERATIONS
    return figures


@pytest.mark.drill
def test_no_server_loses_its_allocation_or_lands_on_a_forbidden_host(cloud, mariadb):
    figures = soak(cloud, mariadb)
    print("kept for the operator:", kept_allocations(cloud))
    assert figures["running without an allocation"] == {}
    assert figures["on a forbidden host"] == {}
    assert figures["providers over capacity"] == []
    for kind in ("resize", "cold migration", "live migration", "unshelve", "evacuation"):
        assert figures["outcomes"][f"{kind}s that moved"] >= OPERATIONS // 400


@pytest.mark.long
def test_stock_runs_the_same_soak(cloud, mariadb, nova_env):
    """For its figures, which the manual gives beside ours."""
    soak(cloud, mariadb, [nova_env / "bin/nova-scheduler"])
