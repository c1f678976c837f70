"""Decision records are stored faithfully, and storing them never delays a request."""

import json
import threading
from datetime import timedelta
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from schedsvc.engine.contracts import Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.record import Leader, Miss, Record, Score, Stage
from schedsvc.rpc.messages import Message
from schedsvc.service import metrics
from schedsvc.service.recorder import Recorder
from schedsvc.store import database, decisions, migrate
from schedsvc.store.database import utcnow
from tests.cli.samples import volume_case
from tests.lab.cinder.messages import pool
from tests.snapshot.deciding import decide_case


def entry(resource="v1", chosen=None, at=None, **more):
    return Entry(at or utcnow(), "create_volume", "req-1", resource, {"size": 1}, chosen, **more)


@pytest.fixture
def engine(database_url):
    made = database.create_engine(sa.make_url(database_url))
    migrate.upgrade(made)
    yield made
    made.dispose()


def test_records_read_back_as_they_were_and_are_pruned_by_age_and_count(engine):
    record = decide_case(volume_case(pool("a", tier=True), pool("\u6c60", 5), specs={"tier": "True"})).record
    now, stored = utcnow(), entry("a_c%", cause=record.cause(), record=record, hints=("Try less.",))
    aged = [entry(f"abc{days}", "h" * 300, now - timedelta(days=days)) for days in (9, 3, 2, 1)]
    decisions.write(engine, "lab", [*aged, stored])
    with engine.begin() as db:
        assert decisions.ids_starting(db, "a_", 9) == ["a_c%"]
        (read,) = decisions.about(db, "a_c%", 9)
        assert decisions.tally(db, now - timedelta(days=5)) == (3, 1)
    assert (read.record.as_json(), read.record.cause()) == (record.as_json(), record.cause())
    assert (read.hints, read.cause_code, read.scheduler) == (("Try less.",), "capability_mismatch", "lab")
    for most, kept in ((100, ["abc1", "abc2", "abc3"]), (2, ["abc1"])):
        decisions.prune(engine, now, 5 * 86400, most)
        with engine.begin() as db:
            assert decisions.ids_starting(db, "abc", 9) == kept


def test_a_record_of_ten_thousand_pools_is_small():
    pools = [pool(f"pool-{n}", n, tier=f"t{n % 500}") for n in range(10_000)]
    for specs in ({"tier": "t7"}, {"tier": "none"}):
        decided = decide_case(volume_case(*pools, size=3000, specs=specs)).entry
        assert decided.record.considered == 10_000
        assert len(decisions.encode(decided)) < 3000


@pytest.mark.parametrize("letter", ["x", "\u6c60", "\U0001f4be", "\x00"])
@pytest.mark.parametrize("plugins", [3, 30, 500])
def test_no_plugin_or_tenant_can_make_a_record_larger_than_16_kb(letter, plugins):
    long = letter * 5000
    misses = (Miss(long, Rejection("too_long", long, [long] * 9, long)),) * 4
    stages = (*[Stage("SomeFilter", 9, 9, misses)] * plugins, Stage("LastFilter", 9, 0, misses))
    leader = Leader(long, 1 / 3, (Score("SomeWeigher", 1 / 3, 1 / 3, 1 / 3),) * plugins)
    for leaders in ((), (leader,) * 3):
        record = Record(0, 9, stages, misses[:3], leaders, misses)
        text = decisions.encode(entry(chosen=record.chosen, cause=long, record=record, hints=(long,) * 3))
        assert len(text.encode()) < 16_000
        assert json.loads(text)["code"] == (None if leaders else "too_long")
        if letter == "x" and plugins <= 30:
            assert json.loads(text)["stages"][-1]["reasons"]


def test_a_record_that_cannot_be_written_blocks_nothing_and_is_counted(tmp_path):
    engine, gate = (
        database.create_engine(sa.make_url(f"sqlite:///{tmp_path}/no-tables.db")),
        threading.Event(),
    )
    sa.event.listen(engine, "begin", lambda _: gate.wait(60))
    recorder = Recorder(SimpleNamespace(host="lab"), engine)
    for _ in range(3):
        recorder.record(Message("create_volume", {}), "a volume", entry(chosen="a"))
    assert metrics.REGISTRY.get_sample_value("schedsvc_lost_total", {"what": "records"}) == 0
    gate.set()
    recorder.drain(60)
    assert metrics.REGISTRY.get_sample_value("schedsvc_lost_total", {"what": "records"}) == 3


def test_a_long_operand_reads_back_as_it_was_written():
    written = Miss("h", Rejection("odd", "s" * 400, ["w" * 200] * 5, "f" * 400)).as_json()
    assert Miss.from_json(written).as_json() == written
