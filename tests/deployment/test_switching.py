"""From stock to schedsvc and back, one scheduler at a time, while requests flow."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.lab.basics import wait_for
from tests.lab.cinder.cloud import FAST, SLOW, THICK
from tests.lab.cinder.site import COMMAND
from tests.lab.databases import sql
from tests.lab.nova.tenant import host

pytestmark = [pytest.mark.deployment, pytest.mark.timeout(900)]

PLACED = "Scheduler successfully scheduled"


class Flow:
    """Makes requests until its block ends."""

    def __init__(self, request, pause):
        self.made, self.held = [], threading.Lock()
        self._request, self._pause, self._ending = request, pause, threading.Event()

    def __enter__(self):
        self._flows = ThreadPoolExecutor(1).submit(self._flow)
        return self

    def __exit__(self, *_):
        self._ending.set()
        self._flows.result()

    def _flow(self):
        while not self._ending.wait(self._pause):
            with self.held:
                self.made.append(self._request())

    def some_more(self):
        goal = len(self.made) + 6
        wait_for(
            "more requests", lambda: len(self.made) >= goal or (self._flows.done() and self._flows.result())
        )


def switch_and_go_back(flow, stock, start_stock, start_ours, all_placed):
    """Returns the configuration file of ours."""
    flow.some_more()
    ours = start_ours()
    flow.some_more()
    assert PLACED in ours.log()
    # Stock drops a request that reaches it while it shuts down, whoever else is serving.
    with flow.held:
        all_placed()
        stock.stop(90)
    flow.some_more()
    start_stock()
    flow.some_more()
    assert ours.stop() == 0
    flow.some_more()
    return ours.argv[-1]


def drop_our_tables(lab, conf, database_url):
    assert sql(database_url, "SHOW TABLES LIKE 'schedsvc%'")
    drop = [COMMAND.with_name("schedsvc"), "db", "drop", "--yes", "--config-file", conf]
    # A daemon that an earlier test killed counts as running for a while.
    wait_for("the drop", lambda: lab.spawn("drop", drop).wait() == 0, 90, 3)
    assert not sql(database_url, "SHOW TABLES LIKE 'schedsvc%'")


def test_cinder(cinder_cloud):
    cloud, start_ours = cinder_cloud, partial(cinder_cloud.scheduler, name="scheduler2")
    stock = cloud.stock_scheduler()
    cloud.await_pools(THICK, FAST, SLOW)
    try:
        with Flow(cloud.api.request_volume, 0.2) as flow:
            conf = switch_and_go_back(
                flow, stock, cloud.stock_scheduler, start_ours, lambda: cloud.settle(flow.made)
            )
            drop_our_tables(cloud.lab, conf, cloud.database_url)
            flow.some_more()
        assert cloud.settle(flow.made) == {"available": len(flow.made)}
        assert cloud.builds(flow.made) == [["lab@thin"]] * len(flow.made)
        cloud.manage("service", "remove", "cinder-scheduler", "scheduler2")
    finally:
        cloud.scheduler()


def test_nova(nova_cloud, tenant):
    def settled():
        return tenant.settled("name=^test-", len(flow.made))

    start_stock = partial(nova_cloud.start_scheduler, argv=[nova_cloud.env / "bin/nova-scheduler"])
    start_ours, stock = partial(nova_cloud.start_scheduler, name="scheduler2"), start_stock()
    with Flow(tenant.submit, 0.7) as flow:
        conf = switch_and_go_back(flow, stock, start_stock, start_ours, settled)
        drop_our_tables(nova_cloud.lab, conf, nova_cloud.db["api"])
        flow.some_more()
    for server in settled():
        assert (server["status"], list(tenant.held(server))) == ("ACTIVE", [host(server)])
