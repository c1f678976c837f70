"""Each kind of plan, on clouds small enough to see the right answer."""

from functools import partial

import pytest

from schedsvc.planner import capacity, goals, maintenance, rebalance
from tests.compute.hardware import objects
from tests.planner.planning import cloud_of, drain
from tests.planner.small_clouds import group, host, pools, server, snapshot, special, stuck, volume, waves


def servers(prefix, *sizes):
    return [server(f"{prefix}{number}", f"c{size}") for number, size in enumerate(sizes)]


def test_a_drain_spreads_where_there_is_room():
    plan = drain(snapshot(host("a", *servers("s", 2, 2)), host("b"), host("c")), "a")
    assert (waves(plan), plan.waves[0].emptied, plan.waves[0].disable) == ([["s0>b", "s1>c"]], ["a"], ["a"])


def test_a_server_is_moved_out_of_the_way_in_an_earlier_wave():
    document = snapshot(
        host("a", *servers("s", 4)), host("b", *servers("t", 4, 2)), host("c", *servers("u", 6))
    )
    plan = drain(document, "a")
    assert (waves(plan), [wave.emptied for wave in plan.waves]) == ([["t1>c"], ["s0>b"]], [[], ["a"]])
    limited = drain(document, "a", max_moves=1)
    assert (limited.moves, stuck(limited)) == ([], {"s0": "not_enough_room"})


def test_two_servers_change_places_through_the_room_that_is_free():
    hosts = (
        host("a", *servers("s", 4)),
        host("b", *servers("t", 4), vcpus=6),
        host("c", *servers("u", 2), vcpus=4),
    )
    assert [len(wave) for wave in waves(drain(snapshot(*hosts), "a"))] in ([1, 1], [1, 1, 1])


def test_a_rival_is_moved_out_of_the_way():
    hosts = host("a", server("s", "c4")), host("b", server("t")), host("c", vcpus=2)
    plan = drain(snapshot(*hosts, groups=[group("anti-affinity", "s", "t")]), "a")
    assert waves(plan) == [["t>c"], ["s>b"]]


def test_a_limit_on_moves_finishes_the_smallest_hosts_first():
    document = snapshot(host("a", *servers("s", 1, 1, 1)), host("b", *servers("t", 1)), host("c"))
    plan = drain(document, "a", "b", max_moves=2)
    assert (len(plan.moves), plan.waves[0].emptied, set(stuck(plan).values())) == (2, ["b"], {"max_moves"})


@pytest.mark.parametrize(
    ("conf", "sizes", "left"),
    [
        ({"enabled_filters": "IoOpsFilter", "max_io_ops_per_host": 2}, [2, 1], 0),
        ({"enabled_filters": "NumInstancesFilter", "max_instances_per_host": 2}, [2], 1),
    ],
)
def test_the_sites_limits_hold_with_all_of_a_waves_moves_running(conf, sizes, left):
    plan = drain(snapshot(host("a", *servers("s", 1, 1, 1)), host("b"), conf={"filter_scheduler": conf}), "a")
    assert ([len(wave.moves) for wave in plan.waves], len(plan.stuck)) == (sizes, left)


@pytest.mark.parametrize("recorded", [True, False])
def test_numa_cells_are_free_again_once_their_guests_have_left(recorded):
    def pinned(name, guest):
        cell = objects.cell(0, dedicated=2, pinned=range(2 * bool(guest)))
        cells = {"numa_cells": [{"id": 0, "memory_mb": 1024, "pinned_cpus": [0, 1]}]} if recorded else {}
        guests = [server(guest, special({"hw:cpu_policy": "dedicated"}), **cells)] if guest else []
        return host(name, *guests, numa_topology=objects.topology(cell))

    plan = maintenance.plan(
        cloud_of(snapshot(pinned("a", "s"), pinned("b", "t"), pinned("c", None))), range(3)
    )
    assert (waves(plan), plan.stuck) == ([[], ["s>c"], ["t>a"]], [])


def test_maintenance_skips_a_host_that_cannot_be_emptied_and_keeps_to_max_hosts():
    hosts = host("a", server("s", locked=True)), *(host(name, server(name + "0")) for name in "bcd")
    plan = maintenance.plan(cloud_of(snapshot(*hosts)), range(4), max_hosts=2)
    assert (stuck(plan), len(plan.moves)) == ({"s": "locked"}, 3)
    assert (
        [wave.emptied for wave in plan.waves] == [wave.disable for wave in plan.waves] == [["b", "c"], ["d"]]
    )


