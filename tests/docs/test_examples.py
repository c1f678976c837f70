"""The manual's examples run, and print what the manual shows."""

import json
from pathlib import Path

import pytest

from schedsvc.cli.main import main
from schedsvc.compute.host import Aggregate, Host
from schedsvc.compute.host_cache import HostCache
from schedsvc.compute.request import ComputeRequest, Flavor
from schedsvc.compute.selector import HostSelector
from schedsvc.engine.policy import Policy
from schedsvc.executor import plans
from tests.docs.pages import ROOT, code_blocks

SERVERS = """
[DEFAULT]
transport_url = rabbit://127.0.0.1/
[database]
connection = mysql+pymysql://127.0.0.1/service
[api_database]
connection = mysql+pymysql://127.0.0.1/api
[placement]
auth_type = none
endpoint_override = http://127.0.0.1/placement
"""


def plugin_examples():
    defined = {}
    exec("\n".join(code_blocks("docs/extend/plugins.md", "python")), defined)
    return defined


def test_decide_and_simulate_print_what_the_manual_shows(capsys, tmp_path, monkeypatch):
    page = "docs/operate/cases.md"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    names = ("fleet.json", "workload.json", "stack.conf")
    for name, text in zip(names, code_blocks(page, "json", "ini"), strict=True):
        Path(name).write_text(text)
    decided, simulated = code_blocks(page, "console")
    for command, _, shown in (decided.partition("\n"), simulated.partition("\n")):
        main(command.split()[2:])
        assert capsys.readouterr().out == shown


@pytest.mark.parametrize("page", ["capacity", "draining"])
def test_capacity_and_plan_print_what_the_manual_shows(capsys, monkeypatch, page):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("COLUMNS", "80")
    (example,) = code_blocks(f"docs/operate/{page}.md", "console")
    command, _, shown = example.partition("\n")
    assert (main(command.split()[2:]), capsys.readouterr().out) == (0, shown)


def test_the_smallest_plan_is_complete():
    (plan,) = code_blocks("docs/reference/plan-format.md", "json")
    assert plans.read(json.loads(plan)).kind == "drain"


def test_the_smallest_case_is_complete(capsys, tmp_path):
    (case,) = code_blocks("docs/reference/case-format.md", "json")
    (tmp_path / "case.json").write_text(case)
    assert main(["decide", "--json", str(tmp_path / "case.json")]) == 0
    assert json.loads(capsys.readouterr().out)["chosen"].startswith("store1@lvm#")


@pytest.mark.parametrize(
    ("page", "service"),
    [
        ("operate/monitoring", "cinder"),
        ("reference/configuration", "cinder"),
        ("reference/volume-filters", "cinder"),
        ("reference/compute-filters", "nova"),
        ("reference/numa-pci", "nova"),
        ("operate/failure-domains", "nova"),
        ("operate/load", "nova"),
        ("reference/classic", "standalone"),
    ],
)
def test_the_opening_configuration_passes_check(capsys, tmp_path, page, service):
    example = code_blocks(f"docs/{page}.md", "ini")[0]
    (tmp_path / "example.conf").write_text(example)
    (tmp_path / "servers.conf").write_text(SERVERS)
    files = [f"--config-file={tmp_path / name}" for name in ("servers.conf", "example.conf")]
    status = main(["check", "--offline", "--service", service, *files])
    assert status == 0, capsys.readouterr().out


def test_the_example_filter_passes_the_example_test():
    plugin_examples()["test_rack_filter"]()


def test_the_example_filter_works_in_the_engine():
    host_cache = HostCache({})
    for rack in ("r1", "r2"):
        host_cache.put(Host(rack, rack, rack, aggregates=(Aggregate(rack, {"rack": rack}),)))
    rack_filter = plugin_examples()["RackFilter"]({"rack_key": "rack"})
    selector = HostSelector(Policy([("RackFilter", rack_filter)], []), host_cache)

    def passing(extra_specs):
        request = ComputeRequest(Flavor(extra_specs=extra_specs))
        return [host.name for host in selector.select(request, ["s"]).passing]

    assert (passing({}), passing({"site:rack": "r2"})) == (["r1", "r2"], ["r2"])
