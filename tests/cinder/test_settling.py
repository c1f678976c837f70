"""A request that an outage has delayed still waits for fresh claims to settle, before it is refused."""

import pytest

from tests.cinder.in_process import InProcessScheduler
from tests.lab.cinder.messages import create_volume, pool, report


@pytest.fixture
def scheduler(rows):
    """Half of its pool is free, but a volume just built there counts both in the report and as a claim."""
    scheduler = InProcessScheduler(rows, claim_settle_timeout=600)
    scheduler.backend("a@lvm")
    first = rows.new_volume(50)
    scheduler.send(create_volume(first))
    rows.built(first)
    scheduler.send(report("a@lvm", pool(free=50)))
    return scheduler


def test_the_wait_runs_from_the_latest_claim_and_not_from_the_request(scheduler, rows):
    delayed = scheduler.submit(create_volume(rows.new_volume(50)), waited=700)
    assert scheduler.holds(delayed)
    for _ in range(2):
        scheduler.send(report("a@lvm", pool(free=50)))
    assert scheduler.finish(delayed)[0].sent


def test_new_claims_cannot_make_a_request_wait_for_ever(scheduler, rows):
    volume = rows.new_volume(50)
    scheduler.send(create_volume(volume), waited=1900)
    assert rows.state(volume) == ("error", None)
