"""Small compute decisions with known answers, and the rules that the comparison with stock cannot show."""

import copy
import json
from collections import Counter
from pathlib import Path

import pytest

from schedsvc.config.loading import ConfigError
from schedsvc.nova.db.cell_urls import expand
from tests.compute.compute_cases import select
from tests.snapshot.deciding import decide_file

CASES = Path(__file__).parents[1] / "cases"
BASE = json.loads((CASES / "compute-default-architecture.json").read_text())


def case(*changes, conf=None, **request):
    """Build a case of identical hosts h1, h2 and so on, each with its own changes applied."""
    base = copy.deepcopy(BASE)
    names = [f"h{number}" for number in range(1, len(changes) + 1)]
    base["hosts"] = [
        {**BASE["hosts"][0], "host": name, "hypervisor_hostname": name, **change}
        for name, change in zip(names, changes, strict=True)
    ]
    return {**base, "conf": conf or {}, "request": {**base["request"], **request}}


def passing(compute_case):
    return [host.name for host in select(compute_case).passing]


def winners(compute_case):
    return Counter(select({**compute_case, "seed": seed}).picks[0].chosen.host.name for seed in range(24))


@pytest.mark.parametrize("path", sorted(CASES.glob("compute-*.json")), ids=lambda path: path.stem)
def test_the_case_is_right(path):
    verdict = decide_file(str(path))
    assert {"passing": verdict.passing, "chosen": verdict.record.chosen} == json.loads(path.read_text())[
        "expect"
    ]


def test_departure_ties_are_broken_repeatably():
    assert winners(case({}, {}, {})) == {"h1": 24}


def test_shuffling_draws_among_the_tied_leaders_and_a_subset_among_the_best():
    hosts = ({}, {}, {"free_ram_mb": 2048}, {"free_ram_mb": 1024})
    shuffled = case(*hosts, conf={"filter_scheduler": {"shuffle_best_same_weighed_hosts": True}})
    assert winners(shuffled).keys() == {"h1", "h2"}
    assert winners(shuffled) == winners(shuffled)
    assert winners(case(*hosts, conf={"filter_scheduler": {"host_subset_size": 3}})).keys() == {
        "h1",
        "h2",
        "h3",
    }
    assert winners(case(*hosts, conf={"DEFAULT": {"scheduler_host_subset_size": 2}})).keys() == {"h1", "h2"}


def test_the_newer_option_comes_first_even_at_its_default_value():
    older = {"DEFAULT": {"scheduler_default_filters": "AllHostsFilter", "scheduler_host_subset_size": 2}}
    hosts = ({"service": {"disabled": True}}, {}, {})
    assert passing(case(*hosts, conf=older)) == ["h1", "h2", "h3"]
    newer = {"filter_scheduler": {"enabled_filters": "ComputeFilter", "host_subset_size": 1}}
    assert winners(case(*hosts, conf={**older, **newer})) == {"h2": 24}


def test_an_unknown_weigher_is_refused_with_the_nearest_name():
    conf = {"filter_scheduler": {"weight_classes": "nova.scheduler.weights.ram.RamWeigher"}}
    with pytest.raises(ConfigError, match=r"weight_classes: 'RamWeigher' .* is RAMWeigher"):
        select(case({}, conf=conf))


def test_departure_a_host_that_breaks_a_rule_is_excluded_alone():
    flavor = {**BASE["request"]["flavor"], "extra_specs": {"capabilities:speed": ">= 10"}}
    assert passing(case({"stats": {"speed": "fast"}}, {"stats": {"speed": "40"}}, flavor=flavor)) == ["h2"]
    metric = {"metrics": [{"name": "cpu.percent", "value": 0.5}]}
    assert passing(case({}, metric, metric, conf={"metrics": {"weight_setting": "cpu.percent=-1"}})) == [
        "h2",
        "h3",
    ]


def test_departure_an_images_address_bits_are_checked():
    hosts = [{"cpu_info": json.dumps({"maxphysaddr": {"bits": bits}})} for bits in (41, 42)]
    image = {"properties": {"hw_vm_mode": "hvm", "hw_maxphysaddr_bits": 42}}
    assert passing(case(*hosts, {}, image=image)) == ["h2", "h3"]


@pytest.mark.parametrize(
    ("template", "base", "expected"),
    [
        (
            "{scheme}://{username}:{password}@{hostname}:{port}/c1?{query}",
            "a://u:p%40@h:1/n?x=1",
            "a://u:p%40@h:1/c1?x=1",
        ),
        ("{scheme}://{username}@{hostname}:{port}/{path}_1", "a://u:p@h/nova", "a://u@h/nova_1"),
        ("a://{hostname}:{port}/c", "a://u:p@[::1]:3306/n", "a://[::1]:3306/c"),
        ("a://{username2}@{hostname1},{hostname2}/c", "a://u:p@h1,v:q@h2/n", "a://v@h1,h2/c"),
        ("a://plain/c", None, "a://plain/c"),
        ("a://u:p{w@h/c", "a://u:p@h/n", "a://u:p{w@h/c"),
        ("a://u:{p}{0}@h/c", "a://u:p@h/n", "a://u:{p}{0}@h/c"),
        ("a://u:{password}@h/c", "a://u:p{w@h/n", "a://u:p{w@h/c"),
    ],
)
def test_cell_url_templates(template, base, expected):
    assert expand(template, base) == expected
