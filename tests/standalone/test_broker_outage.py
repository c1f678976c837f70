"""Hosts cannot report while the broker is away, and some take longer than we do to reconnect."""

import time
from datetime import timedelta

import pytest

from schedsvc.standalone import cycle
from schedsvc.store.database import utcnow
from tests.standalone.bench import message, pool


@pytest.fixture
def let_pass(monkeypatch):
    """Moves the clocks forward by some seconds."""
    passed, monotonic = [], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + sum(passed))
    monkeypatch.setattr(cycle, "utcnow", lambda: utcnow() + timedelta(seconds=sum(passed)))
    return passed.append


def request_after_an_outage(replica, let_pass):
    let_pass(300)
    replica.frontend.shared.note_no_broker()
    return replica.deliver(message("create_volume", {"request": {"id": "queued", "size": 1}}))


def test_a_refusal_waits_one_service_down_time_for_a_host_that_was_up(bench, let_pass):
    replica = bench(service_down_time=60).hosts("volume", v1=pool())
    queued = request_after_an_outage(replica, let_pass)
    let_pass(50)
    assert not replica.step(queued)
    let_pass(11)
    assert "service down" in replica.result(queued)[0]["fault"]["message"]


def test_it_does_not_wait_for_a_host_that_was_down_before(bench, let_pass):
    replica = bench(service_down_time=60).hosts("volume", v1=pool())
    let_pass(100)
    shared = replica.frontend.shared
    shared.last_report_arrived = shared.last_report_applied = time.monotonic()
    assert replica.step(request_after_an_outage(replica, let_pass))
