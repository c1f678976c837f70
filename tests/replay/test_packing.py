import json

import pytest

from schedsvc import testing
from schedsvc.compute.extras.packing import PackingWeigher
from schedsvc.volume.extras.packing import PackingWeigher as PoolPackingWeigher
from tests.cli.samples import flavor, host
from tests.compute.hardware import objects
from tests.lab.basics import write_ini
from tests.lab.cinder.messages import pool
from tests.replay.clouds import PACKING, as_csv, hosts, pools, random_rows, uniform
from tests.replay.test_replay import ALIAS, HARDWARE, server

MAIN = {"VCPU": {"capacity": 8}, "MEMORY_MB": {"capacity": 16384}}


def after_seeing(seen, *rows):
    """Requests that end at once teach the weigher, and leave the hosts as they were."""
    return as_csv([*({**seen, "start": 0, "end": 0} for _ in range(20)), *rows])


def test_it_refuses_less_than_spreading_and_stacking(replay, tmp_path):
    multipliers = {f"{name}_weight_multiplier": -1 for name in ("ram", "cpu", "disk")}
    stacking = ("--config-file", write_ini(tmp_path / "stack.conf", {"filter_scheduler": multipliers}))
    history = as_csv(random_rows(5, 1500, lifetime=150))
    spread, stacked, packed = (
        replay(uniform(20), history, "--json", *options).json["runs"][0]["history"]["refused_amount"]
        for options in ((), stacking, PACKING)
    )
    assert packed < 0.9 * min(spread, stacked)


@pytest.mark.parametrize(
    ("seen", "chosen"),
    [
        (server(0, vcpus=4, memory_mb=4096), "five"),
        (server(0, vcpus=5, memory_mb=4096), "four"),
    ],
)
def test_the_choice_follows_the_flavors_that_were_asked_for(replay, seen, chosen):
    snapshot = hosts(host("four", vcpus_used=4), host("five", vcpus_used=3))
    assert replay(snapshot, after_seeing(seen, server(1)), *PACKING).hosts[-1] == chosen


def test_it_keeps_room_on_disk(replay):
    def with_disk(name, free_gb):
        return host(name, local_gb_used=1000 - free_gb, free_disk_gb=free_gb)

    history = after_seeing(server(0, root_gb=400), server(1, root_gb=50))
    assert replay(hosts(with_disk("a", 410), with_disk("b", 470)), history, *PACKING).hosts[-1] == "b"


def test_it_keeps_a_whole_numa_cell(replay):
    def pinned_on(name, first, second):
        cells = (objects.cell(n, dedicated=4, pinned=range(used)) for n, used in enumerate((first, second)))
        return host(name, vcpus_used=first + second, numa_topology=objects.topology(*cells))

    pinned = {"hw:cpu_policy": "dedicated"}
    snapshot = hosts(pinned_on("whole", 0, 3), pinned_on("split", 1, 2), conf=HARDWARE)
    history = after_seeing(server(0, vcpus=4, specs=pinned), server(1, specs=pinned))
    assert replay(snapshot, history, *PACKING).hosts[-1] == "split"


@pytest.mark.parametrize(
    ("specs", "scarce"),
    [
        ({"trait:CUSTOM_SSD": "required"}, {"placement": {"resources": MAIN, "traits": ["CUSTOM_SSD"]}}),
        ({"resources1:VGPU": "1"}, {"placement": {"resources": {**MAIN, "VGPU": {"capacity": 2}}}}),
        ({"pci_passthrough:alias": "gpu:1"}, {"pci_stats": objects.pools(objects.pool(2))}),
        ({"aggregate_instance_extra_specs:ssd": "1"}, {"aggregates": [{"metadata": {"ssd": "1"}}]}),
    ],
    ids=["trait", "resource", "device", "aggregate"],
)
def test_scarce_hosts_are_kept_for_the_requests_that_need_them(replay, specs, scarce):
    filters = {
        "filter_scheduler": {"enabled_filters": "PciPassthroughFilter,AggregateInstanceExtraSpecsFilter"}
    }
    plain = (host(f"plain{n}", placement={"resources": MAIN}) for n in range(3))
    snapshot = hosts(host("scarce", **scarce), *plain, conf=filters | ALIAS)
    history = as_csv(
        [server(0, 0, 4, specs=specs), *[server(1, vcpus=2)] * 12, *[server(2, "", 4, specs=specs)] * 2]
    )
    placed = replay(snapshot, history, *PACKING).hosts
    assert ("scarce" in placed[1:13], placed[13:]) == (False, ["scarce"] * 2)
    assert replay(snapshot, history).hosts[-1] == "" or "pci_stats" in scarce


