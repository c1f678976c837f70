"""Races and crashes through the compute API of the real cloud, and a long load on simulated hosts."""

import signal
import time
from collections import Counter

import pytest

from tests.lab.basics import wait_for
from tests.lab.databases import sql
from tests.lab.faults import Fault, faulty
from tests.lab.nova.cloud import CELL_OF
from tests.lab.nova.tenant import Tenant, host
from tests.nova.queries import RESERVATIONS, at_once

pytestmark = [pytest.mark.drill, pytest.mark.timeout(1200)]

BUILDS = """SELECT COUNT(*) FROM instance_actions_events e JOIN instance_actions a ON a.id = e.action_id
JOIN instances i ON i.uuid = a.instance_uuid
WHERE event = 'compute__do_build_and_run_instance' AND i.deleted = 0"""


def test_twenty_boots_at_once_fill_twenty_hosts_with_no_retry(nova_cloud):
    extra = {f"extra{number}": 1 for number in range(20 - len(CELL_OF))}
    nova_cloud.add_computes(extra)
    try:
        nova_cloud.start_scheduler()
        for replicas in (1, 2):
            if replicas == 2:
                nova_cloud.start_scheduler(name="scheduler2")
            with Tenant(nova_cloud) as tenant:
                at_once(lambda group: tenant.submit(hints=group), [tenant.group("anti-affinity")] * 20, 20)
                servers = tenant.settled("name=^test-", 20)
                assert Counter(each["status"] for each in servers) == {"ACTIVE": 20}
                assert sorted(map(host, servers)) == sorted(nova_cloud.cell_of)
                assert sum(sql(nova_cloud.db[cell], BUILDS)[0][0] for cell in ("cell1", "cell2")) == 20
        assert "successfully scheduled" in nova_cloud.lab["scheduler2"].log()
    finally:
        nova_cloud.remove_computes(*extra)


@pytest.mark.parametrize("survivor", ["scheduler", "scheduler2"], ids=["restart", "other replica"])
def test_a_kill_in_a_create_of_thirty_loses_none_and_leaves_no_stray_claim(tenant, nova_cloud, survivor):
    claimed = Fault("schedsvc.nova.placement.client:Placement.write", "after")
    doomed = nova_cloud.start_scheduler(argv=faulty("schedsvc-nova", claimed))
    reservation = tenant.submit(30)
    assert doomed.wait() == -signal.SIGKILL
    nova_cloud.start_scheduler(name=survivor)
    servers = tenant.settled(f"reservation_id={reservation}", 30)
    assert Counter(each["status"] for each in servers) == {"ACTIVE": 30}
    assert all(list(tenant.held(each)) == [host(each)] for each in servers)
    assert sorted(tenant.consumers()) == sorted(each["id"] for each in servers)


def test_memory_stays_flat_under_minutes_of_boots_and_every_reservation_ends(sim):
    sim.reset(200, slots=128)
    scheduler, began, placed = sim.start_scheduler(), time.monotonic(), {}

    def boot(_):
        sim.land(chosen := sim.conductor.select())
        placed[chosen.server] = [chosen.host]
        return chosen

    def peak_mib_until(second):
        peak = 0
        while time.monotonic() < began + second:
            assert all(at_once(boot, range(64)))
            peak = max(peak, scheduler.rss_mib())
        return peak

    early, late = peak_mib_until(90), peak_mib_until(240)
    print(f"{len(placed)} servers, {early:.0f} MiB at most in the first 90 s, and {late:.0f} MiB after")
    assert late < early * 1.15
    assert sim.claimed() == placed
    wait_for("the reservations to end", lambda: not sim.sql("api", RESERVATIONS), 120, step=2)
