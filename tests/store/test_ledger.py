"""Tests of the ledger transaction that orders the replicas' changes."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
import sqlalchemy as sa

from schedsvc.store import database, journal, migrate
from schedsvc.store.claims import Claim
from schedsvc.store.ledger import Ledger
from schedsvc.store.reports import Arrival

NOW = datetime(2030, 1, 1)


class Replica:
    def __init__(self, url):
        self.engine, self.claimed, self.report = database.create_engine(sa.make_url(url)), 0, None
        migrate.upgrade(self.engine)
        self.ledger = Ledger(self.engine, self._on_report, self._on_totals, datetime.min)

    def _on_report(self, _service, _backend, capabilities, _stamp):
        self.report = capabilities

    def _on_totals(self, _service, _target, totals):
        self.claimed = totals["gb"]

    def claim(self, gigabytes):
        claim = Claim("volume", "a", "a#p", {"gb": gigabytes}, "create", "resource", "message", NOW)
        self.ledger.claims.add(claim)
        return claim

    def current(self):
        with self.ledger.transaction():
            return self.claimed, self.report


def test_racing_replicas_claim_exactly_the_capacity(database_url):
    def take_until_full(replica):
        taken = 0
        while True:
            with replica.ledger.transaction():
                if replica.claimed >= 60:
                    return taken
                replica.claim(1)
            taken += 1

    replicas = [Replica(database_url) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(take_until_full, replicas)) == 60
    assert Replica(database_url).current() == (60, None)


def test_a_failed_transaction_rolls_back_the_state_in_memory(database_url):
    def change(db, report, gigabytes):
        replica.ledger.accept(db, Arrival("volume", "a", "a", report, report, NOW, NOW))
        replica.ledger.claims.release(replica.ledger.claims.of_resource("resource"))
        replica.claim(gigabytes)
        if gigabytes > 5:
            raise ZeroDivisionError

    replica = Replica(database_url)
    with replica.ledger.transaction() as db:
        change(db, "first", 5)
    with pytest.raises(ZeroDivisionError), replica.ledger.transaction() as db:
        change(db, "second", 70)
    assert replica.current() == Replica(database_url).current() == (5, "first")


def test_a_replica_that_missed_pruned_releases_catches_up(database_url):
    active, idle = Replica(database_url), Replica(database_url)
    with active.ledger.transaction():
        released, _ = active.claim(5), active.claim(7)
    assert idle.current() == (12, None)
    with active.ledger.transaction():
        active.ledger.claims.release([released])
    for _ in range(2):
        with active.ledger.transaction() as db:
            active.ledger.prune_releases(db)
            left = db.scalar(sa.text("SELECT COUNT(*) FROM schedsvc_releases"))
    assert (left, idle.current()) == (0, (7, None))


def test_the_journal_keeps_events_for_a_week(database_url):
    engine, ids = Replica(database_url).engine, [f"id{n}" for n in range(2000)]
    with engine.begin() as db:
        journal.note_all(db, ids, journal.CRASHES, datetime(2030, 1, 1), 1)
        journal.note_all(db, ["id0", "id0"], journal.CRASHES, datetime(2030, 1, 3), 2)
        assert sum(journal.details(db, ids, journal.CRASHES).values()) == 2001
    journal.prune(engine, datetime(2030, 1, 9))
    with engine.begin() as db:
        assert journal.details(db, ids, journal.CRASHES) == {"id0": 2}
