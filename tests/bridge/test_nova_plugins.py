"""Unmodified Nova plugins, among them blazar-nova and nova-scheduler-filters, without a running cloud."""

import os
import shutil
import subprocess
from collections import Counter

import pytest

from tests.bridge import cases
from tests.bridge.cases import compute_case, host
from tests.bridge.service_env import ROOT, command_beside, site_variables

pytestmark = pytest.mark.xdist_group("nova-plugins")

FLEET = [host(3, wear=20), host(4, wear=30), host(5, wear=40), host(6, wear=60)]
WORN_OUT = [*FLEET, host(7, wear="through")]
RAM_ONLY = ["nova.scheduler.weights.ram.RAMWeigher"]
PLAIN = {"available": cases.AVAILABLE[:1], "weighers": ["nova.scheduler.weights.all_weighers"]}
BY_NAME = {
    # First, while nothing has been imported.
    "stock classes only": compute_case(["ComputeFilter"], FLEET, **PLAIN),
    "listed but not enabled": compute_case(
        ["ComputeFilter"], FLEET, available=[cases.BLAZAR], weighers=RAM_ONLY
    ),
    "refusal": compute_case(["RackFilter"], FLEET, conf={"example_site": {"closed_racks": "r1"}}),
    "filter raises": compute_case(["EmptiestHalfFilter"], WORN_OUT, weighers=RAM_ONLY),
    "weigher raises": compute_case([], WORN_OUT),
    "no such class": compute_case(["Gone"], FLEET, available=["example_site.filters.Gone"]),
    "no such package": compute_case(["Far"], FLEET, available=["other_site.Far"]),
    "wrong base": compute_case(["NotAFilter"], FLEET, available=["example_site.filters.NotAFilter"]),
    "misspelt": compute_case(["ComputeFiltre"], FLEET),
    "misspelt site filter": compute_case(["RackFiltre"], FLEET),
    "bad option": compute_case(
        ["BlazarFilter"], FLEET, conf={"blazar:physical:host": {"allow_preemptibles": "perhaps"}}
    ),
}


@pytest.fixture(scope="module")
def answers(nova_env):
    return dict(zip(BY_NAME, cases.run(nova_env, "ours_on_cases", list(BY_NAME.values())), strict=True))


def test_they_decide_as_under_stock(nova_env, tmp_path):
    inputs = [cases.random_compute_case(seed, f"sqlite:///{tmp_path}/api.db") for seed in range(60)]
    stock = cases.run(nova_env, "stock_on_cases", inputs)
    ours = cases.run(nova_env, "ours_on_cases", inputs)
    assert [{key: each.get(key, each) for key in ("picks", "passing")} for each in ours] == stock
    refusals = Counter(why.partition(":")[0] for each in ours for why in each["reasons"].values())
    assert len(refusals) == 7
    assert min(refusals.values()) >= 5
    assert sum(len(each["picks"]) > 1 for each in ours) >= 15


def test_nova_is_imported_only_for_a_class_that_is_enabled(answers):
    assert answers["stock classes only"]["imported"] == answers["listed but not enabled"]["imported"] == []
    assert answers["refusal"]["imported"] == ["nova", "schedsvc.bridge"]


def test_a_refusal_is_in_the_record(answers):
    assert answers["refusal"]["reasons"] == {"c3": "RackFilter: refused by site filter"}


def test_a_filter_that_raises_loses_that_host_and_still_compares_the_rest(answers):
    assert answers["filter raises"]["passing"] == ["c3", "c4"]
    assert "plugin error (ValueError" in answers["filter raises"]["reasons"]["c7"]


def test_a_weigher_that_raises_loses_that_host(answers):
    assert answers["weigher raises"]["passing"] == ["c3", "c4", "c5", "c6"]
    assert answers["weigher raises"]["reasons"]["c7"].startswith("WearWeigher: plugin error (ValueError")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("no such class", "'example_site.filters.Gone' cannot be loaded: ImportError"),
        ("no such package", "'other_site.Far' needs the Python package other_site"),
        ("wrong base", "not a subclass of nova.scheduler.filters.BaseHostFilter"),
        ("misspelt", "the nearest valid name is ComputeFilter"),
        ("misspelt site filter", "the nearest valid name is RackFilter"),
        ("bad option", "[blazar:physical:host] allow_preemptibles: 'perhaps' is not valid"),
    ],
)
def test_start_up_says_what_is_wrong(answers, name, words):
    assert words in answers[name]["error"]


def test_classes_put_into_novas_own_folders_are_found(nova_env, tmp_path, monkeypatch):
    (package,) = nova_env.glob("lib/*/site-packages/nova")
    copy = tmp_path / "nova"
    shutil.copytree(package / "scheduler", copy / "scheduler")
    for entry in package.iterdir():
        if entry.name != "scheduler":
            (copy / entry.name).symlink_to(entry)
    (copy / "scheduler/filters/rack.py").write_text("from example_site.filters import RackFilter\n")
    (copy / "scheduler/weights/wear.py").write_text("from example_site.weights import WearWeigher\n")
    monkeypatch.chdir(tmp_path)
    hosts = [host(3, wear=10), host(5, wear=90), host(7, wear=20)]
    case = compute_case(["RackFilter"], hosts, conf={"example_site": {"closed_racks": "r1"}}, **PLAIN)
    (answer,) = cases.run(nova_env, "ours_on_cases", [case])
    assert (answer["passing"], answer["picks"][0]["host"]) == (["c5", "c7"], "c7")


def test_the_sample_file_with_a_site_filter_passes_check_once_the_class_is_there(nova_env):
    sample = ROOT / "tests/cases/conf/nova-third-party-filter.conf"
    argv = [*command_beside(nova_env, "schedsvc.cli.main"), "check", "--offline", "--config-file", sample]
    done = subprocess.run(argv, env={**os.environ, **site_variables()}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "RackFilter" in done.stdout
