"""A malformed request or report gets an error that names the field, and the server keeps running."""

import copy
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.standalone.bench import SMALL, Bench, Refused, new_id, node, pool


def nested(levels):
    return {"a": nested(levels - 1)} if levels else 1


@pytest.fixture(scope="module")
def b(tmp_path_factory):
    service = Bench(
        tmp_path_factory.mktemp("bad"), {"DEFAULT": {"service_down_time": 9999}, "volume_type:gold": {}}
    )
    return service.hosts("volume", v1=pool(10**6)).hosts("compute", c1=node(999, 10**7, 10**6))


@pytest.mark.parametrize(
    ("method", "request_", "named"),
    [
        ("create_volume", {}, "request.size must be a whole number of at least 1, not None"),
        ("create_volume", {"size": 0}, "request.size must be"),
        ("create_volume", {"size": 1.5}, "request.size must be"),
        ("create_volume", {"size": 2**31}, "request.size must be at most"),
        (
            "create_volume",
            {"size": 1, "volume_type": "gol"},
            "'gol' is not a known type; the nearest is gold",
        ),
        ("create_volume", {"size": 1, "volume_type": {"extra_specs": []}}, "request.volume_type.extra_specs"),
        ("create_volume", {"size": 1, "availabilty_zone": "a"}, "the nearest is availability_zone"),
        ("create_volume", {"size": 1, "availability_zone": "a:v1"}, "only an administrator"),
        ("create_volume", {"size": 1, "metadata": nested(17)}, "request must be nested at most 16"),
        (
            "create_volume",
            {"size": 1, "metadata": {"a": "x" * 70_000}},
            "request must be at most 65536 bytes",
        ),
        ("run_instance", {}, "request.flavor must be an object"),
        ("run_instance", {"flavor": {"vcpus": -1}}, "request.flavor.vcpus must be"),
        ("run_instance", {"flavor": SMALL, "instance_group": {"policy": "apart"}}, "instance_group.policy"),
        (
            "run_instance",
            {"flavor": SMALL, "scheduler_hints": {"_nova_check_type": "rebuild"}},
            "reserved for Nova",
        ),
        ("run_instance", {"flavor": SMALL, "force_hosts": ["c1"]}, "request.force_hosts is not a field"),
        ("set_network_host", {"availability_zone": 3}, "request.availability_zone must be text"),
    ],
)
def test_a_bad_request_is_an_error_by_call_and_a_fault_by_cast(b, method, request_, named):
    args = {"request": {"id": new_id(), **request_}}
    with pytest.raises(Refused, match=f"InvalidRequest: .*{re.escape(named)}"):
        b.send(method, args)
    assert b.outcome(args["request"]["id"]) is None
    b.send(method, args, call=False)
    fault = b.outcome(args["request"]["id"])["fault"]
    assert fault["name"] == "InvalidRequest"
    assert named in fault["message"]


@pytest.mark.parametrize(
    ("method", "args", "named"),
    [
        ("create_volume", {}, "request must be an object"),
        ("create_volume", {"request": {"id": "a b", "size": 1}}, "request.id must be"),
        ("create_volumes", {"requests": []}, "requests must be a list of 1 to 1000"),
        ("create_volumes", {"requests": [{"id": "a", "size": 1}] * 2}, "requests[1].id 'a' is listed twice"),
        ("run_instance", {"request": {"ids": ["a"] * 1001, "flavor": SMALL}}, "request.ids must be a list"),
        ("select_destinations", {"topic": []}, "topic must be one of"),
        ("update_service_capabilities", {"service_name": "tape", "host": "h"}, "service_name must be one of"),
        ("update_service_capabilities", {"service_name": "volume", "host": "a/b"}, "host must be a name"),
        ("update_service_capabilities", {"host": "h", "timestamp": "noon"}, "timestamp must be"),
        ("hand_back", {"id": "nope", "host": "h", "attempt": 1}, "id 'nope' is not a known request"),
        ("get_outcome", {"id": "\0"}, "id must be"),
        ("reboot", {}, "does not support RPC method reboot"),
    ],
)
def test_a_cast_with_no_usable_id_is_a_fault_under_its_request_id(b, method, args, named):
    b.send(method, args, call=False)
    assert named in b.outcome("req-1")["fault"]["message"]


def test_a_newer_version_is_refused(b):
    with pytest.raises(Refused, match="UnsupportedVersion"):
        b.send("get_summary", {}, version="1.1")


