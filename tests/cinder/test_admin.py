"""Clean-up of workers, log levels, unknown methods, and expiry."""

import logging
from datetime import timedelta

import pytest

from schedsvc.cinder.db import quota, user_messages
from schedsvc.store.database import utcnow
from tests.lab.cinder import messages
from tests.lab.cinder.messages import data, versioned
from tests.lab.cinder.rows import Rows

LONG_AGO = utcnow() - timedelta(hours=1)
DOWN = {"created_at": LONG_AGO, "updated_at": LONG_AGO}


def work_cleanup(scheduler, **asked):
    return scheduler.send(
        messages.call("work_cleanup", "3.4", cleanup_request=versioned("CleanupRequest", **asked))
    )


def test_work_cleanup_asks_whoever_is_alive_to_clean_for_the_dead(scheduler, rows):
    rows.service("alone@lvm", **DOWN)
    dead = rows.service("dead@ceph", cluster_name="pair@ceph", **DOWN)
    rows.service("alive@ceph", cluster_name="pair@ceph")
    rows.service("gone", "cinder-scheduler", **DOWN)
    delivery = work_cleanup(scheduler)
    *orders, _ = delivery.sent
    assert [(order["to"], order["version"]) for order in orders] == [
        ("cinder-volume.pair@ceph.pair", "3.7"),
        ("cinder-scheduler", "3.4"),
    ]
    assert data(orders[0]["args"]["cleanup_request"])["service_id"] == dead["id"]
    hosts = [[data(service)["host"] for service in services] for services in delivery.result]
    assert hosts == [["dead@ceph", "gone"], ["alone@lvm"]]
    assert [
        data(service)["host"] for service in work_cleanup(scheduler, host="alive", is_up=True).result[0]
    ] == ["alive@ceph"]


def test_work_cleanup_is_refused_during_an_upgrade(scheduler, rows):
    rows.service("old", "cinder-scheduler", rpc_current_version="3.11")
    assert work_cleanup(scheduler).result["class"] == "UnavailableDuringUpgrade"


def test_do_cleanup_fails_what_one_service_left_before_a_time(scheduler, rows):
    left, later, others = volumes = [rows.volume(1, "creating") for _ in range(3)]
    rows.worker(left, service_id=5, updated_at=LONG_AGO)
    rows.worker(later, service_id=5)
    rows.worker(others, service_id=6, updated_at=LONG_AGO)
    until = f"{LONG_AGO + timedelta(minutes=1):%Y-%m-%dT%H:%M:%SZ}"
    scheduler.send(
        messages.cast(
            "do_cleanup", "3.4", cleanup_request=versioned("CleanupRequest", service_id=5, until=until)
        )
    )
    assert [rows.state(volume)[0] for volume in volumes] == ["error", "creating", "creating"]
    assert {worker.resource_id for worker in rows.all("workers")} == {later["id"], others["id"]}


def test_log_levels_by_prefix(scheduler, caplog):
    def ask(method, **fields):
        return scheduler.send(
            messages.call(method, "3.7", log_request=versioned("LogLevel", **fields))
        ).result

    caplog.set_level(logging.INFO, "schedsvc.decisions")
    ask("set_log_levels", prefix="schedsvc.decisions", level="error")
    listed = [data(level) for level in data(ask("get_log_levels", prefix="schedsvc.dec"))["objects"]]
    assert listed == [{"prefix": "schedsvc.decisions", "level": "ERROR"}]
    assert ask("set_log_levels", level="loud")["class"] == "InvalidInput"


@pytest.mark.parametrize(
    ("method", "version", "error"),
    [
        ("shrink_volume", "3.0", "NoSuchMethod"),
        ("get_pools", "3.13", "UnsupportedVersion"),
        ("get_pools", "2.0", "UnsupportedVersion"),
    ],
)
def test_what_we_do_not_serve_is_refused_as_oslo_would(scheduler, method, version, error):
    assert scheduler.send(messages.call(method, version)).result["class"] == error


def test_ping(scheduler):
    assert scheduler.send(messages.call("oslo_rpc_server_ping", "1.0")).result == "pong"


def test_expiry_on_each_database(database_url):
    rows, now = Rows(database_url).create_tables(), utcnow()
    for delta, hours in ((5, -1), (-3, -1), (7, 1)):
        rows.reservation(delta, expire=now + timedelta(hours=hours))
        rows.add("messages", expires_at=now + timedelta(hours=hours))
    assert [quota.expire(rows.engine, now), quota.expire(rows.engine, now)] == [2, 0]
    assert user_messages.expire(rows.engine, now) == 2
    assert (rows.reserved(), len(rows.all("messages")), len(rows.all("reservations", deleted=False))) == (
        7,
        1,
        1,
    )
