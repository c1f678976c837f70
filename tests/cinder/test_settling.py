"""A request that an outage has delayed still waits for fresh claims to settle, before it is refused."""

import pytest

from tests.cinder.in_process import Desk
from tests.lab.cinder.messages import create_volume, pool, report


@pytest.fixture
def desk(rows):
    """Half of its pool is free, but a volume just built there counts both in the report and as a claim."""
    desk = Desk(rows, claim_settle_timeout=600)
    desk.backend("a@lvm")
    first = rows.new_volume(50)
    desk.send(create_volume(first))
    rows.built(first)
    desk.send(report("a@lvm", pool(free=50)))
    return desk


def test_the_wait_runs_from_the_latest_claim_and_not_from_the_request(desk, rows):
    delayed = desk.submit(create_volume(rows.new_volume(50)), waited=700)
    assert desk.holds(delayed)
    for _ in range(2):
        desk.send(report("a@lvm", pool(free=50)))
    assert desk.finish(delayed)[0].sent


def test_new_claims_cannot_make_a_request_wait_for_ever(desk, rows):
    volume = rows.new_volume(50)
    desk.send(create_volume(volume), waited=1900)
    assert rows.state(volume) == ("error", None)
