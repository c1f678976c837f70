"""The optional volume filters, weighers and spec operators, loaded as `schedsvc-cinder` loads them."""

import pytest

from schedsvc.config.loading import ConfigError
from schedsvc.engine.specs import MAX_PATTERN, flavor_matcher, matcher
from tests.snapshot.deciding import decide_case
from tests.standalone.bench import pool


def decide(pools, volume_type=None, seed=0, sections=None, **options):
    case = {
        "service": "volume",
        "conf": {"DEFAULT": options, **(sections or {})},
        "hosts": [{"host": f"n@{name}", "capabilities": each} for name, each in pools.items()],
        "request": {"size": 1, "volume_type": volume_type},
        "seed": seed,
    }
    return decide_case(case)


def short(name):
    return name.removeprefix("n@").partition("#")[0]


def order(pools, **options):
    return [short(leader.host) for leader in decide(pools, **options).record.leaders]


def passing(pools, volume_type, **more):
    return [short(name) for name in decide(pools, volume_type, **more).passing]


def winners(pools, **options):
    return {order(pools, seed=seed, **options)[0] for seed in range(25)}


def test_free_ratio_prefers_proportion_and_puts_the_unknown_last():
    pools = {"vague": pool("unknown"), "big": pool(1000, 500), "small": pool(100, 51)}
    free = {"scheduler_default_weighers": "FreeRatioWeigher"}
    assert order(pools, **free) == ["small", "big", "vague"]
    assert order(pools, **free, free_ratio_weight_multiplier=-1) == ["big", "small", "vague"]


def test_allocated_ratio_prefers_the_least_allocated_and_puts_the_unknown_last():
    pools = {"none": pool(0), "small": pool(100, allocated_capacity_gb=21)}
    pools["big"] = pool(1000, allocated_capacity_gb=200)
    allocated = {"scheduler_default_weighers": "AllocatedRatioWeigher", "scheduler_default_filters": ""}
    assert order(pools, **allocated) == ["big", "small", "none"]
    assert order(pools, **allocated, allocated_ratio_weight_multiplier=1) == ["small", "big", "none"]


@pytest.mark.parametrize(
    ("name", "taken_by"),
    [
        ("a", ["free", "listed", "reported"]),
        ("b", ["filed", "free", "reported"]),
        ("c", ["filed", "free"]),
        ("a,b", ["free"]),
        (None, ["free"]),
    ],
)
def test_a_backend_takes_only_the_types_in_its_report_or_else_its_section(name, taken_by):
    pools = {"filed": pool(), "free": pool(), "listed": pool(volume_type=["a"])}
    pools["reported"] = pool(volume_type="a, b")
    sections = {
        "filed": {"volume_type": "b,c"},
        "reported": {"volume_type": "c"},
        "free": {"volume_driver": "x"},
    }
    enabled = {"scheduler_default_filters": "BackendVolumeTypeFilter", "sections": sections}
    assert passing(pools, name and {"name": name}, **enabled) == taken_by
    assert len(passing(pools, name and {"name": name}, sections=sections)) == 4, "it is opt-in"


def test_a_backend_declares_types_for_all_its_pools():
    pools = {"ceph": {"volume_type": "a", "pools": [pool(pool_name="p")]}}
    assert passing(pools, {"name": "b"}, scheduler_default_filters="BackendVolumeTypeFilter") == []


RANKED = {name: pool(100, free) for name, free in {"a": 90, "b": 80, "c": 70, "d": 60}.items()}


@pytest.mark.parametrize(("size", "drawn"), [(1, "a"), (2, "ab"), (9, "abcd")])
def test_subset_size_draws_among_the_best(size, drawn):
    assert winners(RANKED, scheduler_host_subset_size=size) == set(drawn)


@pytest.mark.parametrize(("size", "drawn"), [(0, "a"), (3, "ab"), (4, "a"), (1, "abcd")])
def test_sample_size_weighs_only_some_of_those_that_pass(size, drawn):
    assert winners({**RANKED, "full": pool(100, 0)}, scheduler_host_sample_size=size) == set(drawn)


@pytest.mark.parametrize("driver", ["cinder.scheduler.chance.ChanceScheduler", "chance"])
def test_cinder_accepts_the_chance_driver(driver):
    assert winners({"roomy": pool(), "full": pool(100, 0)}, scheduler_driver=driver) == {"roomy", "full"}


def test_cinder_refuses_the_other_drivers():
    with pytest.raises(ConfigError, match=r"scheduler_driver: .* is not a class"):
        decide(RANKED, scheduler_driver="cinder.scheduler.simple.SimpleScheduler")


@pytest.mark.parametrize(
    ("spec", "matched"),
    [
        ("<re> ^ssd-[0-9]+$", ["one"]),
        ("<re> ssd", ["list", "one", "two"]),
        ("<re>  fast  ssd ", ["two"]),
        (r"<re> ^\d\d$", ["number"]),
        ("<re> (?i)none", []),
        ("<re>", []),
    ],
)
def test_re_searches_the_reported_value(spec, matched):
    tiers = {"one": "ssd-1", "two": "fast  ssd-2", "list": ["hdd", "ssd"], "number": 42, "null": None}
    pools = {name: pool(tier=tier) for name, tier in tiers.items()}
    assert passing(pools, {"extra_specs": {"tier": spec}}) == matched


@pytest.mark.parametrize("pattern", ["(", r"(a)\1", "(?=a)", "a" * (MAX_PATTERN + 1), "(a{1000}){1000}"])
def test_a_pattern_that_is_malformed_or_needs_backtracking_blames_the_request(pattern, capfd):
    record = decide({"p": pool(tier="aa")}, {"extra_specs": {"tier": f"<re> {pattern}"}}).record
    assert record.blames_request
    assert "<re>" in record.cause()
    assert capfd.readouterr().err == ""


def test_re_ends_on_what_would_take_a_backtracking_engine_for_ever():
    assert not matcher("<re> ^(a+)+$")("a" * 100_000 + "!")
    assert matcher("<re> " + "a" * MAX_PATTERN)("a" * MAX_PATTERN)


def test_flavors_have_no_re():
    assert not flavor_matcher("<re> a")("a")
