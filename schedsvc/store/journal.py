"""Record what happened to each message, so that a redelivery can be handled safely."""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from schedsvc.store import schema
from schedsvc.store.batches import chunks, delete_in_steps

REFUSED = "refused"
MAYBE_SENT = "maybe sent"
ANSWERED = "answered"
CRASHES = "crashes"
ASKED = "asked for a report"

_RETENTION = timedelta(days=7)
_TABLE = schema.journal
_ADD = _TABLE.insert()
_EVENTS = sa.select(_TABLE.c.event, _TABLE.c.detail).where(_TABLE.c.message_id == sa.bindparam("message"))


def note(db: sa.Connection, message_id: str, event: str, now: datetime, detail: object = None) -> None:
    """Record an event for a message, replacing any earlier record of the same event."""
    values = {"created_at": now, "detail": json.dumps(detail)}
    this_event = (_TABLE.c.message_id == message_id) & (_TABLE.c.event == event)
    if not db.execute(_TABLE.update().where(this_event).values(values)).rowcount:
        db.execute(_TABLE.insert().values(message_id=message_id, event=event, **values))


def add(db: sa.Connection, message_id: str, event: str, now: datetime) -> None:
    """Insert an event without first trying an update. The caller must know that it is new."""
    db.execute(_ADD, {"message_id": message_id, "event": event, "created_at": now, "detail": "null"})


def note_all(
    db: sa.Connection, message_ids: Sequence[str], event: str, now: datetime, detail: object = None
) -> None:
    forget(db, message_ids, event)
    values = {"event": event, "created_at": now, "detail": json.dumps(detail)}
    for ids in chunks(sorted(set(message_ids))):
        db.execute(_TABLE.insert(), [{"message_id": message_id, **values} for message_id in ids])


def forget(db: sa.Connection, message_ids: Sequence[str], event: str) -> None:
    for ids in chunks(message_ids):
        db.execute(_TABLE.delete().where(_TABLE.c.message_id.in_(ids), _TABLE.c.event == event))


def details(db: sa.Connection, message_ids: Sequence[str], event: str) -> dict[str, Any]:
    """Return the event's detail by message id, for those of the messages that have the event."""
    query = sa.select(_TABLE.c.message_id, _TABLE.c.detail).where(_TABLE.c.event == event)
    return {
        message_id: json.loads(detail)
        for ids in chunks(message_ids)
        for message_id, detail in db.execute(query.where(_TABLE.c.message_id.in_(ids)))
    }


def events(db: sa.Connection, message_id: str) -> dict[str, Any]:
    return {event: json.loads(detail) for event, detail in db.execute(_EVENTS, {"message": message_id})}


def prune(engine: sa.Engine, now: datetime) -> None:
    delete_in_steps(engine, _TABLE, _TABLE.c.message_id, _TABLE.c.created_at < now - _RETENTION)