@pytest.mark.parametrize(
    ("topic", "good", "bad", "named"),
    [
        ("volume", pool(), pool(free="plenty"), "free_capacity_gb must be a number"),
        ("volume", pool(), [], "capabilities must be an object"),
        ("volume", pool(), {"pools": 7}, "pools must be a list"),
        ("volume", pool(), pool(disabled="yes"), "disabled must be true or false"),
        ("volume", pool(), pool(notes="x" * 9_000_000), "capabilities must be"),
        ("compute", node(), {"vcpus": 4}, "memory_mb must be a whole number"),
        ("compute", node(), node(servers=[{"id": "a"}]), "servers[0].flavor must be an object"),
        ("compute", node(), node(aggregates=[{"metadata": 1}]), "aggregates.metadata must be"),
        ("network", {}, {"networks": -1}, "networks must be a whole number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_report_excludes_its_host_until_a_good_one(bench, topic, good, bad, named):
    b = bench().hosts(topic, h1=good)
    place = {"volume": b.volume, "compute": b.server, "network": b.network}[topic]
    b.report(topic, "h1", bad, call=False)
    assert named in b.outcome(f"{topic}:h1")["fault"]["message"]
    assert "bad report" in place()["fault"]["message"]
    with pytest.raises(Refused, match=f"InvalidRequest: .*{re.escape(named)}"):
        b.report(topic, "h1", bad)
    b.report(topic, "h1", good)
    assert (b.outcome(f"{topic}:h1"), place()["host"]) == (None, "h1")


def test_a_bad_pool_does_not_exclude_the_backends_other_pools(bench):
    b = bench()
    b.report("volume", "v1", {"pools": [pool("x", pool_name="bad"), pool(pool_name="good")]}, call=False)
    assert b.volume()["pool"] == "good"


def test_a_report_from_the_future_does_not_block_the_next(bench):
    b = bench()
    b.report("volume", "v1", pool(100, 0), timestamp="2999-01-01T00:00:00+02:00")
    assert b.hosts("volume", v1=pool()).volume()["host"] == "v1"


_SERVER = {"id": "s", "flavor": {**SMALL, "extra_specs": {"a": "b"}}, "group": "g", "image_properties": {}}
_GOOD = [
    (
        "create_volume",
        {"request": {"id": "", "size": 1, "volume_type": {"name": "t", "extra_specs": {"a": "<re> b"}}}},
    ),
    ("create_volumes", {"requests": [{"id": "", "size": 1, "scheduler_hints": {}}], "depth": 0}),
    (
        "run_instance",
        {
            "request": {
                "id": "",
                "flavor": _SERVER["flavor"],
                "image": {"properties": {"hw_architecture": "x86_64"}},
                "instance_group": {"uuid": "g", "policy": "affinity", "members": ["m"]},
                "scheduler_hints": {"same_host": ["s"]},
            }
        },
    ),
    *(
        ("update_service_capabilities", {"service_name": topic, "host": "odd", "capabilities": capabilities})
        for topic, capabilities in (
            (
                "volume",
                {"pools": [pool(pool_name="p", volumes=["v"], drive_size_gb=1)], "availability_zone": "z"},
            ),
            ("compute", node(servers=[_SERVER], node="n", stats={"io_workload": 1}, cpu_allocation_ratio=2)),
            ("compute", node(metrics=[{"name": "m", "value": 1}], aggregates=[{"metadata": {"a": "b"}}])),
            ("network", {"networks": ["n"]}),
        )
    ),
]
_ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.just(10**400) | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


def _slots(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [slot for key in keys for slot in [(value, key), *_slots(value[key])]]


@settings(max_examples=400)
@given(st.sampled_from(_GOOD), st.data())
def test_any_value_in_any_field_is_accepted_or_invalid_and_never_breaks_the_server(b, good, data):
    method, args = copy.deepcopy(good)
    slots = _slots(args)
    for container, key in slots:
        if container[key] == "":
            container[key] = new_id()
    container, key = slots[data.draw(st.integers(0, len(slots) - 1))]
    container[key] = data.draw(_ANYTHING)
    try:
        b.send(method, args)
        kind = None
    except Refused as error:
        kind = str(error).partition(":")[0]
    assert kind in (None, "InvalidRequest")
    for topic, request in (("volume", {"size": 1}), ("compute", {"flavor": SMALL})):
        assert b.send("select_destinations", {"topic": topic, "request": {"id": "probe", **request}})
