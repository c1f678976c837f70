"""Runs shadows beside the real cinder-scheduler."""

import pytest

from tests.cli.test_metrics import scrape
from tests.lab.basics import free_port, wait_for
from tests.lab.cinder.api import TOKEN, host
from tests.lab.cinder.cloud import FAST, SLOW, THICK, TINY
from tests.lab.cinder.site import COMMAND
from tests.shadow.shadow_process import ShadowProcess, check_wrote_nothing, relays


@pytest.fixture
def cloud(cinder_cloud):
    yield cinder_cloud
    for name, process in cinder_cloud.lab.processes.items():
        if name.startswith("shadow"):
            process.kill()
    cinder_cloud.scheduler()


def run_every_operation(api):
    """Send each kind of request that a shadow compares, and return the last volume created."""
    thick, thin = (api.volume_type(volume_backend_name=name) for name in ("thick", "thin"))
    volume = api.volume(volume_type=thick)
    assert api.volume(100_000)["status"] == "error"
    assert host(api.volume(hints={"same_host": [volume["id"]]})) == THICK
    assert api.make("snapshot", volume_id=api.volume(volume_type=thick)["id"])["status"] == "available"
    assert [api.act(volume, "os-extend", new_size=size)["size"] for size in (5000, 3)] == [1, 3]
    assert host(api.act(volume, "os-retype", new_type=thin, migration_policy="never")) == THICK
    assert host(api.act(volume, "os-retype", new_type=thin, migration_policy="on-demand")) == SLOW
    assert host(api.act(volume, "os-migrate_volume", host=FAST)) == FAST
    assert api.group(thick)["status"] == "available"
    return api.volume()


def test_a_shadow_explains_every_difference_unless_misconfigured_and_writes_nothing(cloud, mariadb, rabbitmq):
    api = cloud.api
    with relays((mariadb.host, mariadb.port), (rabbitmq.host, rabbitmq.port)) as (database, broker):
        via_relays = {
            "DEFAULT": {"transport_url": broker.in_place_of_target(cloud.transport_url)},
            "database": {"connection": database.in_place_of_target(cloud.database_url)},
        }
        stacking = {"DEFAULT": {"capacity_weight_multiplier": -1}}
        monitored = {"schedsvc": {"metrics_port": (port := free_port())}}
        right = ShadowProcess(cloud.lab, "shadow", COMMAND, *cloud.layers, via_relays, monitored)
        wrong = ShadowProcess(cloud.lab, "shadow-wrong", COMMAND, *cloud.layers, stacking)
        right.ready(), wrong.ready()
        cloud.stock_scheduler()
        cloud.await_pools(THICK, FAST, SLOW, TINY)

        last = run_every_operation(api)
        assert (right.about(last["id"])["stock"], right.verdicts()) == (SLOW, {"agreed": 12})
        wait_for("the count", lambda: scrape(port).get(("schedsvc_shadow_total", "agreed")) == 12)
        comparison = wrong.about(last["id"])
        assert (comparison["verdict"], comparison["stock"], comparison["ours"]) == ("unknown", SLOW, THICK)
        assert comparison["detail"].startswith("CapacityWeigher scores our choice")

        retried = api.volume(metadata={"fail_on": "thin"})
        assert retried["status"] == "error"
        right.about(retried["id"], count=4)
        assert [(line["verdict"], line["stock"]) for line in right.comparisons(retried["id"])] == [
            ("agreed", SLOW),
            ("departure", SLOW),
            ("departure", SLOW),
            ("agreed", None),
        ]

        # The pool fills in the burst, so the order in which stock takes these decides which ones fit.
        burst = api.burst(8, size=30, availability_zone="az2")
        assert set(cloud.settle(burst)) == {"available", "error"}
        for volume in burst:
            right.about(volume["id"])
        cloud.delete(burst)
        assert (right.unexplained(), right.process.stop()) == ([], 0)
        check_wrote_nothing(database, broker)
    assert TOKEN not in right.file.read_text() + right.process.log()
    assert "WARNING schedsvc.shadow" not in right.process.log()
