"""Read a daemon's metrics and probes."""

import urllib.error

from prometheus_client.parser import text_string_to_metric_families

from tests.lab.basics import HOST, wait_for
from tests.lab.broker import DIRECT

NOVAS_OWN = {"schedsvc_allocations_kept", "schedsvc_allocations_removed_total", "schedsvc_cell_up"}
LOAD_PLUGINS_OWN = {f"schedsvc_load_{name}" for name in ("stale", "unmeasured_hosts", "query_failures_total")}


def get(port, path):
    try:
        with DIRECT.open(f"http://{HOST}:{port}{path}", timeout=60) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def scrape(port):
    """Each sample's value, by its name followed by its labels' values in the order of their names."""
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return {(s.name, *dict(sorted(s.labels.items())).values()): s.value for f in families for s in f.samples}


def await_unready(port, condition):
    wait_for(f"{condition}: no", lambda: f"{condition}: no" in get(port, "/readyz")[1])


def await_ready(port):
    wait_for("readiness", lambda: get(port, "/readyz")[0] == 200, ignore=OSError)
