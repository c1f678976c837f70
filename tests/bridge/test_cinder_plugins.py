"""A filter and a weigher written against Cinder's classes, found through Cinder's entry points."""

import json
import signal

import pytest

from tests.bridge import cases
from tests.bridge.service_env import command_beside, site_variables
from tests.lab.cinder.api import outcome
from tests.lab.cinder.cloud import FAST, SLOW, THICK


def volume_case(*filters, **site_options):
    tiers = {"a@x": {"tier": "ssd"}, "b@x": {"tier": "hdd"}, "c@x": {}}
    sizes = {"total_capacity_gb": 10, "free_capacity_gb": 10, "volume_backend_name": "p"}
    return {
        "service": "volume",
        "conf": {"DEFAULT": {"scheduler_default_filters": list(filters)}, "example_site": site_options},
        "hosts": [{"host": name, "capabilities": {**sizes, **tier}} for name, tier in tiers.items()],
        "request": {"size": 1},
    }


def test_without_a_cloud(cinder_env):
    inputs = [volume_case("CapacityFilter"), volume_case("TierFilter", closed_tiers="hdd")]
    inputs += map(volume_case, ("FragileFilter", "NotAFilter"))
    plain, refusal, raising, wrong_base = cases.run(cinder_env, "ours_on_cases", inputs)
    assert plain["imported"] == []
    assert refusal["reasons"] == {"b@x#p": "TierFilter: refused by site filter"}
    assert raising["passing"] == ["a@x#p", "b@x#p"]
    assert raising["reasons"] == {"c@x#p": "FragileFilter: plugin error (KeyError: 'tier')"}
    assert "'NotAFilter' cannot be loaded: TypeError: it is not a subclass" in wrong_base["error"]


@pytest.fixture
def cloud(cinder_cloud):
    cinder_cloud.lab["scheduler"].stop()
    yield cinder_cloud
    cinder_cloud.scheduler()


def _exercise(cloud, name, command, tmp_path):
    """Return a scheduler's decisions, and the arguments that its site filter received."""
    options = {
        "DEFAULT": {
            "scheduler_default_filters": "AvailabilityZoneFilter,RecordingFilter,CapacityFilter,TierFilter",
            "scheduler_default_weighers": "CapacityWeigher,ProjectSpreadWeigher",
        },
        "example_site": {"closed_tiers": "tiny", "spread_multiplier": -3.5, "record_file": tmp_path / name},
    }
    process = cloud.lab.spawn(name, [*command, "--config-file", cloud.conf(name, options)], site_variables())
    api, marked = cloud.api, {"metadata": {"spread": "yes"}}
    try:
        cloud.await_pools(THICK, FAST, SLOW)
        volumes = [api.volume(**marked) for _ in range(4)]
        volumes += [api.volume(hints={"tier": "ssd"}, **marked), api.volume(availability_zone="az2")]
        volumes[0] = api.act(volumes[0], "os-extend", new_size=3)
        cloud.delete(volumes)
    finally:
        process.stop()
    order = [volume["id"] for volume in volumes]
    seen = [json.loads(line) for line in (tmp_path / name).read_text().splitlines()]
    given = {(order.index(each.pop("volume")), each["operation"], each["host"]): each for each in seen}
    return [(*outcome(volume), volume["size"]) for volume in volumes], given


def test_in_a_cloud_they_see_and_decide_what_they_do_under_stock(cloud, cinder_env, tmp_path):
    stock = [cinder_env / "bin/python", cinder_env / "bin/cinder-scheduler"]
    stock_decisions, stock_gave = _exercise(cloud, "stock-with-plugins", stock, tmp_path)
    ours = command_beside(cinder_env, "schedsvc.cinder.main")
    decisions, we_gave = _exercise(cloud, "ours-with-plugins", ours, tmp_path)

    assert decisions == stock_decisions
    assert [pool for _, pool, _ in decisions] == [SLOW, FAST, SLOW, THICK, FAST, None]
    assert decisions[0] == ("available", SLOW, 3)
    # AvailabilityZoneFilter rejects these pools for the last volume, so stock never shows them to the plugin.
    # Our diagnosis of that failure runs each filter on each pool.
    diagnosed = we_gave.keys() - stock_gave.keys()
    assert diagnosed == {(5, None, pool) for pool in (THICK, FAST, SLOW)}
    assert {key: inputs for key, inputs in we_gave.items() if key not in diagnosed} == stock_gave


def test_sighup_takes_up_a_plugins_options_unless_one_is_bad(cloud, cinder_env):
    def configure(**site_options):
        chosen = {"scheduler_default_filters": "AvailabilityZoneFilter,TierFilter"}
        return cloud.conf("reloading", {"DEFAULT": chosen, "example_site": site_options})

    argv = [*command_beside(cinder_env, "schedsvc.cinder.main"), "--config-file", configure()]
    process = cloud.lab.spawn("reloading", argv, site_variables())
    try:
        cloud.await_pools(THICK, FAST, SLOW)
        configure(closed_tiers="hdd")
        process.signal(signal.SIGHUP)
        process.wait_for_log("Reloaded the configuration")
        configure(closed_tiers="ssd", spread_multiplier="lots")
        process.signal(signal.SIGHUP)
        process.wait_for_log("Keeping the old configuration: [example_site] spread_multiplier")
        volumes = [cloud.api.volume(hints={"tier": tier}) for tier in ("hdd", "ssd")]
        cloud.delete(volumes)
    finally:
        process.stop()
    assert list(map(outcome, volumes)) == [("error", None), ("available", FAST)]
