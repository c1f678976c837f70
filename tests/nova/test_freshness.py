"""Hosts are ranked on cached state, and what must not be stale is not. No fanout is ever sent here."""

import time

import pytest

from tests.lab.nova import specs
from tests.lab.nova.cloud import FILTERS
from tests.lab.nova.conductor import NoValidHost
from tests.lab.nova.specs import RAM, flavor, new_id
from tests.nova.queries import candidate_queries

STACKING = {"filter_scheduler": {"weight_classes": "RAMWeigher", "ram_weight_multiplier": -1}}


def hosts(selection):
    return [selection.host, *(each["service_host"] for each in selection.alternates)]


def test_departure_requests_share_one_read_of_the_providers_unless_the_option_forbids(sim):
    sim.reset(3, slots=8)
    sim.update("compute_nodes", "sim1", vcpus=4)
    sim.start_scheduler(STACKING)
    before = candidate_queries(sim)
    for size in (1, 2, 1):
        assert sim.conductor.select(flavor=flavor(memory_mb=size * RAM)).host == "sim1"
    # More CPUs than the host has, though its ratio would allow them.
    assert sim.conductor.select(flavor=flavor(vcpus=5)).host == "sim2"
    for shape in ({"flavor": flavor({"trait:HW_NIC_SRIOV": "forbidden"})}, {"is_bfv": True}):
        assert sim.conductor.select(**shape).host == "sim1"
    assert candidate_queries(sim) == before + 1
    sim.start_scheduler({"schedsvc": {"state_max_age": 0}})
    for _ in range(3):
        sim.conductor.select()
    assert candidate_queries(sim) == before + 4


def test_a_change_to_a_service_holds_for_every_host_in_the_reply(sim):
    sim.reset(6)
    sim.start_scheduler(STACKING)
    assert hosts(sim.conductor.select()) == ["sim1", "sim2", "sim3"]
    sim.update("services", "sim1", disabled=1)
    assert hosts(sim.conductor.select()) == ["sim2", "sim3", "sim4"]
    sim.update("services", "sim4", forced_down=1)
    assert hosts(sim.conductor.select()) == ["sim2", "sim3", "sim5"]
    sim.update("services", "sim3", report_count=0, last_seen_up="2020-01-01")
    assert hosts(sim.conductor.select()) == ["sim2", "sim5", "sim6"]


def test_a_change_to_an_aggregate_holds_for_every_host_in_the_reply(sim):
    sim.reset(5)
    number, _ = sim.aggregate(["sim2"], filter_tenant_id=specs.PROJECT)
    sim.start_scheduler(
        STACKING, {"filter_scheduler": {"enabled_filters": f"{FILTERS},AggregateMultiTenancyIsolation"}}
    )
    assert hosts(sim.conductor.select()) == ["sim1", "sim2", "sim3"]
    sim.sql("api", "UPDATE aggregate_metadata SET value = :other", other="c" * 32)
    assert hosts(sim.conductor.select()) == ["sim1", "sim3", "sim4"]
    sim.sql("api", "DELETE FROM aggregate_hosts")
    sim.insert("api", "aggregate_hosts", {"aggregate_id": number, "host": "sim1"})
    assert hosts(sim.conductor.select()) == ["sim2", "sim3", "sim4"]


def test_a_change_to_a_providers_traits_or_aggregates_holds_for_every_host_in_the_reply(sim):
    sim.reset(7)
    _, zone = sim.aggregate(list(sim.nodes), availability_zone="east")
    sim.start_scheduler(STACKING)
    plain = flavor({"trait:HW_NIC_SRIOV": "forbidden"})

    def offered():
        return hosts(sim.conductor.select(availability_zone="east", flavor=plain))

    assert offered() == ["sim1", "sim2", "sim3"]
    sim.placement.add(sim.nodes["sim1"], "traits", "HW_NIC_SRIOV")
    assert offered() == ["sim2", "sim3", "sim4"]
    sim.placement.remove(sim.nodes["sim3"], "aggregates", zone)
    assert offered() == ["sim2", "sim4", "sim5"]
    sim.placement.remove(sim.nodes["sim5"], "traits", "OWNER_NOVA")
    assert offered() == ["sim2", "sim4", "sim6"]
    before = candidate_queries(sim)
    sim.placement.add(sim.nodes["sim4"], "traits", "CUSTOM_BESIDE_THE_POINT")
    assert (offered(), candidate_queries(sim)) == (["sim2", "sim4", "sim6"], before)


def test_a_host_just_fenced_off_for_another_tenant_is_no_alternate(sim):
    sim.reset(5)
    _, ours = sim.aggregate(list(sim.nodes), filter_tenant_id=specs.PROJECT)
    _, isolated = sim.aggregate([], **{"trait:HW_NIC_SRIOV": "required"})
    switches = {"limit_tenants_to_placement_aggregate": True, "enable_isolated_aggregate_filtering": True}
    sim.start_scheduler(STACKING, {"scheduler": switches})
    assert hosts(sim.conductor.select()) == ["sim1", "sim2", "sim3"]
    sim.placement.remove(sim.nodes["sim2"], "aggregates", ours)
    assert hosts(sim.conductor.select()) == ["sim1", "sim3", "sim4"]
    sim.placement.add(sim.nodes["sim4"], "aggregates", isolated)
    assert hosts(sim.conductor.select()) == ["sim1", "sim3", "sim5"]
    sim.update("compute_nodes", "sim3", supported_instances='[["aarch64", "kvm", "hvm"]]', vcpus_used=1)
    assert hosts(sim.conductor.select(image=specs.image(hw_architecture="x86_64"))) == ["sim1", "sim5"]


