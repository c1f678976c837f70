"""The stored records of decisions."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from schedsvc.engine.entry import Entry
from schedsvc.engine.record import Record
from schedsvc.engine.text import plain
from schedsvc.store import schema
from schedsvc.store.batches import delete_in_steps

FORMAT = 1
MAX_BYTES = 15_000

_TABLE = schema.decisions
_IDS = (_TABLE.c.resource_id, _TABLE.c.request_id)


def _fitted(text: str | None, width: int) -> str | None:
    return text and plain(text).encode("ascii", "backslashreplace").decode()[:width]


def _cut(value: Any, longest: int) -> Any:
    if isinstance(value, Mapping):
        return {key: _cut(item, longest) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_cut(item, longest) for item in value]
    return plain(value, longest) if isinstance(value, str) else value


def _as_json(entry: Entry) -> dict[str, Any]:
    facts = {"request": entry.request, "cause": entry.cause, "code": entry.cause_code, "hints": entry.hints}
    return {"format": FORMAT, **facts, **(entry.record.as_json() if entry.record else {})}


def _ever_shorter(entry: Entry) -> Iterator[dict[str, Any]]:
    """What tells the cause goes last."""
    yield _as_json(entry)
    if record := entry.record:
        for most in (1, 0):
            stages = tuple(replace(s, reasons=s.reasons[:most]) if s.after else s for s in record.stages)
            entry = replace(entry, record=replace(record, stages=stages))
            yield _cut(_as_json(entry), 1000)
        entry = replace(entry, record=replace(record, stages=stages, leaders=record.leaders[:2]))
    yield _cut(_as_json(entry), 100)
    yield _cut(_as_json(replace(entry, request={})), 60)
    yield _cut(_as_json(replace(entry, request={}, record=None, code=entry.cause_code, hints=())), 500)


def encode(entry: Entry) -> str:
    texts = (json.dumps(form, separators=(",", ":"), default=str) for form in _ever_shorter(entry))
    return next(text for text in texts if len(text) <= MAX_BYTES)


def write(engine: sa.Engine, scheduler: str, entries: Sequence[Entry]) -> None:
    rows = [
        {
            "created_at": entry.at,
            "scheduler": scheduler,
            "request_id": _fitted(entry.request_id, 64),
            "resource_id": _fitted(entry.resource_id, 64),
            "operation": entry.operation,
            "chosen": entry.chosen and plain(entry.chosen)[:255],
            "record": encode(entry),
        }
        for entry in entries
    ]
    with engine.begin() as db:
        db.execute(_TABLE.insert(), rows)


def _decode(row: sa.Row[Any]) -> Entry:
    entry = Entry(row.created_at, row.operation, row.request_id, row.resource_id, {}, row.chosen)
    try:
        data = json.loads(row.record)
        if data["format"] == FORMAT:
            facts = {name: data[name] for name in ("request", "cause", "code")}
            record = Record.from_json(data) if "stages" in data else None
            return replace(entry, **facts, record=record, hints=tuple(data["hints"]), scheduler=row.scheduler)
    except (ValueError, LookupError, TypeError):
        pass
    cause = "the record is damaged, or from a newer release"
    return replace(entry, cause=cause, code="unreadable_record", scheduler=row.scheduler)


def _newest(db: sa.Connection, where: sa.ColumnElement[bool], most: int) -> list[Entry]:
    rows = db.execute(sa.select(_TABLE).where(where).order_by(_TABLE.c.id.desc()).limit(most)).all()
    # Replicas write in batches, so ids are only roughly in order of time.
    return sorted(map(_decode, reversed(rows)), key=lambda entry: entry.at)


def ids_starting(db: sa.Connection, prefix: str, most: int) -> list[str]:
    """Some ids of resources and requests, in order, so that an exact match comes first."""
    prefix = _fitted(prefix, 64) or ""
    queries = (
        sa.select(column).where(column.startswith(prefix, autoescape=True)).distinct().order_by(column)
        for column in _IDS
    )
    return sorted({found for query in queries for found in db.scalars(query.limit(most))})[:most]


def about(db: sa.Connection, identifier: str, most: int) -> list[Entry]:
    """The latest decisions for a resource or request, oldest first."""
    return _newest(db, sa.or_(*(column == identifier for column in _IDS)), most)


def refusals(db: sa.Connection, since: datetime, most: int) -> list[Entry]:
    """The latest, oldest first."""
    return _newest(db, _TABLE.c.chosen.is_(None) & (_TABLE.c.created_at >= since), most)


def tally(db: sa.Connection, since: datetime) -> tuple[int, int]:
    """How many requests were placed, and how many refused."""
    counts = sa.select(sa.func.count(_TABLE.c.chosen), sa.func.count()).where(_TABLE.c.created_at >= since)
    placed, everything = db.execute(counts).one()
    return placed, everything - placed


def prune(engine: sa.Engine, now: datetime, max_age: int, max_count: int) -> None:
    delete_in_steps(engine, _TABLE, _TABLE.c.id, _TABLE.c.created_at < now - timedelta(seconds=max_age))
    with engine.begin() as db:
        newest_excess = db.scalar(
            sa.select(_TABLE.c.id).order_by(_TABLE.c.id.desc()).offset(max_count).limit(1)
        )
    if newest_excess is not None:
        delete_in_steps(engine, _TABLE, _TABLE.c.id, _TABLE.c.id <= newest_excess)
