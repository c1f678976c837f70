"""The same plugins and the same requests under nova-scheduler and under schedsvc-nova."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.bridge.cases import AVAILABLE
from tests.bridge.service_env import SITE, command_beside
from tests.lab.basics import wait_for
from tests.lab.nova.cloud import FILTERS
from tests.lab.nova.tenant import host

DOMAINS = {"compute1": "a", "compute2": "a", "compute3": "b", "compute4": "c"}


def _exercise(tenant, command, lease, seen_in):
    """Return a scheduler's decisions, its site filter's first arguments, and the server that failed."""
    chosen = {
        "available_filters": [*AVAILABLE, "example_site.filters.RecordingFilter"],
        "enabled_filters": f"{FILTERS},BlazarFilter,FailureDomainFilter,RecordingFilter",
    }
    options = {"filter_scheduler": chosen, "example_site": {"record_file": seen_in}}
    tenant.cloud.start_scheduler(options, argv=["env", f"PYTHONPATH={SITE}", *command])
    reserved = tenant.boot(hints={"reservation": lease})
    apart = {**tenant.group("soft-anti-affinity"), "different_failure_domain": "true"}
    pair = tenant.boot_many(2, hints=apart)
    third = tenant.refused(hints=apart)
    tenant.nova("DELETE", f"/servers/{reserved['id']}")
    wait_for("the reserved server to go", lambda: not tenant.held(reserved))
    given = json.loads(seen_in.read_text().splitlines()[0])
    assert given.pop("server") == reserved["id"]
    return (host(reserved), sorted(DOMAINS[host(server)] for server in pair)), given, third


@pytest.mark.drill
def test_they_see_and_decide_what_they_do_under_stock(tenant, tmp_path):
    cloud = tenant.cloud
    resident = tenant.boot(availability_zone="nova:compute3")
    for name, domain in DOMAINS.items():
        tenant.aggregate([name], failure_domain=domain)
    # Blazar keeps the hosts of this aggregate for reservations.
    freepool = tenant.aggregate(["compute3"], **{"blazar:owner": cloud.project})
    tenant.nova("PUT", f"/os-aggregates/{freepool}", {"aggregate": {"name": "freepool"}})

    stock = [cloud.env / "bin/nova-scheduler"]
    stock_decided, stock_gave, _ = _exercise(tenant, stock, "freepool", tmp_path / "stock")
    ours = command_beside(cloud.env, "schedsvc.nova.main")
    decided, gave, refused = _exercise(tenant, ours, "freepool", tmp_path / "ours")

    assert decided == stock_decided == ("compute3", ["a", "c"])
    assert gave == stock_gave
    assert list(gave["servers"]) == [resident["id"]]

    def explanation():
        command = [Path(sys.executable).with_name("schedsvc"), "explain", "--config-file"]
        done = subprocess.run([*command, cloud.scheduler_conf, refused["id"]], capture_output=True, text=True)
        return done.returncode == 0 and done.stdout

    output = " ".join(wait_for("the record", explanation, step=1).split())
    assert "FailureDomainFilter" in output
    assert "refused by site filter" in output
