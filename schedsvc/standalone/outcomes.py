"""The table that stores where each volume, server or network was placed, or why it was not."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime

import sqlalchemy as sa

from schedsvc.store import schema
from schedsvc.store.batches import chunks, delete_in_steps

PLACED, DONE, DELEGATED, FAULT = "placed", "done", "delegated", "fault"
OFFERED = "offered"  # Sent to a child zone, which has not accepted it yet.

_TABLE = schema.requests
_HAS_ID = _TABLE.c.id.in_(sa.bindparam("ids", expanding=True))
_FIND = sa.select(_TABLE.c.id, _TABLE.c.state, _TABLE.c.detail).where(_HAS_ID)
_DELETE = _TABLE.delete().where(_HAS_ID)
_INSERT = _TABLE.insert()


@dataclass(frozen=True, slots=True)
class Row:
    id: str
    state: str
    message_id: str  # The message that last scheduled the resource.
    topic: str | None = None
    request: Mapping[str, object] | None = None
    host: str | None = None
    terms: Mapping[str, object] = field(default_factory=dict)
    zone: str | None = None
    tried: Sequence[str] = ()  # The pool or node of each attempt, ending with the current one.
    set_backends: Sequence[str] = ()
    fault: Mapping[str, str] | None = None

    def outcome(self) -> dict[str, object]:
        """Return the row in the form that the RPC API returns to callers."""
        state = DELEGATED if self.state == OFFERED else self.state
        common = {"id": self.id, "state": state, "topic": self.topic, "attempts": len(self.tried)}
        return {**common, "host": self.host, **self.terms, "zone": self.zone, "fault": self.fault}


def _decode_row(row_id: str, state: str, detail: str) -> Row:
    """Build a `Row`, ignoring any fields that a replica of a later release has added."""
    return Row(row_id, state, **{key: v for key, v in json.loads(detail).items() if key in Row.__slots__})


def find(db: sa.Connection, ids: Sequence[str]) -> dict[str, Row]:
    return {row.id: _decode_row(*row) for chunk in chunks(ids) for row in db.execute(_FIND, {"ids": chunk})}


def forget(db: sa.Connection, ids: Sequence[str]) -> None:
    for chunk in chunks(ids):
        db.execute(_DELETE, {"ids": chunk})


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
