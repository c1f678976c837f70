"""Where each volume, server or network went, or why it went nowhere."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from schedsvc.store import schema
from schedsvc.store.batches import chunks, delete_in_steps

PLACED, DONE, DELEGATED, FAULT = "placed", "done", "delegated", "fault"
OFFERED = "offered"
"""To a child zone, which has not yet taken it."""

_TABLE = schema.requests
_THESE = _TABLE.c.id.in_(sa.bindparam("ids", expanding=True))
_FIND = sa.select(_TABLE.c.id, _TABLE.c.state, _TABLE.c.detail).where(_THESE)
_DELETE = _TABLE.delete().where(_THESE)
_INSERT = _TABLE.insert()


@dataclass(frozen=True, slots=True)
class Row:
    id: str
    state: str
    message_id: str
    """Of the message that last decided it."""
    topic: str | None = None
    request: Mapping[str, Any] | None = None
    host: str | None = None
    terms: Mapping[str, Any] = field(default_factory=dict)
    zone: str | None = None
    tried: Sequence[str] = ()
    """The pool or node of each attempt, the current one last."""
    set_backends: Sequence[str] = ()
    fault: Mapping[str, str] | None = None

    def outcome(self) -> dict[str, Any]:
        """As the API gives it."""
        state = DELEGATED if self.state == OFFERED else self.state
        facts = {"id": self.id, "state": state, "topic": self.topic, "attempts": len(self.tried)}
        return {**facts, "host": self.host, **self.terms, "zone": self.zone, "fault": self.fault}


def _row(row_id: str, state: str, detail: str) -> Row:
    """A replica of a later release may have written more."""
    return Row(row_id, state, **{key: v for key, v in json.loads(detail).items() if key in Row.__slots__})


def find(db: sa.Connection, ids: Sequence[str]) -> dict[str, Row]:
    return {row.id: _row(*row) for some in chunks(ids) for row in db.execute(_FIND, {"ids": some})}


def forget(db: sa.Connection, ids: Sequence[str]) -> None:
    for some in chunks(ids):
        db.execute(_DELETE, {"ids": some})


def save(db: sa.Connection, rows: Sequence[Row], now: datetime, replacing: bool = True) -> None:
    if replacing:
        forget(db, [row.id for row in rows])
    values = []
    for row in rows:
        detail = asdict(row)
        del detail["id"], detail["state"]
        values.append({"id": row.id, "state": row.state, "updated_at": now, "detail": json.dumps(detail)})
    if values:
        db.execute(_INSERT, values)


def prune(engine: sa.Engine, before: datetime) -> None:
    delete_in_steps(engine, _TABLE, _TABLE.c.id, _TABLE.c.updated_at < before)
