"""Which daemons are using our tables. A service row does not show that: stock writes the same one."""

import json
import threading
import uuid
from datetime import timedelta

import sqlalchemy as sa

from schedsvc.store import journal, schema
from schedsvc.store.database import utcnow

HEARTBEAT_SECONDS = 10
DOWN_AFTER = timedelta(seconds=3 * HEARTBEAT_SECONDS)

# Kept in the journal, which every release prunes, so that no schema change is needed.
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
    """The `host` of each daemon that has neither stopped nor been silent for long."""
    row = schema.journal.c
    recent = sa.select(row.detail).where(row.created_at > utcnow() - DOWN_AFTER, row.event == _EVENT)
    return set(map(json.loads, db.scalars(recent)))
