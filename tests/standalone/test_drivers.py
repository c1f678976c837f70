"""Tests each driver's rule and limits, and how the configuration selects drivers, filters and weighers."""

from collections import Counter

import pytest

from schedsvc.config.loading import ConfigError
from schedsvc.engine.driver import FilterScheduler
from tests.standalone.bench import SMALL, node, pool


def cores(count):
    return {"name": f"c{count}", "vcpus": count, "memory_mb": 1}


def hosts_chosen(b, topic, count=40, **request):
    args = {"topic": topic, "request": {"id": "x", **request}}
    return {b.send("select_destinations", args)[0]["host"] for _ in range(count)}


def names(plugins):
    return [name for name, _ in plugins]


@pytest.mark.parametrize(
    ("written", "driver"),
    [
        ("SimpleScheduler", "SimpleScheduler"),
        ("chance", "ChanceScheduler"),
        ("filter_scheduler", "FilterScheduler"),
        ("nova.scheduler.filter_scheduler.FilterScheduler", "FilterScheduler"),
        ("nova.scheduler.chance.ChanceScheduler", "ChanceScheduler"),
        ("cinder.scheduler.simple.SimpleScheduler", "SimpleScheduler"),
        ("nova.scheduler.zone.ZoneScheduler", "ZoneScheduler"),
        ("nova.scheduler.multi.MultiScheduler", "FilterScheduler"),
        ("nova.scheduler.zone_aware_scheduler.ZoneAwareScheduler", "ChildZoneScheduler"),
        ("nova.scheduler.distributed_scheduler.DistributedScheduler", "ChildZoneScheduler"),
        ("nova.scheduler.vsa.VsaScheduler", "VsaSchedulerLeastUsedHost"),
        ("nova.scheduler.vsa.VsaSchedulerMostAvailCapacity", "VsaSchedulerMostAvailCapacity"),
    ],
)
def test_driver_names(bench, written, driver):
    assert type(bench(scheduler_driver=written).state.settings.drivers["volume"]).__name__ == driver


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"DEFAULT": {"scheduler_driver": "SimplScheduler"}}, "nearest valid name is SimpleScheduler"),
        ({"DEFAULT": {"scheduler_default_filters": "RamFiltre"}}, "nearest valid name is RamFilter"),
        ({"schedsvc": {"volume_filters": "RamFilter"}}, r"\[schedsvc\] volume_filters: 'RamFilter'"),
        ({"DEFAULT": {"scheduler_driver": "multi", "volume_scheduler_driver": "multi"}}, "cannot serve"),
        ({"DEFAULT": {"scheduler_driver": "multi", "compute_scheduler_driver": "vsa"}}, "cannot serve"),
        ({"volume_type:gold": {"extra_spec": "ssd"}}, "'ssd' is not key=value"),
        ({"zone:east": {}}, "is this very service"),
    ],
)
def test_a_bad_configuration_says_what_is_wrong(bench, layer, message):
    with pytest.raises(ConfigError, match=message):
        bench(layer)


def test_shared_lists_apply_each_name_to_the_topic_that_has_it(bench):
    settings = bench(
        scheduler_default_filters="RamFilter, AvailabilityZoneFilter,CapabilitiesFilter,",
        scheduler_default_weighers="CPUWeigher",
    ).state.settings
    volume, compute = settings.policies["volume"], settings.policies["compute"]
    assert names(volume.filters) == ["AvailabilityZoneFilter", "CapabilitiesFilter"]
    assert names(compute.filters) == ["RamFilter", "AvailabilityZoneFilter", "BareMetal"]
    assert (names(volume.weighers), names(compute.weighers)) == (["CapacityWeigher"], ["CPUWeigher"])
    assert settings.warnings == ["volume hosts can be overfilled, because their filters lack CapacityFilter"]


def test_a_topics_own_list_overrides_the_shared_one(bench):
    own = {"schedsvc": {"volume_filters": "CapacityFilter"}}
    policies = bench(own, scheduler_default_filters="JsonFilter").state.settings.policies
    assert names(policies["volume"].filters) == ["CapacityFilter"]
    assert names(policies["compute"].filters) == ["JsonFilter", "BareMetal"]


