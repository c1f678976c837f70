"""Work in flight counts, in one replica and across two."""

from collections import Counter
from contextlib import contextmanager

import pytest

from tests.lab.basics import wait_for
from tests.lab.nova import specs
from tests.lab.nova.conductor import NoValidHost
from tests.lab.nova.sim import instance_row
from tests.lab.nova.specs import new_id
from tests.nova.queries import at_once, in_flight

NO_WAITING = {"schedsvc": {"claim_settle_timeout": 0}}


def start_replicas(sim, count, *layers):
    return [sim.start_scheduler(*layers, name=f"scheduler{number or ''}") for number in range(count)]


def boot_into(sim, policy, count, **rules):
    """Each request knows only of its own server, as when they all reach the API at once."""
    group = new_id()

    def boot(server):
        return sim.conductor.select(server, instance_group=specs.group(policy, group, [server], **rules)).host

    return Counter(at_once(boot, sim.announce(count)))


@pytest.mark.parametrize("replicas", [pytest.param(1, marks=pytest.mark.drill), 2])
def test_departure_groups_count_boots_in_flight(sim, replicas):
    sim.reset(20, slots=64)
    schedulers = start_replicas(sim, replicas)
    assert boot_into(sim, "anti-affinity", 21) == {**dict.fromkeys(sim.nodes, 1), None: 1}
    assert boot_into(sim, "anti-affinity", 40, max_server_per_host=2) == dict.fromkeys(sim.nodes, 2)
    assert list(boot_into(sim, "affinity", 12).values()) == [12]
    assert all("successfully scheduled" in each.log() for each in schedulers)


def test_soft_policies_and_hints_count_boots_in_flight(sim):
    sim.reset(6)
    soft = "ServerGroupSoftAffinityWeigher,ServerGroupSoftAntiAffinityWeigher,RAMWeigher"
    weights = {
        "weight_classes": soft,
        "soft_affinity_weight_multiplier": 9,
        "soft_anti_affinity_weight_multiplier": 9,
    }
    start_replicas(sim, 2, {"filter_scheduler": weights})
    assert boot_into(sim, "soft-affinity", 6) == {"sim1": 6}
    assert boot_into(sim, "soft-anti-affinity", 6) == dict.fromkeys(sim.nodes, 1)
    first = sim.conductor.select(*sim.announce(), force_hosts=["sim1"])
    for _ in range(2):
        assert sim.conductor.select(scheduler_hints={"same_host": [first.server]}).host == "sim1"
        elsewhere = {"different_host": [first.server]}
        with pytest.raises(NoValidHost):
            sim.conductor.select(
                scheduler_hints=elsewhere, requested_destination=specs.destination(host="sim1")
            )


def test_two_replicas_use_every_free_slot_and_none_twice(sim):
    sim.reset(12, slots=4, occupied=4)
    start_replicas(sim, 2)
    free = {name: 4 - len(servers) for name, servers in sim.residents.items() if len(servers) < 4}
    placed = at_once(
        lambda server: sim.conductor.select(server).host, sim.announce(sum(free.values()) + 6), 16
    )
    assert Counter(placed) == {**free, None: 6}
    assert Counter(name for names in sim.claimed().values() for name in names) == free


def test_replicas_that_all_want_one_provider_take_turns(sim):
    sim.reset(1, slots=10)
    start_replicas(sim, 2)
    placed = at_once(lambda server: sim.conductor.select(server).host, sim.announce(16))
    assert (Counter(placed), len(sim.claimed())) == ({"sim1": 10, None: 6}, 10)


def test_a_reservation_ends_when_its_build_fails_moves_to_an_alternate_or_is_deleted(sim):
    sim.reset(2)
    sim.start_scheduler(NO_WAITING)
    group = new_id()

    def boot(host):
        (server,) = sim.announce()
        where = specs.destination(host=host)
        return sim.conductor.select(
            server, instance_group=specs.group("anti-affinity", group), requested_destination=where
        )

    @contextmanager
    def check_ends(server):
        with pytest.raises(NoValidHost):
            boot("sim1")
        yield
        wait_for("the reservation to end", lambda: server not in in_flight(sim))

    buried = boot("sim1").server
    with check_ends(buried):
        sim.bury(buried)
    deleted = boot("sim1").server
    with check_ends(deleted):
        sim.sql(
            "api", "UPDATE instance_mappings SET queued_for_delete = 1 WHERE instance_uuid = :s", s=deleted
        )
    failed = boot("sim1").server
    with check_ends(failed):
        sim.insert("cell1", "instances", instance_row(failed, None, vm_state="error"))
        sim.placement("DELETE", f"/allocations/{failed}")
    assert sim.claimed() == {}
    moved = boot("sim1").server
    sim.insert("api", "instance_groups", {"id": 1, "uuid": group})
    sim.insert("api", "instance_group_member", {"group_id": 1, "instance_uuid": moved})
    with check_ends(moved):
        sim.insert("cell1", "instances", instance_row(moved, "sim2"))
    assert boot("sim1").host == "sim1"
    with pytest.raises(NoValidHost):
        boot("sim2")
    assert moved in sim.claimed()
