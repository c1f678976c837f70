"""The alerts and the dashboard, on a real Prometheus that scrapes the console and a daemon."""

import json
import re
import subprocess

import pytest

from schedsvc.console.metrics import FAMILIES
from tests.docs.pages import ROOT, read
from tests.lab import monitoring
from tests.lab.basics import free_port, program
from tests.lab.prometheus import Prometheus

pytestmark = pytest.mark.xdist_group("console_demo")


def test_the_metrics_are_the_pages_figures_and_are_documented(demo):
    scraped, capacity = monitoring.scrape(demo.port), demo.api("/capacity")
    rooms = {
        (key[1], key[3]): fit
        for key, fit in scraped.items()
        if key[0] == "schedsvc_room" and "compute" in key
    }
    offered = (room for room in capacity["flavors"] if room["flavor"] != "x1.giant")
    assert rooms == {(room["flavor"], room["zone"]): room["fit"] for room in offered}
    assert scraped["schedsvc_unsafe_hosts", "compute"] == capacity["unsafe_host_count"]
    assert scraped["schedsvc_stranded", "compute", "VCPU", "east"] == capacity["zones"][0]["stranded"]["VCPU"]
    documented = set(re.findall(r"`(schedsvc_\w+)`", read("docs/operate/console.md")))
    assert {key[0] for key in scraped} == {f"schedsvc_{name}" for name in FAMILIES} == documented


def test_the_capacity_alerts_fire_when_they_should(tmp_path):
    def alerts(name, **labels):
        expression = f'count(ALERTS{{alertname="{name}", alertstate="firing"}}) by (flavor, kind)'
        series = "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"
        return {"expr": expression, "eval_time": "2h", "exp_samples": [{"labels": series, "value": 1}]}

    values = {
        'schedsvc_room{flavor="none"}': 0,
        'schedsvc_room{flavor="few"}': 9,
        'schedsvc_room{flavor="many"}': 10,
        'schedsvc_unsafe_hosts{kind="compute"}': 2,
        'schedsvc_unsafe_hosts{kind="volume"}': 0,
        'schedsvc_capacity_stale{kind="compute"}': 0,
        'schedsvc_capacity_stale{kind="volume"}': 1,
    }
    case = {
        "input_series": [{"series": series, "values": f"{value}+0x130"} for series, value in values.items()],
        "interval": "1m",
        "promql_expr_test": [
            alerts("SchedsvcNoRoom", flavor="none"),
            alerts("SchedsvcLowRoom", flavor="few"),
            alerts("SchedsvcHostsCannotBeLost", kind="compute"),
            alerts("SchedsvcCapacityIsStale", kind="volume"),
        ],
    }
    rules = str(ROOT / "etc/alerts.yml")
    (path := tmp_path / "test.yml").write_text(json.dumps({"rule_files": [rules], "tests": [case]}))
    for argv in (("check", "rules", rules), ("test", "rules", path)):
        result = subprocess.run([program("promtool", "prometheus"), *argv], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


def test_every_panel_of_the_dashboard_has_data(demo, cinder_rig, lab):
    cinder_rig.start({"schedsvc": {"metrics_port": (port := free_port())}})
    cinder_rig.await_casts(cinder_rig.create())
    cinder_rig.await_status(cinder_rig.create(size=10**6)[0], "error")
    prometheus, dashboard = Prometheus(lab, demo.port, port), json.loads(read("etc/grafana.json"))
    prometheus.await_series("count_over_time(schedsvc_decisions_total[1m]) > 2")
    prometheus.await_series("schedsvc_room")
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())]
    assert len(queries) > 10
    for query in queries:
        filled = re.sub(r"\$(kind|zone)", ".*", query).replace("$__rate_interval", "1m")
        assert prometheus.query(filled), query
    for variable in dashboard["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        assert len({series["metric"][label] for series in prometheus.query(metric)}) == 2
