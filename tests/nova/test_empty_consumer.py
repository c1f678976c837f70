"""Placement makes a consumer before its allocations, and a database failover can come in between."""

import pytest

from tests.lab.nova.specs import new_id


@pytest.mark.drill
def test_a_consumer_left_without_allocations_is_reused(sim):
    sim.reset(1)
    sim.start_scheduler({"placement": {"timeout": 10}})
    server = new_id()
    sim.insert("placement", "consumers", {"uuid": server, "project_id": 1, "user_id": 1, "generation": 0})
    assert sim.conductor.select(server).host == "sim1"
    assert sim.claimed() == {server: ["sim1"]}
