import os
import pty
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.cli.samples import compute_case, flavor, host, volume_case
from tests.lab.basics import write_ini
from tests.lab.cinder.messages import pool

TYPES = {"gold": {"name": "gold", "extra_specs": {"tier": "ssd"}}, "any": {"name": "any"}}
POOLS = pool("a", tier="ssd"), pool("b", tier="ssd"), pool("c", tier="hdd"), pool("d", tier="hdd")


@pytest.fixture
def snapshot(saved):
    return saved(volume_case(*POOLS, volume_types=TYPES), "snapshot.json")


@pytest.fixture
def stacking(tmp_path):
    return write_ini(tmp_path / "stack.conf", {"DEFAULT": {"capacity_weight_multiplier": -1}})


def test_two_configurations_differ_in_balance(schedsvc, snapshot, stacking):
    argv = ("simulate", snapshot, "--size", 10, "--count", 20, "--compare", stacking)
    spread, stacked = schedsvc(*argv, "--json").json["runs"]
    assert (spread["placed"], spread["balance"]) == (
        20,
        {"least": 0.5, "mean": 0.5, "most": 0.5, "deviation": 0},
    )
    assert (stacked["placed"], stacked["balance"]) == (
        20,
        {"least": 0, "mean": 0.5, "most": 1, "deviation": 0.5},
    )
    assert "Standard deviation 0.0% 0.0% 50.0%" in schedsvc(*argv).text


def test_a_workload_is_mixed_repeatably_and_never_overfills(schedsvc, saved, snapshot):
    requests = [
        {"count": 30, "size": 10, "volume_type": "gold"},
        {"count": 30, "size": 10, "volume_type": "any"},
    ]
    argv = ("simulate", snapshot, saved({"requests": requests}), "--json")
    (run,) = schedsvc(*argv).json["runs"]
    assert (run["placed"], run["refused"], sum(run["causes"].values())) == (40, 20, 20)
    assert [each["placed"] for each in run["hosts"]] == [10] * 4
    assert schedsvc(*argv).json["runs"] == [run]
    assert len({schedsvc(*argv, "--seed", seed).json["runs"][0]["first_refusal"] for seed in range(5)}) > 1


@pytest.mark.parametrize("size", [30, 101])
def test_full_pools_are_not_reported_as_a_mismatch(schedsvc, saved, size):
    case = saved(
        volume_case(pool("a", tier="ssd"), pool("b", 5000, tier="hdd"), size=size, specs={"tier": "ssd"})
    )
    (run,) = schedsvc("simulate", case, "--json").json["runs"]
    cause = "full for now (not enough space)" if size <= 100 else "too large, can never fit: GB"
    assert run["causes"] == {cause: 100 - 100 // size}


@pytest.mark.parametrize(("without", "placed"), [("node@san#a", 30), ("*#[ab]", 20), ("node", 0)])
def test_hosts_can_be_left_out(schedsvc, snapshot, tmp_path, without, placed):
    argv = ("simulate", snapshot, "--without", without, "--html", tmp_path / "page.html")
    assert schedsvc(*argv, "--json").json["runs"][0]["placed"] == placed
    assert f"Placed {placed} Refused {100 - placed}" in schedsvc(*argv).text


def test_servers_stop_at_the_scarcest_resource(schedsvc, saved):
    hosts = host("few-cpus", 8), host("little-ram", 64, 3072), host("off", service={"disabled": True})
    conf = {"filter_scheduler": {"enabled_filters": "ComputeFilter,IoOpsFilter", "max_io_ops_per_host": 2}}
    (run,) = schedsvc("simulate", saved(compute_case(*hosts, conf=conf)), "--json").json["runs"]
    assert [(each["placed"], each["after"]) for each in run["hosts"]] == [(4, 1), (3, 1), (0, None)]


def test_a_server_group_lasts_through_its_series(schedsvc, saved):
    series = {"count": 5, "flavor": "small", "instance_group": {"uuid": "g", "policy": "anti-affinity"}}
    snapshot = saved(compute_case(*map(host, "abc"), flavors={"small": flavor()}), "snapshot.json")
    (run,) = schedsvc("simulate", snapshot, saved({"requests": [series]}), "--json").json["runs"]
    assert (run["placed"], run["causes"]) == (3, {"blocked by anti-affinity": 2})


@pytest.mark.parametrize(
    ("requests", "problem"),
    [
        (None, "requests must be a list"),
        ([], "from 1 to 1,000 entries"),
        ([{"size": 1, "count": 0}], "requests[0].count must be a whole number of at least 1"),
        ([{"size": 1, "count": 60_000}] * 2, "over the limit of 100,000"),
        ([{"size": 1}, {"size": "big"}], "requests[1]: size must be a whole number"),
        ([{"size": 1, "volume_type": "glod"}], "did you mean gold?"),
    ],
)
def test_a_bad_workload_is_named(schedsvc, saved, snapshot, requests, problem):
    ran = schedsvc("simulate", snapshot, saved({"requests": requests}, "work.json"))
    assert ran.status == 2
    assert "work.json: " in ran.err
    assert problem in ran.err


def test_leaving_out_a_host_that_is_not_there_is_an_error(schedsvc, snapshot):
    assert "did you mean node@san?" in schedsvc("simulate", snapshot, "--without", "node@sna").err


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.words = [], set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.words.append(data)


def test_the_page_has_its_plots_fetches_nothing_and_keeps_names_as_text(schedsvc, saved, stacking, tmp_path):
    name = '<img src=x onerror="f()"><script>f()</script>'
    snapshot = saved(
        volume_case(pool(name, tier=name), pool("b", tier=name), specs={"tier": name}), "<i>.json"
    )
    schedsvc("simulate", snapshot, "--compare", stacking, "--html", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert (page.tags.count("svg"), page.tags.count("polyline")) == (3, 7)
    assert not {"script", "img", "link", "i"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert f"node@san#{name}" in page.words


def test_a_terminal_gets_a_progress_bar_and_standard_output_does_not(snapshot):
    ours, theirs = pty.openpty()
    command = [Path(sys.executable).with_name("schedsvc"), "simulate", snapshot]
    ran = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env={"TERM": "xterm"}, check=True)
    assert b"Simulating" in os.read(ours, 4096)
    assert ran.stdout.startswith(b"100 requests on 4 pools")
    os.close(ours), os.close(theirs)
