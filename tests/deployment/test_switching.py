"""From stock to schedsvc and back, one scheduler at a time, while requests flow."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lab.basics import wait_for
from tests.lab.cinder.cloud import FAST, SLOW, THICK
from tests.lab.cinder.site import COMMAND
from tests.lab.databases import sql
from tests.lab.nova.tenant import host

pytestmark = [pytest.mark.deployment, pytest.mark.timeout(900)]

PLACED = "Scheduler successfully scheduled"


@contextlib.contextmanager
def flowing(request, pause):
    """Gives the requests made so far, and a function that waits for some more."""
    made, ending = [], threading.Event()

    def flow():
        while not ending.wait(pause):
            made.append(request())

    def some_more():
        goal = len(made) + 6
        wait_for("more requests", lambda: len(made) >= goal or (flows.done() and flows.result()))

    with ThreadPoolExecutor(1) as pool:
        flows = pool.submit(flow)
        try:
            yield made, some_more
        finally:
            ending.set()
        flows.result()


def switch_and_go_back(stock, start_stock, start_ours, some_more):
    """Returns the configuration file of ours."""
    some_more()
    ours = start_ours()
    some_more()
    assert PLACED in ours.log()
    stock.stop(90)
    some_more()
    start_stock()
    some_more()
    assert ours.stop() == 0
    some_more()
    return ours.argv[-1]


def drop_our_tables(lab, conf, database_url):
    assert sql(database_url, "SHOW TABLES LIKE 'schedsvc%'")
    lab.run("drop", [COMMAND.with_name("schedsvc"), "db", "drop", "--yes", "--config-file", conf])
    assert not sql(database_url, "SHOW TABLES LIKE 'schedsvc%'")


def test_cinder(cinder_cloud):
    cloud = cinder_cloud
    stock = cloud.stock_scheduler()
    cloud.await_pools(THICK, FAST, SLOW)
    try:
        with flowing(cloud.api.request_volume, 0.2) as (volumes, some_more):
            conf = switch_and_go_back(
                stock, cloud.stock_scheduler, lambda: cloud.scheduler(name="scheduler2"), some_more
            )
            drop_our_tables(cloud.lab, conf, cloud.database_url)
            some_more()
        assert cloud.settle(volumes) == {"available": len(volumes)}
        assert cloud.builds(volumes) == [["lab@thin"]] * len(volumes)
        cloud.manage("service", "remove", "cinder-scheduler", "scheduler2")
    finally:
        cloud.scheduler()


def test_nova(nova_cloud, tenant):
    cloud = nova_cloud

    def start_stock():
        return cloud.start_scheduler(argv=[cloud.env / "bin/nova-scheduler"])

    stock = start_stock()
    with flowing(tenant.submit, 0.7) as (boots, some_more):
        conf = switch_and_go_back(
            stock, start_stock, lambda: cloud.start_scheduler(name="scheduler2"), some_more
        )
        drop_our_tables(cloud.lab, conf, cloud.db["api"])
        some_more()
    servers = tenant.settled("name=^test-", len(boots))
    assert [(each["status"], list(tenant.held(each))) for each in servers] == [
        ("ACTIVE", [host(each)]) for each in servers
    ]