def test_devices_are_kept_together_for_the_flavors_that_need_several(replay):
    def with_gpus(name, count):
        return host(name, pci_stats=objects.pools(objects.pool(count)))

    one, four = (server(1, specs={"pci_passthrough:alias": f"gpu:{count}"}) for count in (1, 4))
    snapshot = hosts(with_gpus("four", 4), with_gpus("three", 3), conf=HARDWARE | ALIAS)
    assert replay(snapshot, after_seeing(four, one), *PACKING).hosts[-1] == "three"


def test_an_affinity_group_begins_where_its_later_members_will_fit(replay):
    members = [server(1, vcpus=2, server_group="g", group_policy="affinity")] * 4
    assert replay(hosts(host("a", vcpus_used=6), host("b")), as_csv(members), *PACKING).hosts == ["b"] * 4


def test_soft_anti_affinity_still_wins_with_the_overlay(replay):
    members = [server(1, server_group="g", group_policy="soft-anti-affinity")] * 3
    assert sorted(replay(uniform(3), as_csv(members), *PACKING).hosts) == ["h0", "h1", "h2"]


def test_pools_keep_room_for_large_volumes_and_for_particular_types(replay):
    def volume(size, volume_type=""):
        return {"start": 1, "end": "", "size": size, "volume_type": volume_type}

    tight = pools(pool("a", 64), pool("b", 80))
    assert replay(tight, after_seeing(volume(64), volume(10)), *PACKING).hosts[-1] == "n@b#b"
    types = {"gold": {"extra_specs": {"tier": "ssd"}}}
    mixed = pools(pool("ssd", 50, tier="ssd"), pool("hdd", 900), volume_types=types)
    assert replay(mixed, as_csv([volume(10)]), *PACKING).hosts == ["n@b#ssd"]
    assert replay(mixed, after_seeing(volume(1, "gold"), volume(10)), *PACKING).hosts[-1] == "n@b#hdd"


def test_a_thin_pool_that_is_short_of_real_space_comes_last():
    thin = {"thin_provisioning_support": True, "max_over_subscription_ratio": 20}
    nearly_full = testing.pool("n@b#full", free_capacity_gb=250, provisioned_capacity_gb=15000, **thin)
    others = [testing.pool("n@b#empty", **thin), testing.pool("n@b#unknown", free_capacity_gb="unknown")]
    weights = testing.weights(
        testing.configured(PoolPackingWeigher), [nearly_full, *others], testing.volume_request()
    )
    assert sorted(weights, key=weights.get) == ["n@b#full", "n@b#unknown", "n@b#empty"]


def test_old_requests_fade_and_the_state_is_bounded_json():
    weigher = testing.configured(PackingWeigher, packing_half_life=50)
    for vcpus in [*[4] * 500, *range(5, 400), *[2] * 500]:
        weigher.observe(testing.server_request(flavor=flavor(vcpus)))
    counts = {kind["shared_cpus"]: count for kind, count in json.loads(json.dumps(weigher.saved_state()))}
    assert len(counts) < 300
    assert counts[2] > 100 * counts.get(4, 0)


def test_a_case_carries_what_was_learned_and_the_choice_is_explained(schedsvc, saved):
    case = hosts(host("four", vcpus_used=4), host("five", vcpus_used=3), request={"flavor": flavor(1)})
    case["conf"] = {"schedsvc": {"compute_weighers": "PackingWeigher"}}
    assert schedsvc("decide", "--json", saved(case)).json["chosen"] == "four"
    case["plugin_state"] = {"PackingWeigher": [[{"shared_cpus": 4, "memory_mb": 4096}, 20]]}
    text = schedsvc("decide", saved(case)).text
    assert ("Chosen: five" in text, "PackingWeigher decided" in text) == (True, True)
    case["plugin_state"] = {"PackingWeigher": [[{"shared_cpus": -4}, 20]]}
    assert "PackingWeigher starts without its saved state" in schedsvc("decide", saved(case)).text


def test_a_replay_does_not_use_what_the_snapshot_has_learned(replay):
    learned = {"PackingWeigher": [[{"shared_cpus": 4, "memory_mb": 4096}, 20]]}
    snapshot = hosts(host("four", vcpus_used=4), host("five", vcpus_used=3), plugin_state=learned)
    result = replay(snapshot, as_csv([server(1)]), *PACKING, "--json")
    assert (result.hosts, result.json["runs"][0]["caveats"]) == (["four"], [])
