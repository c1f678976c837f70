"""Each classic compute filter's rule and boundary, loaded as `schedsvc-nova` loads it."""

from dataclasses import replace

import pytest

from schedsvc.compute.classic.location import RetryFilter
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest, Flavor
from schedsvc.config.loading import ConfigError
from schedsvc.engine.fleet import Fleet
from schedsvc.engine.policy import Policy
from tests.compute import compute_cases

HOST = {"vcpus": 4, "memory_mb": 1000, "free_ram_mb": 1000, "local_gb": 100, "free_disk_gb": 100}


def select_hosts_for(hosts, conf, flavor=None, servers=None, **request):
    case = {
        "conf": conf,
        "hosts": [{**HOST, "host": name, **given} for name, given in hosts.items()],
        "request": {"flavor": {"name": "f", "vcpus": 1, "memory_mb": 1, **(flavor or {})}, **request},
    }
    return compute_cases.select(case, servers)


def conf_of(name, **options):
    return {"filter_scheduler": {"enabled_filters": name}, "DEFAULT": options}


def passing(name, hosts, flavor=None, options=None, **request):
    return sorted(
        host.name
        for host in select_hosts_for(hosts, conf_of(name, **options or {}), flavor, **request).passing
    )


def in_aggregates(key, *values):
    return {"aggregates": [{"name": f"a{n}", "metadata": {key: value}} for n, value in enumerate(values)]}


CPU, RAM, DISK = (f"{resource}_allocation_ratio" for resource in ("cpu", "ram", "disk"))


@pytest.mark.parametrize(
    ("name", "host", "options", "key", "most"),
    [
        ("CoreFilter", {"vcpus_used": 10}, {}, "vcpus", 54),
        ("CoreFilter", {}, {CPU: 2}, "vcpus", 8),
        ("CoreFilter", {CPU: 3}, {CPU: 2}, "vcpus", 12),
        ("CoreFilter", {"vcpus": 100}, {CPU: 1.15}, "vcpus", 115),
        ("CoreFilter", in_aggregates(CPU, "1"), {}, "vcpus", 64),
        ("RamFilter", {"free_ram_mb": -100}, {}, "memory_mb", 400),
        ("RamFilter", {}, {RAM: 0.5}, "memory_mb", 500),
        ("RamFilter", {RAM: 1}, {RAM: 9}, "memory_mb", 1000),
        ("DiskFilter", {"free_disk_gb": 30}, {}, "root_gb", 30),
        ("DiskFilter", {"free_disk_gb": 30, "disk_available_least": 20}, {}, "ephemeral_gb", 20),
        ("DiskFilter", {"free_disk_gb": 30}, {DISK: 2}, "root_gb", 130),
        ("DiskFilter", {DISK: 1.5}, {DISK: 2}, "root_gb", 150),
        ("AggregateCoreFilter", {CPU: 1, **in_aggregates(CPU, "8", "2.5")}, {}, "vcpus", 10),
        ("AggregateCoreFilter", {CPU: 3, **in_aggregates(CPU, "many")}, {}, "vcpus", 12),
        ("AggregateCoreFilter", {}, {}, "vcpus", 64),
        ("AggregateRamFilter", in_aggregates(RAM, "3", "2"), {}, "memory_mb", 2000),
        ("AggregateRamFilter", {}, {RAM: 1.2}, "memory_mb", 1200),
        ("InstanceTypeFilter", {CPU: 16, "vcpus_used": 1}, {}, "vcpus", 3),
        ("InstanceTypeFilter", {RAM: 2, "free_ram_mb": 600}, {}, "memory_mb", 600),
        ("InstanceTypeFilter", {DISK: 2, "free_disk_gb": 7}, {}, "root_gb", 7),
    ],
)
def test_the_largest_flavor_that_fits(name, host, options, key, most):
    assert passing(name, {"h": host}, {key: most}, options) == ["h"]
    [miss] = select_hosts_for(
        {"h": host}, conf_of(name, **options), {key: most + 1}
    ).refusal.rejecting_stage.reasons
    scale = 1024 if key.endswith("_gb") else 1
    assert (miss.rejection.wanted, miss.rejection.found) == ((most + 1) * scale, most * scale)


