"""Runs a real shadow against a fake stock scheduler, to test which differences it can explain."""

import signal
import time

import amqp
import pytest
import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.cinder import options
from schedsvc.service.process import Process
from schedsvc.store import database
from tests.lab.basics import wait_for, write_ini
from tests.lab.cinder import messages
from tests.lab.cinder.rig import BACKEND
from tests.lab.cinder.site import COMMAND, QUEUE
from tests.shadow.shadow_process import ShadowProcess

A, B = f"{BACKEND}#a", f"{BACKEND}#b"
STACKING = {"DEFAULT": {"capacity_weight_multiplier": -1}}


class FakeStockScheduler:
    def __init__(self, rig):
        self.rig = rig
        with rig.channel() as channel:
            channel.exchange_declare("openstack", "topic", auto_delete=False)
            channel.exchange_declare(f"{QUEUE}_fanout", "fanout", auto_delete=False)
        rig.declare(QUEUE)

    def shadow(self, *layers, name="shadow"):
        return ShadowProcess(self.rig.lab, name, COMMAND, *self.rig.layers, *layers).ready()

    def report(self, a, b, **more):
        self.rig.fanout(messages.report(BACKEND, messages.pool("a", a, **more), messages.pool("b", b)))

    def answer(self, pool, size=10, meanwhile=lambda: None):
        (volume,) = self.rig.create(size=size)
        time.sleep(0.2)  # Stock is never quicker than its shadow.
        meanwhile()
        self.rig.rows.change(
            "volumes", {"id": volume["id"]}, host=pool, status="creating" if pool else "error"
        )
        return volume["id"]


@pytest.fixture
def stock(cinder_rig):
    return FakeStockScheduler(cinder_rig)


def test_a_shadow_that_stacks_cannot_explain_stock_spreading_over_equal_pools(stock):
    right, wrong = stock.shadow(), stock.shadow(STACKING, name="wrong")
    stock.report(100, 100)
    verdicts = [
        (right.about(volume := stock.answer(pool))["verdict"], wrong.about(volume)["verdict"])
        for pool in (B, A, A, B)
    ]
    assert verdicts == [("tie", "tie"), ("agreed", "unknown"), ("agreed", "agreed"), ("agreed", "unknown")]


def test_forgetting_work_in_flight_is_a_departure_only_where_stock_would_forget(stock):
    shadow = stock.shadow()
    stock.report(100, 95)
    assert [shadow.about(stock.answer(A))["verdict"] for _ in range(2)] == ["agreed", "unknown"]
    stock.report(100, 95)
    comparison = shadow.about(stock.answer(A))
    assert (comparison["verdict"], comparison["ours"], "in flight" in comparison["reason"]) == (
        "departure",
        B,
        True,
    )
    for host in ("one", "another"):
        stock.rig.rows.service(host, "cinder-scheduler")
    assert shadow.about(stock.answer(A))["verdict"] == "departure"
    assert shadow.about(stock.answer(None))["verdict"] == "unknown"


def test_a_report_or_a_service_that_changes_while_stock_decides(stock):
    def disable():
        stock.rig.rows.change("services", {"host": BACKEND}, disabled=True)

    shadow = stock.shadow()
    assert shadow.about(stock.answer(A))["verdict"] == "not_compared"
    stock.report(100, 50)
    assert shadow.about(stock.answer(B, meanwhile=lambda: stock.report(20, 50)))["verdict"] == "changed_state"
    assert shadow.about(stock.answer(None, meanwhile=disable))["verdict"] == "changed_state"


def test_a_function_that_stock_misreads_and_a_pool_that_fails_it(stock):
    shadow = stock.shadow({"DEFAULT": {"scheduler_default_filters": "DriverFilter"}})
    stock.report(100, 50, filter_function="(volume.size > 0) and (volume.size > 1) and (volume.size > 99)")
    comparison = shadow.about(stock.answer(A))
    assert (comparison["verdict"], "misreads" in comparison["reason"]) == ("departure", True)
    stock.report(100, 50, free_capacity_gb="n/a")
    comparison = shadow.about(stock.answer(None))
    assert (comparison["verdict"], "odd host" in comparison["reason"]) == ("departure", True)


def test_a_shadow_that_has_stalled_drops_the_oldest_copies_and_blocks_no_sender(stock, rabbitmq):
    rig, shadow = stock.rig, stock.shadow({"schedsvc": {"shadow_queue_length": 5}})
    stock.report(100, 50)
    shadow.about(stock.answer(A))
    shadow.process.signal(signal.SIGSTOP)
    volumes = [volume["id"] for volume in rig.rows.new_volumes(100)]
    rig.rows.change("volumes", {"id": volumes}, status="error")
    with rig.channel() as channel:
        for volume in volumes:
            body = messages.wrap(messages.create_volume({"id": volume, "size": 1}))
            # This raises if any queue on the route refuses the message.
            channel.basic_publish_confirm(
                amqp.Message(body, content_type="application/json"), "openstack", QUEUE
            )
    shadow.process.signal(signal.SIGCONT)
    shadow.about(volumes[-1])
    seen = [line["resource_id"] for line in shadow.comparisons()[1:]]
    assert (seen, rig.waiting()) == (volumes[:8] + volumes[-5:], 101)
    shadow.process.kill()
    vhost = rig.transport_url.rpartition("/")[2]
    wait_for(
        "its queue to go", lambda: [q["name"] for q in rabbitmq.api("GET", f"queues/{vhost}")] == [QUEUE]
    )


def test_the_database_itself_refuses_a_shadows_writes(database_url, tmp_path):
    def engine(*flags):
        argv = [
            "--config-file",
            str(write_ini(tmp_path / "c.conf", {"database": {"connection": database_url}})),
        ]
        return database.connect(
            Process("cinder", options.register, [*argv, *flags]).read_options(cfg.ConfigOpts())
        )

    with engine().begin() as db:
        db.execute(sa.text("CREATE TABLE kept (n INT)"))
    with engine("--shadow").connect() as db:
        assert db.scalar(sa.text("SELECT COUNT(*) FROM kept")) == 0
        db.rollback()
        with pytest.raises(sa.exc.DBAPIError, match=r"(?i)read.?only"):
            db.execute(sa.text("INSERT INTO kept VALUES (1)"))