def test_departure_dedicated_cpus_are_claimed_as_vcpu_only_on_a_host_without_pcpu(sim):
    sim.reset(2)
    sim.start_scheduler(STACKING)

    def give_pcpu(name):
        sim.placement.change(sim.nodes[name], "inventories", lambda old: {**old, "PCPU": {"total": 2}})

    def claim():
        chosen = sim.conductor.select(flavor=flavor({"hw:cpu_policy": "dedicated"}))
        (held,) = sim.placement.held(chosen.server).values()
        return chosen.server, (chosen.host, *held.keys() & {"PCPU", "VCPU"})

    assert claim()[1] == ("sim1", "VCPU")
    give_pcpu("sim1")
    first, where = claim()
    assert where == ("sim1", "PCPU")
    give_pcpu("sim2")
    assert claim()[1] == ("sim2", "PCPU")
    with pytest.raises(NoValidHost):
        claim()
    sim.placement("DELETE", f"/allocations/{first}")
    assert claim()[1] == ("sim1", "PCPU")


@pytest.mark.parametrize("change", ["gains a forbidden trait", "loses a needed trait", "leaves the zone"])
@pytest.mark.parametrize("others", [0, 400], ids=["most hosts suit", "few hosts suit"])
def test_in_a_burst_such_changes_are_found_from_lists_of_providers(sim, change, others):
    sim.reset(8 + others, slots=64)
    east = [f"sim{number}" for number in range(1, 9)]
    _, zone = sim.aggregate(east, availability_zone="east")
    sim.start_scheduler()
    wanted = {"availability_zone": "east", "flavor": flavor({"trait:HW_NIC_SRIOV": "forbidden"})}
    sim.conductor.select(**wanted)
    act, *what = {
        "gains a forbidden trait": (sim.placement.add, "traits", "HW_NIC_SRIOV"),
        "loses a needed trait": (sim.placement.remove, "traits", "OWNER_NOVA"),
        "leaves the zone": (sim.placement.remove, "aggregates", zone),
    }[change]
    for name in east[4:]:
        act(sim.nodes[name], *what)
    before = sim.lab["placement"].log().count('"GET /resource_providers?')
    assert {each.host for each in sim.conductor.select_many(8, **wanted)} == set(east[:4])
    assert sim.lab["placement"].log().count('"GET /resource_providers?') > before


def test_a_host_that_stops_sharing_a_disk_is_not_chosen_for_it(sim):
    sim.reset(2)
    disk, aggregate = sim.placement.make_provider("disk", {"DISK_GB": 10_000}), new_id()
    sim.placement.add(disk, "traits", "MISC_SHARES_VIA_AGGREGATE")
    for provider in (disk, *sim.nodes.values()):
        sim.placement.add(provider, "aggregates", aggregate)
    sim.start_scheduler(STACKING)
    before, large = candidate_queries(sim), flavor(root_gb=1000)
    assert [sim.conductor.select(flavor=large).host for _ in range(2)] == ["sim1", "sim1"]
    # One read of all providers shows that the disk is shared, and then this query has its own response.
    assert candidate_queries(sim) == before + 2
    sim.placement.remove(sim.nodes["sim1"], "aggregates", aggregate)
    chosen = sim.conductor.select(flavor=large)
    assert (chosen.host, sim.placement.held(chosen.server)[disk]) == ("sim2", {"DISK_GB": 1000})


def test_capacity_just_freed_is_found_and_capacity_just_taken_is_passed_over(sim):
    sim.reset(3, slots=1)
    sim.start_scheduler()
    first = sim.conductor.select()
    taken = {
        "allocations": {sim.nodes["sim2"]: {"resources": {"MEMORY_MB": RAM}}},
        "consumer_generation": None,
    }
    sim.placement("PUT", f"/allocations/{new_id()}", {**taken, "project_id": "p", "user_id": "u"})
    assert (first.host, sim.conductor.select().host) == ("sim1", "sim3")
    with pytest.raises(NoValidHost):
        sim.conductor.select()
    sim.placement("DELETE", f"/allocations/{first.server}")
    assert sim.conductor.select().host == "sim1"


def test_a_host_that_has_just_been_enabled_is_found_before_refusing(sim):
    sim.reset(1)
    sim.update("services", "sim1", disabled=1)
    sim.start_scheduler()
    with pytest.raises(NoValidHost):
        sim.conductor.select()
    sim.update("services", "sim1", disabled=0)
    assert sim.conductor.select().host == "sim1"


def test_an_idle_scheduler_leaves_placement_alone(sim):
    sim.reset(2)
    sim.start_scheduler({"schedsvc": {"state_max_age": 1}})
    sim.land(sim.conductor.select())
    before = sim.lab["placement"].log()
    time.sleep(3)
    assert sim.lab["placement"].log().count("status: ") <= before.count("status: ") + 1
    assert candidate_queries(sim) == before.count('"GET /allocation_candidates')