def test_chance_draws_any_live_host_whatever_its_room_or_zone(bench):
    b = bench(scheduler_driver="chance").hosts("volume", full=pool(100, 0), far=pool(availability_zone="far"))
    b.hosts("volume", off=pool(disabled=True)).hosts("compute", tiny=node(1, 1), large=node())
    assert hosts_chosen(b, "volume", size=10, availability_zone="nova") == {"full", "far"}
    assert hosts_chosen(b, "compute", flavor=SMALL) == {"tiny", "large"}
    assert b.network()["fault"]["message"] == "no host to consider"


@pytest.mark.parametrize(
    ("topic", "report", "request_"),
    [("volume", pool(), {"size": 1}), ("compute", node(), {"flavor": SMALL}), ("network", {}, {})],
)
def test_zone_draws_within_the_requested_zone(bench, topic, report, request_):
    east = {**report, "availability_zone": "east"}
    b = bench(scheduler_driver="zone").hosts(topic, e1=east, e2=east, other=report)
    assert hosts_chosen(b, topic, availability_zone="east", **request_) == {"e1", "e2"}
    assert hosts_chosen(b, topic, 3, availability_zone="nova", **request_) == {"other"}


def test_simple_takes_the_fewest_cores_within_max_cores(bench):
    b = bench(scheduler_driver="simple").hosts("compute", busy=node(vcpus_used=10), idle=node(vcpus_used=7))
    assert [b.server(cores(n))["host"] for n in (4, 6, 6, 5, 1)] == ["idle", "busy", None, "idle", None]


def test_simple_takes_the_fewest_gigabytes_within_max_gigabytes(bench):
    b = bench(scheduler_driver="simple")
    b.hosts("volume", more=pool(10**6, allocated_capacity_gb=9000), less=pool(10**6, 10**6 - 8000))
    assert [b.volume(size)["host"] for size in (2001, 2000, 1001, 1000)] == [None, "less", None, "more"]


def test_simple_takes_the_fewest_networks_within_max_networks(bench):
    b = bench(scheduler_driver="simple").hosts("network", more={"networks": 1000}, less={"networks": 999})
    assert b.network()["host"] == "less"
    assert "over the limit (max_networks)" in b.network()["fault"]["message"]


def test_an_administrator_forces_a_live_host_past_simples_limits(bench):
    b = bench(scheduler_driver="simple", max_cores=1, max_gigabytes=1, max_networks=0)
    b.hosts("compute", c1=node(), c2=node(vcpus_used=9)).hosts("network", n1={}, n2={"disabled": True})
    b.hosts("volume", **{"v1@lvm": pool(), "v2@lvm": pool(100, 1)})
    assert b.server(cores(4), admin=True, availability_zone="nova:c2")["host"] == "c2"
    assert b.volume(admin=True, availability_zone="nova:v2")["host"] == "v2@lvm"
    assert [b.network(admin=True, availability_zone=f":{n}")["host"] for n in ("n1", "n2")] == ["n1", None]


def test_forcing_a_host_does_not_skip_the_filter_drivers_filters(bench):
    b = bench().hosts("volume", v1=pool(900), v2=pool(10))
    assert [b.volume(n, admin=True, availability_zone="nova:v2")["host"] for n in (11, 10)] == [None, "v2"]


def test_multi_routes_each_topic_to_its_own_driver(bench):
    routes = {"compute_scheduler_driver": "simple", "default_scheduler_driver": "chance"}
    b = bench(scheduler_driver="multi", volume_scheduler_driver="filter", **routes)
    b.hosts("compute", c1=node(64)).hosts("volume", v1=pool(10)).hosts("network", n1={}, n2={"networks": 9})
    assert "max_cores" in b.server(cores(17))["fault"]["message"]
    assert "CapacityFilter" in b.volume(11)["fault"]["message"]
    assert hosts_chosen(b, "network") == {"n1", "n2"}


@pytest.mark.parametrize(
    ("driver", "hypervisor"), [("filter", "ironic"), ("chance", "baremetal"), ("BareMetalScheduler", "kvm")]
)
def test_a_request_takes_a_whole_bare_metal_node(bench, driver, hypervisor):
    b = bench(scheduler_driver=driver)
    for name in ("n1", "n2"):
        b.report("compute", "rack", node(node=name, hypervisor_type=hypervisor))
    assert (
        "at most 8 vCPUs even when empty, and the request needs 9" in b.server(cores(9))["fault"]["message"]
    )
    assert b.place("run_instance", ids=["a", "b", "c"], flavor=SMALL)[0]["state"] == "fault"
    first, second = b.server(cores(8)), b.server()
    assert {(c.queue, c.args["node"]) for c in b.casts} == {("compute.rack", "n1"), ("compute.rack", "n2")}
    assert b.state.fleet("compute").get(f"rack/{second['node']}").free_ram_mb == 0
    on_it = [{"id": first["id"], "flavor": SMALL}]
    b.report("compute", "rack", node(node=first["node"], hypervisor_type=hypervisor, servers=on_it))
    assert b.server()["state"] == "fault"
    b.report("compute", "rack", node(node=first["node"], hypervisor_type=hypervisor))
    assert b.server()["node"] == first["node"]


