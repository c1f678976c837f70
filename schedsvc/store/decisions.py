"""Store and query the records of scheduling decisions."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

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


def _as_ascii(text: str | None, width: int) -> str | None:
    return text and plain(text).encode("ascii", "backslashreplace").decode()[:width]


def _truncate_strings(value: object, max_length: int) -> object:
    if isinstance(value, Mapping):
        return {key: _truncate_strings(item, max_length) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_truncate_strings(item, max_length) for item in value]
    return plain(value, max_length) if isinstance(value, str) else value


def _as_json(entry: Entry) -> dict[str, object]:
    facts = {"request": entry.request, "cause": entry.cause, "code": entry.cause_code, "hints": entry.hints}
    return {"format": FORMAT, **facts, **(entry.record.as_json() if entry.record else {})}


def _shortened_forms(entry: Entry) -> Iterator[object]:
    """Yield the entry as JSON data in ever shorter forms. The cause of a refusal is dropped last."""
    yield _as_json(entry)
    if record := entry.record:
        for limit in (1, 0):
            stages = tuple(replace(s, reasons=s.reasons[:limit]) if s.after else s for s in record.stages)
            entry = replace(entry, record=replace(record, stages=stages))
            yield _truncate_strings(_as_json(entry), 1000)
        entry = replace(entry, record=replace(record, stages=stages, leaders=record.leaders[:2]))
    yield _truncate_strings(_as_json(entry), 100)
    yield _truncate_strings(_as_json(replace(entry, request={})), 60)
    yield _truncate_strings(
        _as_json(replace(entry, request={}, record=None, code=entry.cause_code, hints=())), 500
    )


def encode(entry: Entry) -> str:
    texts = (json.dumps(form, separators=(",", ":"), default=str) for form in _shortened_forms(entry))
    return next(text for text in texts if len(text) <= MAX_BYTES)


def write(engine: sa.Engine, scheduler: str, entries: Sequence[Entry]) -> None:
    rows = [
        {
            "created_at": entry.at,
            "scheduler": scheduler,
            "request_id": _as_ascii(entry.request_id, 64),
            "resource_id": _as_ascii(entry.resource_id, 64),
            "operation": entry.operation,
            "chosen": entry.chosen and plain(entry.chosen)[:255],
            "record": encode(entry),
        }
        for entry in entries
    ]
    with engine.begin() as db:
        db.execute(_TABLE.insert(), rows)


def _decode(row: sa.RowMapping) -> Entry:
    ids = row["request_id"], row["resource_id"]
    entry = Entry(row["created_at"], row["operation"], *ids, {}, row["chosen"], scheduler=row["scheduler"])
    try:
        data = json.loads(row["record"])
        if data["format"] == FORMAT:
            facts = {name: data[name] for name in ("request", "cause", "code")}
            record = Record.from_json(data) if "stages" in data else None
            return replace(entry, **facts, record=record, hints=tuple(data["hints"]))
    except (ValueError, LookupError, TypeError):
        pass
    return replace(entry, cause="the record is damaged, or from a newer release", code="unreadable_record")


def _newest(db: sa.Connection, where: sa.ColumnElement[bool], limit: int) -> list[Entry]:
    rows = (
        db.execute(sa.select(_TABLE).where(where).order_by(_TABLE.c.id.desc()).limit(limit)).mappings().all()
    )
    # Replicas write in batches, so ids are only roughly in order of time.
    return sorted(map(_decode, reversed(rows)), key=lambda entry: entry.at)


def ids_starting(db: sa.Connection, prefix: str, limit: int) -> list[str]:
    """Return up to `limit` resource and request ids with this prefix, sorted so an exact match is first."""
    prefix = _as_ascii(prefix, 64) or ""
    queries = (
        sa.select(column).where(column.startswith(prefix, autoescape=True)).distinct().order_by(column)
        for column in _IDS
    )
    return sorted({id_ for query in queries for id_ in db.scalars(query.limit(limit))})[:limit]


def about(db: sa.Connection, identifier: str, limit: int) -> list[Entry]:
    """Return the latest decisions for a resource or request id, oldest first."""
    return _newest(db, sa.or_(*(column == identifier for column in _IDS)), limit)


def of_project(db: sa.Connection, project_id: str, limit: int) -> list[Entry]:
    """Return a project's latest decisions, oldest first. This reads the table until it has found them."""
    text = json.dumps({"project_id": project_id}, separators=(",", ":"))[1:-1]
    found = _newest(db, _TABLE.c.record.contains(text, autoescape=True), limit)
    # A tenant's extra spec may have that name too.
    return [entry for entry in found if entry.request.get("project_id") == project_id]


def refusals(db: sa.Connection, since: datetime, limit: int) -> list[Entry]:
    """Return the latest decisions that chose no host, oldest first."""
    return _newest(db, _TABLE.c.chosen.is_(None) & (_TABLE.c.created_at >= since), limit)


def tally(db: sa.Connection, since: datetime) -> tuple[int, int]:
    """Return the numbers of requests placed and refused since the given time."""
    counts = sa.select(sa.func.count(_TABLE.c.chosen), sa.func.count()).where(_TABLE.c.created_at >= since)
    placed, total = db.execute(counts).one()
    return placed, total - placed


def prune(engine: sa.Engine, now: datetime, max_age: int, max_count: int) -> None:
    delete_in_steps(engine, _TABLE, _TABLE.c.id, _TABLE.c.created_at < now - timedelta(seconds=max_age))
    with engine.begin() as db:
        newest_excess = db.scalar(
            sa.select(_TABLE.c.id).order_by(_TABLE.c.id.desc()).offset(max_count).limit(1)
        )
    if newest_excess is not None:
        delete_in_steps(engine, _TABLE, _TABLE.c.id, _TABLE.c.id <= newest_excess)
