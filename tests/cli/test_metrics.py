import re
import signal
import socket
import threading
from pathlib import Path

import pytest
from oslo_config import cfg

from schedsvc.config.loading import ConfigError
from schedsvc.console.metrics import FAMILIES as CONSOLE_METRICS
from schedsvc.service import metrics
from tests.lab.basics import HOST, free_port, listening, wait_for
from tests.lab.cinder.rig import BACKEND, ids
from tests.lab.databases import sql
from tests.lab.monitoring import LOAD_PLUGINS_OWN, NOVAS_OWN, get, scrape

ROOT = Path(__file__).parents[2]


def listen(**options):
    conf, stopping = cfg.ConfigOpts(), threading.Event()
    conf.register_opts(metrics.OPTIONS, "schedsvc")
    conf([], default_config_files=[])
    for name, value in options.items():
        conf.set_override(name, value, "schedsvc")
    metrics.listen(conf, stopping)
    return stopping


@pytest.fixture
def vitals(monkeypatch):
    """As in a process that has just started."""
    for name, value in vars(type(metrics.VITALS)()).items():
        monkeypatch.setattr(metrics.VITALS, name, value)
    return metrics.VITALS


def test_the_listener_is_off_by_default_and_on_loopback_when_on(vitals):
    threads = set(threading.enumerate())
    listen()
    assert set(threading.enumerate()) <= threads
    listen(metrics_port=(port := free_port()))
    assert f" 0100007F:{port:04X} " in Path("/proc/net/tcp").read_text()
    with pytest.raises(ConfigError, match=r"metrics_port: cannot listen on port \d+ of 'a\\x00b'"):
        listen(metrics_port=port, metrics_host="a\0b")


def test_a_port_that_is_taken_stops_nothing_and_is_served_once_it_is_free(vitals, caplog):
    with socket.create_server((HOST, port := free_port())):
        listen(metrics_port=port)
        assert f"port {port} of '127.0.0.1' is in use" in caplog.text
    wait_for("the probe", lambda: get(port, "/healthz")[0] == 200, ignore=OSError)


def test_health_and_readiness_are_different_questions(vitals):
    def statuses():
        return get(port, "/healthz")[0], get(port, "/readyz")[0]

    stopping = listen(metrics_port=(port := free_port()))
    with socket.create_connection((HOST, port)):  # A client that says nothing holds up no other.
        assert statuses() == (200, 503)
    metrics.pulse()
    assert statuses() == (200, 200)
    vitals.database.failed("it is gone")
    assert (statuses(), "database: no" in get(port, "/readyz")[1]) == ((200, 503), True)
    vitals.database.answered()
    vitals.pulse -= metrics.STALL_SECONDS + 1
    assert statuses() == (503, 503)
    metrics.pulse()
    stopping.set()
    assert statuses() == (200, 503)
    assert get(port, "/etc/passwd")[0] == 404


def test_a_plugin_cannot_create_unlimited_series(vitals):
    for number in range(metrics.MOST_CAUSES + 50):
        metrics.count_decision("probe", f"code_{number}")
    labels = {"operation": "probe", "outcome": "refused", "cause": "other"}
    assert metrics.REGISTRY.get_sample_value("schedsvc_decisions_total", labels) == 50


def test_a_real_daemon_counts_its_work_and_reloads_under_load(cinder_rig):
    rig, port = cinder_rig, free_port()
    monitored = {"schedsvc": {"metrics_port": port}}
    scheduler = rig.start(monitored, free=10_000)
    assert get(port, "/readyz")[0] == 200
    rig.await_status(rig.create(size=50_000)[0], "error")

    volumes = []
    for count, filters in enumerate(["CapacityFilter", "CapacityFliter"] * 2, 1):
        rig.conf("scheduler", monitored, {"DEFAULT": {"scheduler_default_filters": filters}})
        volumes += rig.create(60)
        scheduler.signal(signal.SIGHUP)
        volumes += rig.create(15)
        wait_for(
            "the reload",
            lambda n=count: sum(v for k, v in scrape(port).items() if k[0] == "schedsvc_reloads_total") == n,
        )
    rig.await_casts(volumes)
    assert rig.casts() == ids(volumes)
    # The policy that stayed has a CapacityFilter and no CapabilitiesFilter.
    rig.await_casts(rig.create(specs={"tier": "none"}))
    rig.await_status(rig.create(size=50_000)[0], "error")

    refused = ("schedsvc_decisions_total", "too_large", "create_volume", "refused")
    wait_for("the last refusal to be counted", lambda: scrape(port)[refused] == 2)
    seen = scrape(port)
    assert seen["schedsvc_decisions_total", "", "create_volume", "placed"] == seen["schedsvc_claims",] == 301
    assert {
        seen["schedsvc_phase_seconds_count", phase] for phase in ("wait", "decide", "commit", "total")
    } == {303}
    assert (seen["schedsvc_reloads_total", "refused"], seen["schedsvc_last_reload_successful",]) == (2, 0)
    assert 0 < seen["schedsvc_report_age_seconds", BACKEND, "volume"] < 300

    exported = {name.removesuffix("_bucket") for name, *_ in seen}
    for path in (ROOT / "etc/alerts.yml", ROOT / "docs/operate/monitoring.md"):
        named = set(re.findall(r"\bschedsvc_[a-z_]+", path.read_text()))
        named -= {"schedsvc_shadow_total", *NOVAS_OWN, *LOAD_PLUGINS_OWN}  # Their own tests look for these.
        named -= {f"schedsvc_{name}" for name in CONSOLE_METRICS}
        assert {name.removesuffix("_bucket") for name in named} <= exported

    sql(rig.database_url, "RENAME TABLE schedsvc_ledger TO hidden")
    held = rig.create()
    wait_for("unreadiness", lambda: "database: no" in get(port, "/readyz")[1])
    assert get(port, "/healthz")[0] == 200
    sql(rig.database_url, "RENAME TABLE hidden TO schedsvc_ledger")
    rig.await_casts(held)
    wait_for("readiness", lambda: get(port, "/readyz")[0] == 200)
    scheduler.stop()
    assert not listening(port)
