"""The thread-safe clients of Nova's databases, Placement and Neutron. Each connects on first use."""

import time
from collections.abc import Callable
from typing import TypeVar

import tenacity
from oslo_config import cfg
from sqlalchemy import exc

from schedsvc.nova.db import liveness, reads
from schedsvc.nova.db.aggregates import AggregateReader
from schedsvc.nova.db.cells import Cells
from schedsvc.nova.db.servers import Servers
from schedsvc.nova.neutron import Neutron
from schedsvc.nova.placement.cache import CandidateCache
from schedsvc.nova.placement.client import Placement
from schedsvc.nova.placement.provider_cache import ProviderCache
from schedsvc.service import metrics
from schedsvc.store import database

T = TypeVar("T")

_HEARTBEATS_TO_RECOVER = 3
_OUTAGE_PAUSE = tenacity.wait_fixed(0.5)


def _may_pass(error: BaseException) -> bool:
    return database.may_pass(error) or isinstance(error, exc.TimeoutError)


class NovaClients:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.api = reads.pooled_engine(conf, "api_database")
        self.liveness = liveness.from_options(conf)
        self.cells = Cells(conf, self.api, self.liveness)
        self.aggregates = AggregateReader(self.api).latest
        self.servers = Servers(self.api, self.cells)
        self.placement = Placement(conf)
        self.providers = ProviderCache(self.placement)
        self.candidates = CandidateCache(self.placement)
        self.neutron = Neutron(conf, self.placement)
        self._recovery_seconds = _HEARTBEATS_TO_RECOVER * conf.report_interval
        self._recovered_at = 0.0

    def retrying(self, work: Callable[[], T], check_interrupted: Callable[[], None]) -> T:
        """Repeat the work while the API database is away or busy, until `check_interrupted` raises."""
        outages = []

        def attempt() -> T:
            check_interrupted()
            return work()

        def report(_: int, error: BaseException) -> None:
            if database.is_disconnect(error):
                metrics.VITALS.database.failed(database.brief(error))
                self.note_outage()
                outages.append(True)

        result = database.retrying(_may_pass, _OUTAGE_PAUSE, on_error=report)(attempt)
        if outages:
            metrics.VITALS.database.answered()
        return result

    def note_outage(self) -> None:
        self._recovered_at = time.monotonic() + self._recovery_seconds

    @property
    def recovering(self) -> bool:
        """After a database outage, computes look down until their next heartbeat, and Placement may lag."""
        now = time.monotonic()
        recovered = (cell for cell in self.cells.all() if now < cell.recovered_at + self._recovery_seconds)
        services = (host.service for cell in recovered for host in cell.nodes.hosts())
        return now < self._recovered_at or any(not (each.up or each.forced_down) for each in services)
