"""Restarts, repeated calls and time-outs on the real cloud. Each ends with an audit of the allocations."""

import signal
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.lab.basics import wait_for
from tests.lab.databases import sql
from tests.lab.faults import Fault, faulty
from tests.lab.nova import audit
from tests.lab.nova.cloud import CELL_OF
from tests.lab.nova.repeats import CallCopies
from tests.lab.nova.specs import new_id
from tests.lab.nova.tenant import host
from tests.nova.queries import RESERVATIONS, kept_allocations

pytestmark = pytest.mark.timeout(1200)

TIMED_OUT = """SELECT 1 FROM instance_actions a JOIN instance_actions_events e ON e.action_id = a.id
WHERE instance_uuid = :server AND details = 'MessagingTimeout'"""


@contextmanager
def paused(process):
    process.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.signal(signal.SIGCONT)


def wait_for_states(cloud, reservation, **wanted):
    query = "SELECT vm_state FROM instances WHERE reservation_id = :id"

    def states():
        return Counter(
            state for cell in audit.CELLS for (state,) in sql(cloud.db[cell], query, id=reservation)
        )

    wait_for(f"servers in the states {wanted}", lambda: states() == wanted, 300, step=0.02)


@pytest.mark.drill
def test_a_build_that_a_restarting_compute_first_sets_to_error_keeps_its_allocation(tenant, nova_cloud):
    compute = nova_cloud.lab["compute1"]
    compute.kill()
    try:
        reservation = tenant.submit(host="compute1")
        wait_for_states(nova_cloud, reservation, building=1)
    finally:
        compute.start()
    wait_for_states(nova_cloud, reservation, error=1)
    with paused(compute):
        wait_for("the scheduler to see the error", lambda: kept_allocations(nova_cloud))
    wait_for_states(nova_cloud, reservation, active=1)
    wait_for("the scheduler to see the build", lambda: not kept_allocations(nova_cloud))
    audit.check(nova_cloud)


@pytest.mark.drill
@pytest.mark.parametrize("repeat", [CallCopies.republish, CallCopies.redeliver])
def test_a_repeated_multi_create_leaves_building_and_running_servers_alone(tenant, nova_cloud, repeat):
    with CallCopies(nova_cloud.mq[1]) as copies, paused(nova_cloud.lab["compute3"]):
        reservation = tenant.submit(len(CELL_OF))
        call = copies.next()
        wait_for_states(nova_cloud, reservation, active=len(CELL_OF) - 1, building=1)
        before = audit.allocations(nova_cloud)
        wait_for("reservations to end", lambda: len(sql(nova_cloud.db["api"], RESERVATIONS)) == 1)
        nova_cloud.start_scheduler()
        conductor = nova_cloud.lab["conductor1"]
        replies = conductor.log().count("No calling threads waiting")
        repeat(copies, call)
        conductor.wait_for_log("No calling threads waiting", replies + 1)
    wait_for_states(nova_cloud, reservation, active=len(CELL_OF))
    assert audit.allocations(nova_cloud) == before
    audit.check(nova_cloud)


@pytest.mark.drill
@pytest.mark.parametrize("claimed", [False, True], ids=["never taken", "claimed but not answered"])
def test_an_evacuation_whose_call_timed_out_leaves_no_claim(tenant, nova_cloud, claimed):
    server = tenant.boot(host="compute1")
    tenant.set_service("compute1", forced_down=True)
    tenant.callback(tenant.set_service, "compute1", forced_down=False)
    if claimed:
        nova_cloud.start_scheduler(
            argv=faulty(
                "schedsvc-nova", Fault("schedsvc.nova.scheduling.operation:SelectDestinations._reply")
            )
        )
    else:
        nova_cloud.lab["scheduler"].stop()
    tenant.nova("POST", f"/servers/{server['id']}/action", {"evacuate": {}})
    wait_for(
        "the conductor to give up", lambda: sql(nova_cloud.db["cell1"], TIMED_OUT, server=server["id"]), 300
    )
    assert len(tenant.held(server)) == 1 + claimed
    scheduler = nova_cloud.start_scheduler()
    scheduler.wait_for_log("the conductor timed out" if claimed else "the conductor is no longer waiting")
    audit.check(nova_cloud)
    tenant.act(server, "ERROR", **{"os-resetState": {"state": "error"}})


def test_a_host_or_node_is_found_in_any_letter_case_and_despite_a_leftover_row(tenant, nova_cloud):
    # With two servers there, the weighers prefer every other host.
    assert (
        host(tenant.boot(host="COMPUTE2")) == host(tenant.boot(hypervisor_hostname="Compute2")) == "compute2"
    )
    cell = nova_cloud.db["cell1"]
    for table in ("services", "compute_nodes"):
        columns = [name for name, *_ in sql(cell, f"SHOW COLUMNS FROM {table}") if name != "id"]
        other = {"uuid": f"'{new_id()}'", "host": "'renamed'", "disabled": "1", "forced_down": "1"}
        values = ", ".join(other.get(name, f"`{name}`") for name in columns)
        target = f"{table} ({', '.join(f'`{name}`' for name in columns)})"
        sql(
            cell, f"INSERT INTO {target} SELECT {values} FROM {table} WHERE host = 'compute2' AND deleted = 0"
        )
        tenant.callback(sql, cell, f"DELETE FROM {table} WHERE host = 'renamed'")
    # A refusal makes the scheduler read the cell afresh.
    tenant.refused(flavorRef=tenant.flavor(vcpus=5000))
    assert host(tenant.boot(hypervisor_hostname="compute2")) == "compute2"
    audit.check(nova_cloud)
