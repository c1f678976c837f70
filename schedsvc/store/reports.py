"""Each backend's latest capability report."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import sqlalchemy as sa

from schedsvc.store import report_text, schema
from schedsvc.store.claims import Claims

_CLOCK_TOLERANCE = timedelta(seconds=2)
_IDS_REMEMBERED = 32
_SENDERS_REMEMBERED = 64

_TABLE = schema.reports
_ONE = (_TABLE.c.service == sa.bindparam("of_service")) & (_TABLE.c.backend == sa.bindparam("of_backend"))
_NEWER = sa.select(_TABLE).where(_TABLE.c.version > sa.bindparam("since"))
_UPDATE = _TABLE.update().where(_ONE)

ReportListener = Callable[[str, str, object, datetime | None], None]
"""Told the service, the backend, its capabilities and their stamp. No stamp means no report."""


@dataclass(frozen=True, slots=True)
class Arrival:
    service: str
    backend: str
    sender: str
    """One member, where the backend is a cluster."""
    message_id: str
    capabilities: object
    stamp: datetime
    received_at: datetime
    overlap: timedelta = timedelta()
    """How long before the sender's previous report left the gathering for this one may have begun."""


@dataclass(frozen=True, slots=True)
class _Head:
    stamp: datetime
    received_at: datetime
    message_ids: list[str] = field(default_factory=list)
    last_sent: dict[str, str] = field(default_factory=dict)
    """By sender, a time at or before which its latest report was sent."""

    def supersedes(self, arrival: Arrival) -> bool:
        # Every replica hears each report, and only the first may count it.
        if arrival.message_id in self.message_ids:
            return True
        return arrival.stamp < self.stamp <= self.received_at + _CLOCK_TOLERANCE


class Reports:
    """Reports received before `not_before` are left in the table and not believed."""

    def __init__(self, listener: ReportListener, claims: Claims, not_before: datetime) -> None:
        self._listener = listener
        self._claims = claims
        self._not_before = not_before
        self._heads: dict[tuple[str, str], _Head] = {}
        self._uncommitted: set[tuple[str, str]] = set()

    def received_at(self, service: str, backend: str) -> datetime | None:
        head = self._heads.get((service, backend))
        return head.received_at if head else None

    def is_new(self, arrival: Arrival) -> bool:
        """False for a report that is older than the stored one, or that a replica has stored already."""
        head = self._heads.get((arrival.service, arrival.backend))
        return head is None or not head.supersedes(arrival)

    def accept(self, db: sa.Connection, version: int, arrival: Arrival) -> bool:
        """Store a report and release the claims that it surely includes. False for an old or repeated one."""
        if not self.is_new(arrival):
            return False
        key = (arrival.service, arrival.backend)
        old = self._heads.get(key)
        capabilities, text = report_text.encode(db, arrival.backend, arrival.capabilities)
        last_sent = dict(old.last_sent) if old else {}
        previous = last_sent.pop(arrival.sender, None)
        last_sent[arrival.sender] = min(arrival.stamp, arrival.received_at).isoformat()
        head = _Head(
            arrival.stamp,
            arrival.received_at,
            [*(old.message_ids if old else ()), arrival.message_id][-_IDS_REMEMBERED:],
            dict(list(last_sent.items())[-_SENDERS_REMEMBERED:]),
        )
        values = {
            "version": version,
            "stamp": head.stamp,
            "received_at": head.received_at,
            "capabilities": text,
            "history": json.dumps({"message_ids": head.message_ids, "last_sent": head.last_sent}),
        }
        self._uncommitted.add(key)
        if not db.execute(_UPDATE, {**values, "of_service": key[0], "of_backend": key[1]}).rowcount:
            db.execute(_TABLE.insert(), {**values, "service": key[0], "backend": key[1]})
        self._heads[key] = head
        self._listener(*key, capabilities, arrival.stamp)
        if previous is not None:
            # A report is stamped after its figures are gathered, so its own stamp proves nothing.
            # But the gathering began after the same sender's previous report had left, less the overlap.
            gathered_after = datetime.fromisoformat(previous) - arrival.overlap
            self._claims.release(
                c for c in self._claims.on_backend(*key) if c.finished_at and c.finished_at < gathered_after
            )
        return True

    def load(self, db: sa.Connection, since: int | None) -> None:
        for row in db.execute(_NEWER, {"since": since or -1}).mappings():
            self._take(row)

    def reload_uncommitted(self, db: sa.Connection) -> None:
        """After a failed transaction, go back to what the table holds."""
        for key in self._uncommitted:
            where = {"of_service": key[0], "of_backend": key[1]}
            stored = db.execute(sa.select(_TABLE).where(_ONE), where).mappings().first()
            self._heads.pop(key, None)
            self._listener(*key, None, None)
            if stored is not None:
                self._take(stored)
        self._uncommitted.clear()

    def keep_changes(self) -> None:
        self._uncommitted.clear()

    def _take(self, row: sa.RowMapping) -> None:
        key = (row["service"], row["backend"])
        if row["received_at"] >= self._not_before:
            self._heads[key] = _Head(row["stamp"], row["received_at"], **json.loads(row["history"]))
            self._listener(*key, report_text.decode(row["capabilities"]), row["stamp"])
