"""The commands on the standalone service, whose drivers change what a dry run must do."""

import pytest

from schedsvc.compute.classic.resources import RamFilter
from tests.cli.test_metrics import get
from tests.lab.basics import free_port, wait_for
from tests.standalone.bench import Bench, node, pool
from tests.standalone.daemons import backends, serve, volume_host

SERVER = ("--vcpus", 1, "--ram", 1024, "--disk", 10)


@pytest.fixture
def service(tmp_path, schedsvc):
    made = []

    def start(**options):
        types = {"volume_type:fast": {"extra_spec": "tier=ssd"}}
        made.append(bench := Bench(tmp_path, {"DEFAULT": options}, types))
        bench.hosts("volume", v1=pool(100, tier="ssd"), v2=pool(200, 150, tier="hdd"))
        bench.hosts("compute", c1=node(2, 2048), c2=node(8, 4096))
        return bench, lambda command, *argv: schedsvc(command, "--config-file", bench.conf_file, *argv)

    yield start
    for bench in made:
        bench.engine.dispose()


def test_explain_fleet_and_check_detect_the_service(service):
    bench, ask = service()
    bench.server()
    assert bench.volume(120, id="db-3", volume_type="fast")["state"] == "fault"
    wait_for("the record", lambda: ask("explain", "db-3").status == 0)
    assert "has room for 100 GB: v1#_pool0" in ask("explain", "db-3").text
    fleet = ask("fleet", "--json").json
    assert [claim["target"] for claim in fleet["compute"]["claims"]] == ["c2"]
    assert all(0 <= host["report_age"] < 120 for kind in fleet.values() for host in kind["hosts"])
    assert "2 pools" in ask("fleet").text
    assert "2 pools" not in ask("fleet", "--kind", "compute").text
    checked = ask("check", "--json")
    assert (checked.status, checked.json["service"]) == (0, "standalone")
    assert "choose with --kind" in ask("snapshot").err
    assert "in-process bus" in ask("refresh").err


@pytest.mark.parametrize(
    "options", [{}, {"scheduler_driver": "SimpleScheduler", "max_cores": 3, "max_gigabytes": 130}], ids=str
)
@pytest.mark.parametrize("kind", ["volume", "server"])
def test_try_decide_and_simulate_agree_with_the_service(service, schedsvc, tmp_path, options, kind):
    bench, ask = service(**options)
    asked, case = ("--size", 40) if kind == "volume" else SERVER, tmp_path / "now.json"
    fit = ask("try", *asked, "--count", 50, "--json").json["fit"]
    ask("snapshot", *asked, "-o", case)
    assert 3 < fit == schedsvc("simulate", case, "--json").json["runs"][0]["placed"] < 50
    for number in range(fit + 1):
        ask("snapshot", *asked, "-o", case)
        predicted = (
            ask("try", *asked, "--json").json["chosen"],
            schedsvc("decide", "--json", case).json["chosen"],
        )
        chosen = (bench.volume(40) if kind == "volume" else bench.server())["host"]
        assert {each and each.partition("#")[0] for each in predicted} == {chosen}
        assert (chosen is None) == (number == fit)


def test_a_live_dry_run_waits_for_plugins_look_ups_and_a_file_makes_none(
    service, schedsvc, tmp_path, monkeypatch
):
    asked = []
    monkeypatch.setattr(RamFilter, "lookup", lambda *_: lambda hosts: asked.append(hosts) or "c1")
    monkeypatch.setattr(RamFilter, "prepare", lambda self, request: request.gathered.get(self))
    monkeypatch.setattr(RamFilter, "screen", lambda *_: None)
    monkeypatch.setattr(RamFilter, "check", lambda _, host, found: host.name == found)
    _, ask = service()
    assert ask("try", *SERVER, "--json").json["passing"] == ["c1"]
    ask("snapshot", *SERVER, "-o", tmp_path / "now.json")
    assert schedsvc("decide", "--json", tmp_path / "now.json").json["passing"] == []
    assert asked == [["c1", "c2"]]


def test_refresh_and_metrics_with_a_real_daemon_and_real_reporters(lab, rabbitmq, schedsvc, tmp_path):
    url, port = rabbitmq.create("refresh"), free_port()
    daemon = serve(lab, "one", url, f"sqlite:///{tmp_path}/one.db", {"schedsvc": {"metrics_port": port}})
    wait_for("readiness", lambda: get(port, "/readyz")[0] == 200, ignore=OSError, alive=[daemon])
    hosts = backends(lab, "hosts", url, volume_host("v1", 100), ("compute", "c1", node()))
    wait_for(
        "two reports",
        lambda: get(port, "/metrics")[1].count("schedsvc_report_age_seconds{") == 2,
        alive=[hosts],
    )
    files = ("--config-file", lab.folder / "one.conf")
    assert schedsvc("refresh", *files, "--wait", 120, "--json").json["reported"] == ["c1", "v1"]
    assert "has 1 listening" in schedsvc("check", *files).text
    hosts.kill()
    assert "No report in 1 s" in wait_for(
        "silence", lambda: (r := schedsvc("refresh", *files, "--wait", 1)).status and r.text
    )
    lab.close()
    rabbitmq.drop(url)
