"""A waiting request is woken by what it waits for, and takes no transaction until then."""

import math
from concurrent.futures import Future

import pytest
import sqlalchemy as sa

from schedsvc.service.loop import SchedulingLoop
from schedsvc.service.waiting import LedgerChange, Wait
from schedsvc.store import schema
from schedsvc.store.claims import Claim
from schedsvc.store.database import utcnow
from tests.lab.basics import wait_for
from tests.service.made_up import MadeUpFrontend, settle

ON_EVERY_STEP = LedgerChange(0)


class Replica:
    def __init__(self, folder):
        self.frontend = MadeUpFrontend(folder)
        self.loop = SchedulingLoop(self.frontend, settle)
        self.claims = self.frontend.ledger.claims

    def start(self, work):
        return self.frontend.queue.transact("test", work)

    def finish(self, job):
        wait_for("the job", lambda: self.loop.step(0) or job.done(), timeout=30, step=0.001)
        return job.result()

    def waiter(self, wait):
        """Start a job that waits once."""
        waits = [wait]

        def work(_):
            if waits:
                raise waits.pop()

        return self.start(work)

    def idle(self):
        """Go round the loop, and return how many transactions have ever committed."""
        for _ in range(20):
            self.loop.step(0)
        with self.frontend.engine.connect() as db:
            return db.scalar(sa.select(schema.ledger.c.version))

    def add_claim(self):
        claim = Claim("volume", "a@lvm", "a@lvm#pool", {"gb": 1}, "create", "volume", "message", utcnow())
        self.finish(self.start(lambda _: self.claims.add(claim)))
        return claim


@pytest.fixture
def replica(tmp_path):
    return Replica(tmp_path)


def test_a_future_wakes_it(replica):
    job = replica.waiter(Wait(math.inf, futures=[answer := Future()]))
    assert replica.idle() == replica.idle()
    assert not job.done()
    answer.set_result(None)
    replica.finish(job)


def test_a_reload_wakes_it(replica):
    job = replica.waiter(Wait(math.inf))
    replica.idle()
    assert not job.done()
    replica.loop.resume_waiting()
    replica.finish(job)


@pytest.mark.parametrize("elsewhere", [False, True], ids=["this replica", "another replica"])
def test_the_end_of_a_claim_wakes_it_but_an_empty_transaction_does_not(replica, tmp_path, elsewhere):
    owner = Replica(tmp_path) if elsewhere else replica
    claim = owner.add_claim()
    job = replica.waiter(Wait(math.inf, ledger=ON_EVERY_STEP if elsewhere else LedgerChange(3600)))
    transactions = replica.idle()
    owner.finish(owner.start(lambda _: None))
    assert (replica.idle(), job.done()) == (transactions + 1, False)
    owner.finish(owner.start(lambda _: owner.claims.release([claim])))
    replica.finish(job)


def test_a_change_later_in_its_own_batch_is_not_missed(replica):
    claim = replica.add_claim()
    job = replica.waiter(Wait(math.inf, ledger=LedgerChange(3600)))
    replica.start(lambda _: replica.claims.release([claim]))
    replica.finish(job)