def drives(count, kind="SATA", size=1000, used=0, **more):
    capacity = pool(count * size, (count - used) * size, pool_name=f"{kind}{size}")
    return {**capacity, "drive_type": kind, "drive_size_gb": size, **more}


def of_type(kind, **specs):
    return {"extra_specs": {f"vsa:{key}": value for key, value in {"drive_type": kind, **specs}.items()}}


def test_vsa_places_whole_drives_of_the_type_all_or_nothing(bench):
    b = bench(scheduler_driver="vsa")
    b.hosts(
        "volume", h1={"pools": [drives(2), drives(9, "SSD")]}, h2={"pools": [drives(1)]}, plain=pool(9999)
    )
    refused = b.volumes(0, 0, 0, 0, volume_type=of_type("sata"))
    assert ({outcome["state"] for outcome in refused}, b.claims) == ({"fault"}, 0)
    placed = b.volumes(0, 0, 0, volume_type=of_type("sata"))
    assert Counter((outcome["host"], outcome["size"]) for outcome in placed) == {
        ("h1", 1000): 2,
        ("h2", 1000): 1,
    }
    assert b.volume(10)["host"] == "plain"


def test_vsa_takes_a_whole_partition_for_any_size_that_fits_one(bench):
    b = bench(scheduler_driver="vsa").hosts("volume", h1={"pools": [drives(1, partition_size_gb=400)]})
    states = [b.volume(size, volume_type=of_type("SATA"))["state"] for size in (0, 401, 400, 1, 1)]
    assert states == ["fault", "fault", "placed", "placed", "fault"]


@pytest.mark.parametrize(("size", "host"), [(899, None), (900, "h1"), (1100, "h1"), (1101, None)])
def test_vsa_matches_a_drives_size_within_ten_percent(bench, size, host):
    b = bench(scheduler_driver="vsa").hosts("volume", h1={"pools": [drives(1, size=size)]})
    assert b.volume(0, volume_type=of_type("SATA", drive_size="1000"))["host"] == host


@pytest.mark.parametrize(("options", "spread"), [({}, 10), ({"vsa_unique_hosts_per_alloc": 2}, 2)])
def test_vsa_spreads_a_set_over_at_most_the_configured_number_of_hosts(bench, options, spread):
    b = bench(scheduler_driver="VsaSchedulerMostAvailCapacity", **options)
    b.hosts("volume", **{f"h{n}": {"pools": [drives(10 + 20 * n)]} for n in range(12)})
    placed = b.volumes(*[0] * 14, volume_type=of_type("SATA"))
    assert len(hosts := {outcome["host"] for outcome in placed}) == spread
    assert b.hand_back(placed[0])["host"] in hosts - {placed[0]["host"]}


@pytest.mark.parametrize(
    ("driver", "host"), [("VsaSchedulerLeastUsedHost", "idle"), ("VsaSchedulerMostAvailCapacity", "roomy")]
)
def test_vsa_by_least_used_host_or_by_most_free_capacity(bench, driver, host):
    b = bench(scheduler_driver=driver).hosts("volume", idle={"pools": [drives(3, used=1)]})
    b.hosts("volume", roomy={"pools": [drives(9), drives(5, "SSD", used=2)]})
    assert b.volume(0, volume_type=of_type("SATA"))["host"] == host


@pytest.mark.parametrize(
    ("choose", "message"),
    [(lambda *_: None, "choose() returned none of the hosts"), (lambda *_: 1 / 0, "ZeroDivisionError")],
)
def test_a_driver_that_chooses_nothing_or_breaks_refuses_that_request(bench, monkeypatch, choose, message):
    monkeypatch.setattr(FilterScheduler, "choose", choose)
    assert message in bench().hosts("volume", v1=pool()).volume()["fault"]["message"]