def test_disk_is_root_plus_ephemeral_unless_the_root_is_a_volume():
    assert passing("DiskFilter", {"h": {}}, {"root_gb": 60, "ephemeral_gb": 40}) == ["h"]
    assert passing("DiskFilter", {"h": {}}, {"root_gb": 60, "ephemeral_gb": 41}) == []
    assert passing("DiskFilter", {"h": {}}, {"root_gb": 60, "ephemeral_gb": 100}, is_bfv=True) == ["h"]


def test_a_requests_earlier_servers_count():
    made = select_hosts_for({"h": {}}, conf_of("RamFilter"), {"memory_mb": 500}, servers=list("abcd"))
    assert (len(made.picks), made.refusal.rejecting_stage.name) == (3, "RamFilter")


def test_availability_zone_comes_from_aggregates():
    hosts = {
        "e": in_aggregates("availability_zone", "east"),
        "ee": in_aggregates("availability_zone", "eastern"),
    }
    hosts["none"] = {}
    name = "AvailabilityZoneFilter"
    assert passing(name, hosts) == ["e", "ee", "none"]
    assert passing(name, hosts, availability_zone="east") == ["e"]
    assert passing(name, hosts, availability_zone="nova") == ["none"]
    default = {"default_availability_zone": "east"}
    assert passing(name, hosts, options=default, availability_zone="east") == ["e", "none"]


def test_retry_avoids_the_nodes_tried():
    fleet = Fleet()
    for node in ("n1", "n2"):
        fleet.put(Host(f"h/{node}", "h", node))
    policy, request = Policy([("RetryFilter", RetryFilter({}))], []), ComputeRequest(Flavor())
    assert len(policy.screen(fleet.hosts(), request).hosts) == 2
    assert [h.node for h in policy.screen(fleet.hosts(), replace(request, tried=("h/n1",))).hosts] == ["n2"]
    assert passing("RetryFilter", {"h": {}}) == ["h"]


@pytest.mark.parametrize(("hint", "left"), [([], "abc"), (["a", "c"], "b"), ("a, b", "c"), (["ab"], "abc")])
def test_group_anti_affinity_avoids_the_hinted_hosts(hint, left):
    hosts = {name: {} for name in "abc"}
    assert passing("GroupAntiAffinityFilter", hosts, scheduler_hints={"group_hosts": hint}) == list(left)


def test_type_affinity_keeps_one_flavor_to_a_host():
    def holding(*flavors):
        return {"instances": [{"uuid": f"s{n}", "flavor_id": each} for n, each in enumerate(flavors)]}

    hosts = {"empty": {}, "same": holding(7, 7), "mixed": holding(7, 8), "other": holding(8)}
    assert passing("TypeAffinityFilter", hosts, {"id": 7}) == ["empty", "same"]
    assert "other" in passing("TypeAffinityFilter", hosts, {"id": 7}, instance_uuid="s0"), "its own resize"


def busy_cost(host, request):
    return host.vcpus_used * request.flavor.vcpus


def least_cost(**options):
    hosts = {"roomy": {"free_ram_mb": 900, "vcpus_used": 3}, "tight": {"free_ram_mb": 100, "vcpus_used": 1}}
    conf = {"filter_scheduler": {"weight_classes": "LeastCostWeigher"}, "DEFAULT": options}
    return [
        (leader.host, leader.scores[0].raw)
        for leader in select_hosts_for(hosts, conf).picks[0].record.leaders
    ]


def test_least_cost_is_a_weighted_sum_and_the_lowest_wins():
    assert least_cost() == [("roomy", -900), ("tight", -100)]
    assert least_cost(compute_fill_first_cost_fn_weight=1) == [("tight", 100), ("roomy", 900)]
    both = "nova.scheduler.least_cost.noop_cost_fn,nova.scheduler.least_cost.compute_fill_first_cost_fn"
    assert least_cost(least_cost_functions=both, noop_cost_fn_weight=50) == [("roomy", -850), ("tight", -50)]
    own = f"compute_fill_first_cost_fn,{__name__}.busy_cost=401"
    assert least_cost(least_cost_functions=own) == [("tight", 301), ("roomy", 303)]


@pytest.mark.parametrize(
    "written", ["fill_fn", "no.such.module.fn", "noop_cost_fn=heavy", "noop_cost_fn=nan"]
)
def test_a_bad_cost_function_stops_start_up(written):
    with pytest.raises(ConfigError, match="'LeastCostWeigher' cannot be set up"):
        least_cost(least_cost_functions=written)
