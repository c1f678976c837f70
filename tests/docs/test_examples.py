"""The manual's examples run, and print what the manual shows."""

from pathlib import Path

from schedsvc.cli.main import main
from schedsvc.compute.host import Aggregate, Host
from schedsvc.compute.host_cache import HostCache
from schedsvc.compute.request import ComputeRequest, Flavor
from schedsvc.compute.selector import HostSelector
from schedsvc.engine.policy import Policy
from tests.docs.pages import code_blocks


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
        return [host.name for host in selector.plan(request, ["s"]).passing]

    assert (passing({}), passing({"site:rack": "r2"})) == (["r1", "r2"], ["r2"])
