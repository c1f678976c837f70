"""The cached pools, reports and claims. Only the scheduling thread uses them."""

import time
from collections.abc import Mapping
from concurrent.futures import Future
from datetime import datetime, timedelta
from typing import Any, Protocol

import sqlalchemy as sa
from oslo_config import cfg
from oslo_context.context import RequestContext

from schedsvc.cinder.capacity_events import CapacityEvents
from schedsvc.cinder.db.heartbeat import Heartbeat
from schedsvc.cinder.db.services import ServiceCache
from schedsvc.cinder.probes import QueueProbes
from schedsvc.cinder.settings import Settings
from schedsvc.cinder.wire import Pins
from schedsvc.engine.entry import Entry
from schedsvc.rpc.messages import Message
from schedsvc.service.waiting import REPORT_OR_CLAIM, Wait
from schedsvc.store.database import utcnow
from schedsvc.store.ledger import Ledger
from schedsvc.volume.pool_cache import PoolCache
from schedsvc.volume.reports import Report

GIGABYTES = "gb"

_SERVICE_CHECK_SECONDS = 1


class Publisher(Protocol):
    """Sends messages and records outside the transaction. No method blocks."""

    @property
    def notifying(self) -> bool: ...

    def notify(
        self, who: RequestContext, priority: str, source: str, event: str, payload: Mapping[str, Any]
    ) -> None: ...

    def ask_for_report(self, topic: str, server: str) -> None: ...

    def call_backend(self, topic: str, server: str) -> Future[object]: ...

    def record(self, message: Message, subject: str, entry: Entry) -> None: ...


class State:
    def __init__(
        self, conf: cfg.ConfigOpts, settings: Settings, engine: sa.Engine, publisher: Publisher
    ) -> None:
        self.settings = settings
        self.publisher = publisher
        self.pool_cache = PoolCache(settings.default_ratio)
        self.service_cache = ServiceCache(self.pool_cache)
        self.backup_reports: dict[str, Mapping[str, Any]] = {}
        self.capacity_events = CapacityEvents()
        self.heartbeat = Heartbeat(conf)
        self.service_id: int | None = None
        self.pins = Pins()
        self.queue_probes = QueueProbes(lambda name: publisher.call_backend(*self.pins.volume_target(name)))
        self.serving_since = time.monotonic()
        not_before = utcnow() - timedelta(seconds=conf.schedsvc.report_max_age)
        self.ledger = Ledger(engine, self._on_report, self._on_totals, not_before)

    def reconfigure(self, settings: Settings) -> None:
        self.settings = settings
        self.pool_cache.set_default_ratio(settings.default_ratio)

    def just_started(self, seconds: float) -> bool:
        return time.monotonic() < self.serving_since + seconds

    def wait_for_first_reports(self, seconds: float) -> Wait:
        """Wait until that long after start. A backend may go down meanwhile, which no report announces."""
        remaining = self.serving_since + seconds - time.monotonic()
        return Wait(min(remaining, _SERVICE_CHECK_SECONDS), ledger=REPORT_OR_CLAIM)

    def report_times(self) -> list[tuple[str, str, datetime]]:
        """Return when each backend last reported. Any thread may call this."""
        times = {name: self.ledger.reports.received_at("volume", name) for name in self.pool_cache.backends()}
        return [("volume", name, at) for name, at in times.items() if at is not None]

    def _on_report(self, service: str, backend: str, capabilities: object, stamp: datetime | None) -> None:
        if service == "volume":
            self.pool_cache.set_report(backend, Report(capabilities, stamp) if stamp else None)
            self.capacity_events.note_report(backend, capabilities)
        elif service == "backup":
            self.backup_reports[backend] = capabilities if isinstance(capabilities, dict) else {}

    def _on_totals(self, service: str, pool: str, totals: Mapping[str, int]) -> None:
        if service == "volume":
            self.pool_cache.set_claimed(pool, totals.get(GIGABYTES, 0))