def test_maintenance_of_a_full_cloud_says_what_is_stuck():
    plan = maintenance.plan(
        cloud_of(snapshot(host("a", *servers("s", 8)), host("b", *servers("t", 8)))), range(2)
    )
    assert (plan.waves, stuck(plan)) == ([], {"s0": "not_enough_room", "t0": "not_enough_room"})


@pytest.mark.parametrize(("count", "moves", "left"), [(1, 1, {}), (2, 1, {"c8": "not_enough_room"})])
def test_room_is_made_with_the_fewest_moves(count, moves, left):
    cloud = cloud_of(snapshot(host("a", *servers("s", 1, 1)), host("b", *servers("t", 4))))
    plan = goals.make_room(cloud, partial(cloud.new_resident, "c8", None), count)
    assert (len(plan.moves), stuck(plan), plan.summary) == (moves, left, "Room for c8 goes from 0 to 1.")


def test_consolidation_moves_each_server_once_and_leaves_empty_hosts_empty():
    hosts = [
        host(name, *servers(name, *sizes))
        for name, sizes in zip("abcde", ([1], [2], [3, 2], [8], []), strict=True)
    ]
    plan = goals.consolidate(cloud_of(snapshot(*hosts)))
    assert (waves(plan), plan.waves[0].emptied) == ([["a0>c", "b0>c"]], ["a", "b"])


def test_a_rebalance_levels_hosts_and_then_has_nothing_to_do():
    cloud = cloud_of(snapshot(host("a", *servers("s", 2, 2, 2, 2)), host("b")))
    assert rebalance.plan(cloud).summary == "The fullest host goes from 100% to 50%."
    assert rebalance.plan(cloud).waves == []


@pytest.mark.parametrize(
    ("policy", "members"), [("soft-anti-affinity", ("s0", "s1")), ("soft-affinity", ("s0", "t0"))]
)
def test_a_rebalance_keeps_soft_policies_better(policy, members):
    hosts = host("a", *servers("s", 1, 1)), host("b", *servers("t", 1, 1))
    plan = rebalance.plan(cloud_of(snapshot(*hosts, groups=[group(policy, *members)])))
    assert (len(plan.moves), plan.summary.endswith("go from 1 to 0.")) == (1, True)


def test_capacity_names_the_limit_and_the_stranded_room():
    hosts = (
        host("a", *servers("s", 3), zone="east"),
        host("b", *servers("t", 7), zone="east"),
        host("c", zone="west"),
    )
    conf = {"filter_scheduler": {"enabled_filters": "NumInstancesFilter", "max_instances_per_host": 3}}
    report = capacity.report(cloud_of(snapshot(*hosts, conf=conf)), ["c2", "c4"])
    assert [
        (room.flavor, room.zone, room.fit, room.runs_out, room.stranded["VCPU"]) for room in report.flavors
    ] == [
        ("c2", "east", 2, "VCPU", 2),
        ("c2", "west", 3, "too_many_servers", 2),
        ("c4", "east", 1, "VCPU", 2),
        ("c4", "west", 2, "VCPU", 0),
    ]
    assert [(zone.free["VCPU"], zone.stranded["VCPU"]) for zone in report.zones] == [(6, 1), (8, 0)]


def test_a_rack_can_be_unsafe_although_each_of_its_hosts_is_safe():
    hosts = (
        host("a", *servers("s", 6), rack="r1"),
        host("b", *servers("t", 6), rack="r1"),
        host("c", rack="r2"),
    )
    report = capacity.report(cloud_of(snapshot(*hosts), evacuating=True), [], failure_domain="rack")
    assert (report.unsafe_hosts, [loss.name for loss in report.unsafe_domains]) == ([], ["r1"])


def test_volumes_are_packed_together_and_only_a_whole_backend_is_disabled():
    sizes = {"v1": 50, "v2": 30, "v3": 30}
    totals = {"a@x#1": 200, "a@x#2": 1, "b@x#p": 60, "c@x#p": 50}
    document = pools(totals, {key: volume("a@x#1", size) for key, size in sizes.items()})
    whole, part = drain(document, "a@x"), drain(document, "a@x#1")
    assert waves(whole) == waves(part) == [["v1>c@x#p", "v2>b@x#p", "v3>b@x#p"]]
    assert (whole.waves[0].disable, part.waves[0].disable) == (["a@x"], [])
    report = capacity.report(
        cloud_of(pools({"a@x#1": 250}, {"v": volume("a@x#1")}), evacuating=True), ["plain"]
    )
    assert (report.flavors[0].fit, report.flavors[0].stranded, report.unsafe_hosts) == (
        2,
        {"GB": 40},
        ["a@x"],
    )
