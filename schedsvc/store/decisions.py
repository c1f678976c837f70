"""The stored records of decisions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from schedsvc.engine.record import Record
from schedsvc.engine.text import plain
from schedsvc.store import schema
from schedsvc.store.batches import delete_in_steps

FORMAT = 1

_TABLE = schema.decisions


@dataclass(frozen=True, slots=True)
class Entry:
    at: datetime
    operation: str
    request_id: str | None
    resource_id: str | None
    request: Mapping[str, Any]
    """A few bounded facts about what was asked for."""
    chosen: str | None
    cause: str | None = None
    record: Record | None = None


def _fitted(text: str | None, width: int) -> str | None:
    return text and plain(text).encode("ascii", "backslashreplace").decode()[:width]


def write(engine: sa.Engine, scheduler: str, entries: Sequence[Entry]) -> None:
    rows = [
        {
            "created_at": entry.at,
            "scheduler": scheduler,
            "request_id": _fitted(entry.request_id, 64),
            "resource_id": _fitted(entry.resource_id, 64),
            "operation": entry.operation,
            "chosen": entry.chosen,
            "record": json.dumps(
                {
                    "format": FORMAT,
                    "request": entry.request,
                    "cause": entry.cause,
                    **(entry.record.as_json() if entry.record else {}),
                },
                separators=(",", ":"),
            ),
        }
        for entry in entries
    ]
    with engine.begin() as db:
        db.execute(_TABLE.insert(), rows)


def prune(engine: sa.Engine, now: datetime, max_age: int, max_count: int) -> None:
    delete_in_steps(engine, _TABLE, _TABLE.c.id, _TABLE.c.created_at < now - timedelta(seconds=max_age))
    with engine.begin() as db:
        newest_excess = db.scalar(
            sa.select(_TABLE.c.id).order_by(_TABLE.c.id.desc()).offset(max_count).limit(1)
        )
    if newest_excess is not None:
        delete_in_steps(engine, _TABLE, _TABLE.c.id, _TABLE.c.id <= newest_excess)
