"""One batch's transaction, and what its requests share."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import sqlalchemy as sa

from schedsvc.service.recorder import Recorder
from schedsvc.standalone.state import State
from schedsvc.standalone.zones import ChildZone
from schedsvc.store.database import utcnow


@dataclass
class Shared:
    """The state and the clients that belong to no transaction. Nothing here blocks."""

    recorder: Recorder
    zones: Mapping[str, ChildZone]
    ask_for_report: Callable[[str, str], None]
    """It takes the topic and the host."""
    outage_began: float = field(default_factory=time.monotonic)
    """When we started, or else when the last report arrived before the broker went away."""
    outage_ended: float = field(default_factory=time.monotonic)
    """When reports last could not have reached us: at start, or while the broker was away."""
    last_report_arrived: float = 0
    """When the latest fanout report arrived."""
    last_report_applied: float = 0
    reports_requested: dict[tuple[str, str], datetime] = field(default_factory=dict)

    def note_no_broker(self) -> None:
        self.outage_began = max(self.outage_began, self.last_report_arrived)
        self.outage_ended = time.monotonic()


class Cycle:
    def __init__(self, state: State, shared: Shared, db: sa.Connection) -> None:
        self.state = state
        self.shared = shared
        self.settings = state.settings
        self.claims = state.ledger.claims
        self.db = db
        self.now = utcnow()

    def hosts_may_be_reconnecting(self, topic: str) -> bool:
        """Return whether a host counts as down only since the broker went away, and may yet report."""
        now, down_time = time.monotonic(), self.settings.down_time
        if now > self.shared.outage_ended + down_time.total_seconds():
            return False
        outage_began = self.now - timedelta(seconds=now - self.shared.outage_began)
        reports = self.state.reports[topic].values()
        return any(outage_began <= received_at + down_time < self.now for _, received_at in reports)


@contextmanager
def begin(state: State, shared: Shared) -> Iterator[Cycle]:
    with state.ledger.transaction() as db:
        yield Cycle(state, shared, db)
