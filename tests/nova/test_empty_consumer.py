"""Placement makes a consumer before its allocations, and a database failover can come in between."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lab.basics import wait_for
from tests.lab.faults import STRUCK, Fault, faulty

pytestmark = pytest.mark.drill

SHORT_LEASE = {"placement": {"timeout": 5}}


def leave_empty_consumer(sim, server):
    sim.insert("placement", "consumers", {"uuid": server, "project_id": 1, "user_id": 1, "generation": 0})


def test_a_multi_create_reuses_the_consumers_that_were_left_without_allocations(sim):
    sim.reset(1)
    sim.start_scheduler(SHORT_LEASE)
    servers = sim.announce(3)
    leave_empty_consumer(sim, servers[1])
    sim.conductor.select_many(servers)
    assert sim.claimed() == {server: ["sim1"] for server in servers}


def test_the_last_slot_is_not_refused_because_of_a_write_that_never_ended(sim):
    sim.reset(1, slots=1)
    dying = sim.start_scheduler(
        SHORT_LEASE, argv=faulty("schedsvc-nova", Fault("schedsvc.nova.placement.client:Placement.write"))
    )
    (server,) = sim.announce()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(sim.conductor.select, server)
        wait_for("the crash", lambda: STRUCK in dying.log() and not dying.running)
        leave_empty_consumer(sim, server)
        sim.start_scheduler(SHORT_LEASE)
        assert call.result().host == "sim1"
    assert sim.claimed() == {server: ["sim1"]}
