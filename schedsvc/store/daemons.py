"""Track the running schedsvc daemons. The services table cannot, since the stock scheduler writes it too."""

import json
import threading
import uuid
from datetime import timedelta

import sqlalchemy as sa

from schedsvc.store import journal, schema
from schedsvc.store.database import utcnow

HEARTBEAT_SECONDS = 10
DOWN_AFTER = timedelta(seconds=3 * HEARTBEAT_SECONDS)

# Heartbeats go in the journal, which every release already prunes, so they need no table of their own.
_EVENT = "daemon running"


class Heartbeat:
    def __init__(self, engine: sa.Engine, host: str) -> None:
        self._engine = engine
        self._host = host
        self._id = uuid.uuid4().hex  # Replicas may share one `host`.
        self._lock = threading.Lock()
        self._stopped = False

    def beat(self) -> None:
        with self._lock:
            if not self._stopped:
                with self._engine.begin() as db:
                    journal.note(db, self._id, _EVENT, utcnow(), self._host)

    def stop(self) -> None:
        with self._lock, self._engine.begin() as db:
            self._stopped = True
            journal.forget(db, [self._id], _EVENT)


def running(db: sa.Connection) -> set[str]:
    """Return the `host` of every daemon that has a recent heartbeat and has not stopped."""
    row = schema.journal.c
    recent = sa.select(row.detail).where(row.created_at > utcnow() - DOWN_AFTER, row.event == _EVENT)
    return set(map(json.loads, db.scalars(recent)))
