"""Whatever holds up requests shows in the log, /readyz and the metrics."""

from types import SimpleNamespace

import pytest

from schedsvc.rpc import server
from schedsvc.service import dependencies
from schedsvc.service.dependencies import Dependency
from tests.lab.basics import free_port
from tests.lab.monitoring import NOVAS_OWN, await_ready, await_unready, scrape


@pytest.fixture
def clock(monkeypatch):
    made = SimpleNamespace(now=100.0, monotonic=lambda: made.now)
    for module in (dependencies, server):
        monkeypatch.setattr(module, "time", made)
    return made


def test_a_call_that_hangs_is_warned_of_after_5_s_and_then_each_minute(clock, caplog):
    health, seen = Dependency("placement", "Placement"), []
    with health.waiting("no answer"):
        for seconds in (4, 5, 64, 65):
            clock.now = 100 + seconds
            health.log_changes()
            seen.append(health.ready)
    assert (seen, health.ready) == ([True, False, False, False], True)
    assert caplog.messages == [
        f"Requests have been held up by Placement for {n} s: no answer" for n in (5, 65)
    ]


def test_one_slow_call_among_answered_ones_is_no_outage(clock):
    health = Dependency("placement", "Placement")
    with health.waiting("no answer"):
        clock.now += 30
        health.answered()
        clock.now += 1
        assert (health.ready, health.blocked_seconds) == (True, 1)


def test_a_failure_counts_at_once_and_from_the_first(clock):
    health = Dependency("placement", "Placement")
    health.failed("refused")
    assert not health.ready
    clock.now += 9
    health.failed("refused again")
    assert health.blocked_seconds == 9
    health.answered()
    assert (health.ready, health.blocked_seconds) == (True, 0)


@pytest.mark.drill
def test_an_idle_nova_scheduler_notices_placement_going_and_coming_back(sim):
    sim.reset(1)
    scheduler = sim.start_scheduler({"schedsvc": {"metrics_port": (port := free_port())}})
    await_ready(port)
    assert {name for name, *_ in scrape(port)} >= NOVAS_OWN
    sim.lab["placement"].kill()
    await_unready(port, "placement")
    scheduler.wait_for_log("Requests have been held up by Placement")
    assert scrape(port)["schedsvc_blocked_seconds", "placement"] >= 5
    sim.restart_placement()
    await_ready(port)
