"""LoadFilter and LoadWeigher, against a real Prometheus."""

import contextlib
import json
import signal
from collections import Counter
from dataclasses import replace

import pytest

from schedsvc import testing
from schedsvc.contrib import load_figures
from schedsvc.contrib.load import LoadFilter, LoadWeigher
from schedsvc.engine.contracts import SKIP
from schedsvc.engine.fleet import Fleet
from tests.cli.conftest import saved, schedsvc  # noqa: F401
from tests.cli.samples import compute_case, flavor, host
from tests.lab import monitoring
from tests.lab.basics import HOST, free_port, wait_for
from tests.lab.processes import Lab
from tests.lab.prometheus import CpuExporter, Prometheus

pytestmark = pytest.mark.xdist_group("nova_sim")

LOADS = {"sim1:9100": 0.95, "SIM2.example.org:9100": 0.6, "sim3": 0.1, "192.0.2.9:9100": 0.3}
QUERY = load_figures.OPTIONS[2].default.replace("5m", "2s")
REQUEST = testing.server_request()


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("load")) as lab, contextlib.closing(CpuExporter(LOADS)) as exporter:
        server = Prometheus(lab, exporter.port)
        server.await_series("count_over_time(node_cpu_seconds_total[1m]) > 12")
        yield server


def refreshed(plugin, prometheus, **options):
    made = testing.configured(
        plugin, **{"load_prometheus_url": prometheus.url, "load_query": QUERY, **options}
    )
    made.refresh()
    return made


def test_hosts_are_matched_by_name_or_address_and_the_others_are_neutral(prometheus):
    names = ("sim1.cloud.example", "sim2", "sim3", "unmeasured")
    hosts = [*map(testing.host, names), testing.host("by-address", host_ip="192.0.2.9")]
    verdicts = testing.verdicts(refreshed(LoadFilter, prometheus), hosts, REQUEST)
    assert {name: why.code for name, why in verdicts.items() if why} == {"sim1.cloud.example": "overloaded"}
    fleet = Fleet()
    for each in hosts:
        fleet.put(each)
    weights = refreshed(LoadWeigher, prometheus).weigh_all(fleet.hosts(), REQUEST)
    assert list(weights) == pytest.approx([0.05, 0.4, 0.9, 0.5125, 0.7], abs=0.15)
    assert weights[3] == pytest.approx(weights[[0, 1, 2, 4]].mean())


def test_new_servers_count_until_the_figures_show_them_and_stale_figures_do_not(prometheus, monkeypatch):
    clock = [1000.0]
    monkeypatch.setattr(load_figures, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    weigher = refreshed(
        LoadWeigher, prometheus, load_query='label_replace(vector(0.25), "instance", "a", "", "")'
    )
    fleet, idle = Fleet(), testing.host("a")

    def weight_at(seconds, vcpus_used, refresh=True):
        clock[0] = 1000 + seconds
        if refresh:
            weigher.refresh()
        fleet.put(replace(idle, vcpus_used=vcpus_used))
        return None if weigher.prepare(REQUEST) is SKIP else weigher.weigh_all(fleet.hosts(), REQUEST)[0]

    assert weight_at(0, 0) == 0.75
    assert weight_at(5, 16) == weight_at(290, 16) == 0.5
    assert weight_at(400, 16) == weight_at(699, 16, refresh=False) == 0.75
    assert weight_at(701, 16, refresh=False) is None


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"load_query": "sum("}, "Prometheus refused the query: .*parse error"),
        ({"load_query": "up[1m]"}, "must give an instant vector"),
        ({"load_query": f"100 * ({QUERY})"}, "but a fully loaded host must give 1"),
        ({"load_host_label": "hostname"}, "no series with the label 'hostname'"),
        ({"load_prometheus_url": None}, "load_prometheus_url is not set"),
    ],
)
def test_a_mistake_is_named(prometheus, options, problem):
    with pytest.raises(ValueError, match=problem):
        refreshed(LoadFilter, prometheus, **options)


def test_an_error_does_not_show_the_password(prometheus):
    with pytest.raises(OSError, match=r"^cannot reach Prometheus: ConnectionError$"):
        refreshed(LoadFilter, prometheus, load_prometheus_url=f"http://user:secret@{HOST}:{free_port()}")


def test_the_daemon_uses_load_and_carries_on_while_prometheus_hangs(sim, prometheus, schedsvc, tmp_path):  # noqa: F811
    sim.reset(3, slots=16)
    options = {
        "compute_filters": "LoadFilter",
        "compute_weighers": "LoadWeigher",
        "load_prometheus_url": prometheus.url,
        "load_query": QUERY,
        "load_refresh_interval": 1,
        "load_max_age": 4,
        "load_per_vcpu": 0.3,
        "metrics_port": (port := free_port()),
    }
    sim.start_scheduler({"schedsvc": options})

    def await_stale(value):
        wait_for("the metric", lambda: monitoring.scrape(port).get(("schedsvc_load_stale",)) == value)

    await_stale(0)
    placed = [sim.conductor.select().host for _ in range(18)]
    assert (placed[:4], "sim2" in placed, "sim1" in placed) == (["sim3"] * 4, True, False)
    scraped = monitoring.scrape(port)
    assert [scraped[name,] for name in monitoring.LOAD_PLUGINS_OWN] == [0, 0, 0]
    conf = ("--config-file", sim.lab.folder / "scheduler.conf")
    tried = schedsvc("try", "--vcpus", 1, "--ram", 1, *conf)
    assert "overloaded (max_load): wanted 0.9" in tried.text
    assert schedsvc("snapshot", "-o", tmp_path / "s.json", *conf).status == 0
    text = (tmp_path / "s.json").read_text()
    assert (json.loads(text)["plugin_state"]["LoadFilter"]["sim1"] > 0.9, prometheus.url in text) == (
        True,
        False,
    )

    prometheus.process.signal(signal.SIGSTOP)
    try:
        await_stale(1)
        assert sim.conductor.select().host == "sim1"
    finally:
        prometheus.process.signal(signal.SIGCONT)
    await_stale(0)


def test_rebalance_by_load(schedsvc, saved):  # noqa: F811
    def running(name):
        servers = [{"uuid": f"{name}-{n}", "flavor": "small"} for n in range(4)]
        return host(name, 16, vcpus_used=8, free_ram_mb=12288, instances=servers)

    case = compute_case(*map(running, ("hot", "cool", "unmeasured")), flavors={"small": flavor()})
    argv = ("plan", "rebalance", "--json", "--snapshot")
    assert "with LoadWeigher or LoadFilter enabled" in schedsvc(*argv, saved(case), "--by", "load").err
    case["conf"] = {"schedsvc": {"compute_weighers": "LoadWeigher"}}
    assert "no host has any" in schedsvc(*argv, saved(case), "--by", "load").err
    case["plugin_state"] = {"LoadWeigher": {"hot": 0.8, "cool": 0.05}}
    assert schedsvc(*argv, saved(case)).json["waves"] == []
    plan = schedsvc(*argv, saved(case), "--by", "load").json
    moves = Counter((move["from"], move["to"]) for wave in plan["waves"] for move in wave["moves"])
    assert moves == {("hot", "cool"): 2}
    assert plan["summary"].startswith("The busiest host goes from 80% to 45%.")
