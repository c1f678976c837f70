"""Loosely formatted case files are accepted, and invalid ones get an error message."""

import copy
import random

import pytest

from tests.cli.samples import compute_case, flavor, host, volume_case
from tests.lab.cinder.messages import pool

BAD_VALUES = (
    None,
    True,
    -1,
    0,
    1e308,
    10**30,
    float("nan"),
    "",
    "x",
    "\x00\ud800$",
    [],
    [[]],
    ["x"],
    {},
    {"x": {}},
)
ABSENT = [{"host": "gone", "code": "bad_report", "subject": "pools", "wanted": "'a list'", "found": "5"}]
HOST = host(
    "a",
    placement={
        "resources": {"VCPU": {"capacity": 8, "used": 1, "max_unit": 4}, "MEMORY_MB": {"capacity": 4096}},
        "traits": ["T"],
    },
    service={"up": False, "last_seen": "2026-01-01T00:00:00Z"},
    aggregates=[{"name": "z", "metadata": {"availability_zone": "z"}}],
    instances=[{"uuid": "s", "flavor_id": 1, "image_properties": {"os_distro": "x"}}],
    updated_at="2026-01-01T00:00:00Z",
)
REQUEST = {
    "flavor": flavor(**{"trait:T": "required", "resources:VCPU": "2"}),
    "availability_zone": "z",
    "image": {"properties": {"os_distro": "x", "traits_required": ["T"]}},
    "instance_group": {"uuid": "g", "policy": "anti-affinity", "members": ["s"]},
}
BACKEND = {
    "host": "n@b",
    "reported_at": "2026-01-01T00:00:00Z",
    "in_flight_gb": {"main": 5},
    "capabilities": {
        "pools": [pool(tier="ssd", thin_provisioning_support=True, max_over_subscription_ratio=2)]
    },
}
SNAPSHOTS = [
    volume_case(specs={"tier": "sdd"}, hosts=[BACKEND], absent=ABSENT, volume_counts={"n@b#main": 1}, seed=1),
    volume_case(hosts=[BACKEND], volume_types={"gold": {"extra_specs": {}}}, origin="standalone"),
    compute_case(HOST, host("b"), request=REQUEST, conf={"filter_scheduler": {"host_subset_size": 2}}),
]


def paths(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in inner:
        yield (*path, key)
        yield from paths(item, (*path, key))


@pytest.mark.parametrize(
    "count", [40, pytest.param(10**6, marks=[pytest.mark.long, pytest.mark.timeout(3600)])]
)
def test_no_value_anywhere_gives_a_traceback(schedsvc, saved, tmp_path, count):
    changes = [
        (case, path, bad_value) for case in SNAPSHOTS for path in paths(case) for bad_value in BAD_VALUES
    ]
    statuses = set()
    for case, (*path, last), bad_value in random.Random(1).sample(changes, min(count, len(changes))):
        parent = corrupted = copy.deepcopy(case)
        for key in path:
            parent = parent[key]
        parent[last] = bad_value
        for argv in (["decide"], ["simulate", "--count", 3, "--html", tmp_path / "page.html"]):
            ran = schedsvc(*argv, saved(corrupted))
            assert ran.status == 0 or ran.err.startswith("schedsvc: "), (path, last, bad_value)
            statuses.add(ran.status)
    assert statuses == {0, 2}


def test_a_server_with_invalid_unicode_is_named(schedsvc, saved):
    ran = schedsvc("decide", saved(compute_case(host("a", instances=[{"uuid": "s", "locked": "\ud800"}]))))
    assert ran.status == 2
    assert "instances[0]: has text that is not valid Unicode" in ran.err


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (" \r\n", "the file is empty"),
        ('{"hosts": ["a",\n]}', "comma"),
        ('{\n// mine\n"service": "volume"}', "line 2, column 1: not JSON: comments are not allowed"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=["empty", "comma", "comment", "deep"],
)
def test_invalid_json_is_reported_with_its_position(schedsvc, tmp_path, text, problem):
    (tmp_path / "case.json").write_text(text)
    assert problem in schedsvc("decide", tmp_path / "case.json").err


@pytest.mark.parametrize("count", [4.0, "4", " 4 "])
def test_counts_and_kinds_as_people_type_them(schedsvc, saved, count):
    workload = saved({"requests": [{"count": count, "size": 1}]}, "work.json")
    assert (
        schedsvc("simulate", saved(volume_case(service=" Volume ")), workload, "--json").json["requests"] == 4
    )


def test_a_configuration_with_crlf_and_spare_commas_reads_like_a_clean_one(schedsvc, saved, tmp_path):
    conf = tmp_path / "windows.conf"
    conf.write_bytes(b"[DEFAULT] \r\nscheduler_default_filters = CapacityFilter , RetryFilter, \r\n")
    (run,) = schedsvc("simulate", saved(volume_case()), "--config-file", conf, "--json").json["runs"]
    assert run["filters"] == ["CapacityFilter", "RetryFilter"]
