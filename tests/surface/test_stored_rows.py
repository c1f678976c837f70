"""Rows that a release wrote, in the parts that no command prints, must still be read in full."""

import dataclasses
import json
from datetime import datetime

import pytest
import sqlalchemy as sa

from schedsvc.nova.reservations.model import Reservation
from schedsvc.store import journal, schema
from schedsvc.store.ledger import Ledger
from tests.surface.outputs import restore_database


@pytest.fixture
def engine(tmp_path):
    engine = sa.create_engine(restore_database(tmp_path, "tables.sql"))
    yield engine
    engine.dispose()


def stored_rows(engine, table):
    with engine.connect() as db:
        rows = db.execute(table.select()).mappings().all()
    assert rows
    return rows


def load_ledger(engine, on_report=lambda *_: None):
    ledger = Ledger(engine, on_report, lambda *_: None, datetime.min)
    with ledger.transaction():
        return ledger


def test_every_column_of_a_claim_is_read(engine):
    claims = {claim.id: claim for claim in load_ledger(engine).claims.all()}
    for row in stored_rows(engine, schema.claims):
        stored = {**row, "amounts": json.loads(row["amounts"]), "detail": json.loads(row["detail"] or "null")}
        del stored["version"]
        assert {name: getattr(claims[row["id"]], name) for name in stored} == stored


def test_every_field_of_a_nova_reservation_is_read(engine):
    [claim] = [claim for claim in load_ledger(engine).claims.all() if claim.service == "nova"]
    intent = dataclasses.asdict(Reservation.of(claim).intent)
    assert {name: intent.get(name, "is not read") for name in claim.detail} == claim.detail


def test_every_report_is_read(engine):
    reports = []
    load_ledger(engine, lambda *report: reports.append(report))
    for row in stored_rows(engine, schema.reports):
        assert (row["service"], row["backend"], json.loads(row["capabilities"]), row["stamp"]) in reports


def test_every_journal_event_is_known_and_read(engine):
    known_events = [value for name, value in vars(journal).items() if name.isupper() and type(value) is str]
    for row in stored_rows(engine, schema.journal):
        assert row["event"] in known_events
        with engine.connect() as db:
            assert journal.events(db, row["message_id"]) == {row["event"]: json.loads(row["detail"])}
