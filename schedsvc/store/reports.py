"""Store each backend's latest capability report, and release the claims that it includes."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import sqlalchemy as sa

from schedsvc.store import report_text, schema
from schedsvc.store.claims import Claims

_CLOCK_TOLERANCE = timedelta(seconds=2)
_MAX_MESSAGE_IDS = 32
_MAX_SENDERS = 64

_TABLE = schema.reports
_BY_KEY = (_TABLE.c.service == sa.bindparam("of_service")) & (_TABLE.c.backend == sa.bindparam("of_backend"))
_NEWER = sa.select(_TABLE).where(_TABLE.c.version > sa.bindparam("since"))
_UPDATE = _TABLE.update().where(_BY_KEY)

ReportListener = Callable[[str, str, object, datetime | None], None]
"""Called with the service, backend, capabilities and timestamp. A timestamp of None removes the report."""


@dataclass(frozen=True, slots=True)
class Arrival:
    service: str
    backend: str
    sender: str
    """The service that sent the report. For a clustered backend, this is one member."""
    message_id: str
    capabilities: object
    stamp: datetime
    received_at: datetime
    overlap: timedelta = timedelta()
    """How long before sending its previous report the sender may have started to collect this one."""


@dataclass(frozen=True, slots=True)
class _ReportMetadata:
    stamp: datetime
    received_at: datetime
    message_ids: list[str] = field(default_factory=list)
    last_sent: dict[str, str] = field(default_factory=dict)
    """For each sender, the earlier of its latest report's timestamp and arrival time."""

    def supersedes(self, report: Arrival) -> bool:
        # Every replica receives each report, and only the first may store it.
        if report.message_id in self.message_ids:
            return True
        return report.stamp < self.stamp <= self.received_at + _CLOCK_TOLERANCE


class Reports:
    """The stored reports. Those received before `not_before` stay in the table but are ignored."""

    def __init__(self, listener: ReportListener, claims: Claims, not_before: datetime) -> None:
        self._listener = listener
        self._claims = claims
        self._not_before = not_before
        self._latest: dict[tuple[str, str], _ReportMetadata] = {}
        self._uncommitted: set[tuple[str, str]] = set()

    def received_at(self, service: str, backend: str) -> datetime | None:
        latest = self._latest.get((service, backend))
        return latest.received_at if latest else None

    def is_new(self, report: Arrival) -> bool:
        """Return False if the report is older than the stored one, or a replica has already stored it."""
        latest = self._latest.get((report.service, report.backend))
        return latest is None or not latest.supersedes(report)

    def accept(self, db: sa.Connection, version: int, report: Arrival) -> bool:
        """Store a report and release the claims that it must include. Return False if it is not new."""
        if not self.is_new(report):
            return False
        key = (report.service, report.backend)
        old = self._latest.get(key)
        capabilities, text = report_text.encode(db, report.backend, report.capabilities)
        last_sent = dict(old.last_sent) if old else {}
        previous = last_sent.pop(report.sender, None)
        last_sent[report.sender] = min(report.stamp, report.received_at).isoformat()
        latest = _ReportMetadata(
            report.stamp,
            report.received_at,
            [*(old.message_ids if old else ()), report.message_id][-_MAX_MESSAGE_IDS:],
            dict(list(last_sent.items())[-_MAX_SENDERS:]),
        )
        values = {
            "version": version,
            "stamp": latest.stamp,
            "received_at": latest.received_at,
            "capabilities": text,
            "history": json.dumps({"message_ids": latest.message_ids, "last_sent": latest.last_sent}),
        }
        self._uncommitted.add(key)
        if not db.execute(_UPDATE, {**values, "of_service": key[0], "of_backend": key[1]}).rowcount:
            db.execute(_TABLE.insert(), {**values, "service": key[0], "backend": key[1]})
        self._latest[key] = latest
        self._listener(*key, capabilities, report.stamp)
        if previous is not None:
            # A report is timestamped after its figures are collected, so its own timestamp proves nothing.
            # But collection began after this sender's previous report was sent, minus the overlap.
            collected_after = datetime.fromisoformat(previous) - report.overlap
            self._claims.release(
                c for c in self._claims.on_backend(*key) if c.finished_at and c.finished_at < collected_after
            )
        return True

    def load(self, db: sa.Connection, since: int | None) -> None:
        for row in db.execute(_NEWER, {"since": since or -1}).mappings():
            self._load_row(row)

    def reload_uncommitted(self, db: sa.Connection) -> None:
        """Reload from the table the reports that a failed transaction changed in memory."""
        for key in self._uncommitted:
            where = {"of_service": key[0], "of_backend": key[1]}
            stored = db.execute(sa.select(_TABLE).where(_BY_KEY), where).mappings().first()
            self._latest.pop(key, None)
            self._listener(*key, None, None)
            if stored is not None:
                self._load_row(stored)
        self._uncommitted.clear()

    def keep_changes(self) -> None:
        self._uncommitted.clear()

    def _load_row(self, row: sa.RowMapping) -> None:
        key = (row["service"], row["backend"])
        if row["received_at"] >= self._not_before:
            self._latest[key] = _ReportMetadata(
                row["stamp"], row["received_at"], **json.loads(row["history"])
            )
            self._listener(*key, report_text.decode(row["capabilities"]), row["stamp"])
