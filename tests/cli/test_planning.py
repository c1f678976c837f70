"""`capacity`, `plan` and `simulate --without` on files, and what `apply` does before it logs in."""

import json
from pathlib import Path

import pytest

from tests.planner.small_clouds import group, host, pools, server, snapshot, volume

RELEASED = Path(__file__).parents[1] / "surface/data"
MOVE = {"id": "s", "from": "a", "to": "b"}


@pytest.fixture
def cloud(saved):
    return saved(
        snapshot(
            host("a", server("s"), hypervisor_hostname="a.example"),
            host("b", server("t", "c8")),
            host("c", vcpus=4),
        )
    )


def test_a_plan_has_the_fixed_keys_and_is_written_to_a_file(schedsvc, cloud, tmp_path):
    result = schedsvc(
        "plan", "drain", "A.example", "--snapshot", cloud, "--json", "-o", tmp_path / "plan.json"
    )
    (wave,) = result.json["waves"]
    assert (result.status, result.json["format"], result.json["stuck"], wave["emptied"]) == (0, 1, [], ["a"])
    assert wave["moves"] == [{"id": "s", "from": "a", "to": "c", "method": "live", "request": "c2"}]
    assert json.loads((tmp_path / "plan.json").read_text())["waves"] == result.json["waves"]


def test_a_partial_plan_exits_with_1_and_says_what_would_help(schedsvc, cloud):
    result = schedsvc("plan", "drain", "b", "--snapshot", cloud, "--max-moves", 1)
    assert result.status == 1
    assert "t on b No suitable host has room. The nearest miss: a has 6 of 8 VCPU free" in result.text


@pytest.mark.parametrize(
    "argv", [["maintenance"], ["rebalance"], ["consolidate"], ["make-room", "--flavor", "c8"]]
)
def test_each_kind_prints(schedsvc, cloud, argv):
    result = schedsvc("plan", *argv, "--snapshot", cloud)
    assert (result.status, result.out.startswith("The plan has")) == (0, True)


def test_a_config_file_overrides_the_snapshots_options(schedsvc, cloud, tmp_path):
    (conf := tmp_path / "few.conf").write_text(
        "[filter_scheduler]\nenabled_filters=NumInstancesFilter\nmax_instances_per_host=1"
    )
    argv = ("capacity", "--snapshot", cloud, "--flavor", "c1", "--json")
    assert [schedsvc(*argv, *more).json["flavors"][0]["fit"] for more in ([], ["--config-file", conf])] == [
        10,
        1,
    ]
    assert schedsvc(*argv).json["unsafe_hosts"] == ["b"]


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        (["plan", "drain", "bb"], "no host is named 'bb'; did you mean b?"),
        (["plan", "make-room", "--flavor", "C8"], "did you mean c8?"),
        (["plan", "make-room", "--flavor", "c8", "--zone", "Nova"], "did you mean nova?"),
        (["capacity", "--failure-domain", "rack"], "no aggregate key is named 'rack'"),
    ],
)
def test_unknown_names_are_errors(schedsvc, cloud, argv, words):
    result = schedsvc(*argv, "--snapshot", cloud)
    assert (result.status, words in result.err) == (2, True)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": 3}, "has format 3, and this schedsvc reads up to 2"),
        ({"groups": [{"uuid": "g", "policy": "apart"}]}, "groups[0].policy: Invalid enum value 'apart'"),
        ({"hosts": [host("a", server("s", availabilty_zone="x"))]}, "did you mean availability_zone?"),
        (
            {"hosts": [host("a", server("s", locked="maybe"))]},
            "hosts[0].instances[0].locked: Expected `bool`",
        ),
        (
            {"hosts": [host("a", server("s")), host("b", server("s"))]},
            "the server 's' is listed on both a and b",
        ),
    ],
)
def test_a_bad_snapshot_is_refused_with_the_cause(schedsvc, saved, change, words):
    result = schedsvc("plan", "rebalance", "--snapshot", saved({**snapshot(), **change}))
    assert (result.status, words in result.err) == (2, True), result.err


def test_a_failed_read_is_shown(schedsvc, saved):
    path = saved(snapshot(host("a"), failed_reads=["Cell 2 did not answer."]))
    assert "Note: Cell 2 did not answer." in schedsvc("capacity", "--snapshot", path).text


def test_an_empty_cloud_has_no_room_and_needs_no_moves(schedsvc, saved):
    for document in (snapshot(), pools({}, {})):
        assert schedsvc("capacity", "--snapshot", saved(document), "--json").json["flavors"] == []
        for kind in ("maintenance", "rebalance", "consolidate"):
            assert schedsvc("plan", kind, "--snapshot", saved(document), "--json").json["waves"] == []


@pytest.mark.parametrize("name", ["compute-snapshot.json", "volume-snapshot.json"])
def test_a_snapshot_without_residents_gives_room_and_says_what_is_missing(schedsvc, name):
    report = schedsvc("capacity", "--snapshot", RELEASED / name, "--json").json
    assert (report["unsafe_hosts"], "N+1 was not checked" in report["caveats"][0]) == (None, True)
    assert any(zone["free"] for zone in report["zones"])
    result = schedsvc("plan", "drain", "*", "--snapshot", RELEASED / name)
    assert (result.status, "Take a new one with `schedsvc snapshot`" in result.err) == (2, True)


def test_simulate_places_what_a_host_that_is_left_out_held(schedsvc, saved):
    hosts = host("a", server("s", "c4"), server("t"), server("u")), host("b")
    path = saved(snapshot(*hosts, groups=[group("anti-affinity", "t", "u")]))
    argv = ("simulate", path, "--without", "a", "--flavor", "c1")
    (run,) = schedsvc(*argv, "--json").json["runs"]
    assert (run["displaced"], run["placed"]) == ({"placed": 2, "refused": 1}, 2)
    assert "Displaced, placed again 2 Displaced, refused 1" in schedsvc(*argv).text
    path = saved(pools({"a@x#p": 100, "b@x#p": 100}, {"v": volume("a@x#p", 60)}))
    (run,) = schedsvc("simulate", path, "--without", "a@x", "--size", 10, "--json").json["runs"]
    assert (run["displaced"], run["placed"]) == ({"placed": 1, "refused": 0}, 4)


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ({"hosts": []}, "is not a plan"),
        ({"format": 2, "waves": []}, "has format 2"),
        ({"format": 1, "waves": [], "service": "\ud800"}, "is not a valid plan: 'utf-8' codec can't encode"),
        ({"format": 1, "waves": [{"moves": [{"id": "s", "from": "a"}]}]}, "missing required field `to`"),
        ({"format": 1, "waves": [{"moves": [MOVE, MOVE]}]}, "wave 1 moves 's' twice"),
        ({"format": 1, "waves": [{"moves": [MOVE]}] * 2}, "wave 2 moves 's' from a, but it is on b by then"),
        ({"format": 1, "waves": [{"moves": [{**MOVE, "method": "evacuate"}]}]}, "by the method evacuate"),
        ({"format": 1, "waves": [{"moves": [MOVE]}]}, "cannot log in: Cloud nowhere was not found"),
    ],
)
def test_apply_refuses_before_it_changes_anything(schedsvc, saved, plan, words):
    result = schedsvc("apply", saved(plan), "--yes", "--os-cloud", "nowhere")
    assert (result.status, words in result.err) == (2, True), result.err
