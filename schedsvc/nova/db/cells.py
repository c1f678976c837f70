"""Track Nova's cells, and whether each cell's database is responding."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.config import compute
from schedsvc.config.loading import ConfigError
from schedsvc.engine.text import plain
from schedsvc.nova.db import cell_urls, reads
from schedsvc.nova.db.liveness import Liveness
from schedsvc.nova.db.nodes import Nodes
from schedsvc.nova.db.tables import cell_mappings
from schedsvc.service.dependencies import Dependency
from schedsvc.service.shared_read import SharedRead
from schedsvc.service.threads import in_background
from schedsvc.store import database

LOG = logging.getLogger(__name__)

T = TypeVar("T")

CELL0 = "00000000-0000-0000-0000-000000000000"
QUICK_LISTING_SECONDS = 0.02
LARGE_CELL = 100
"""From this many nodes, listing a cell takes long enough that calls leave it to the background."""

_PROBE_INTERVAL, _SLOW_PROBE_INTERVAL = 1.0, 10.0
_PROBE_TIMEOUT = 2.0
_MAX_QUICK_PROBES = 4
# Requests refresh a cell's node list, but refreshing may take at most this fraction of the time.
_MAX_REFRESH_FRACTION = 1 / 20
_MAX_LARGE_REFRESH_FRACTION = 1 / 50
_MIN_REFRESH_INTERVAL = 1.0


class Cell:
    def __init__(
        self, row: sa.RowMapping, conf: cfg.ConfigOpts, liveness: Liveness, waits: Dependency
    ) -> None:
        self.id: int = row["id"]
        self.uuid: str = row["uuid"]
        self.name = plain(row["name"] or row["uuid"])
        self.address: str = row["database_connection"]
        self.disabled = bool(row["disabled"])
        self.timeout: float = conf.schedsvc.cell_timeout
        self.waits = waits
        url = cell_urls.expand(self.address or "?", conf.database.connection)
        self.engine = reads.pooled_engine(conf, "database", url)
        # Probes bypass the connection pool, so that they do not queue behind the slow reads that they check.
        self._probe_engine = database.connect(conf, url=url, pool={"poolclass": sa.NullPool})
        self.nodes = Nodes(self.uuid, liveness, compute.default_ratios(conf))
        self.listing = SharedRead(f"cell {self.name}", partial(self._read, self.nodes.read))
        self.unresponsive = False
        """The cell's database does not respond even to a trivial query."""
        self.failing_since: float | None = None
        """When reads of the cell began to fail, or None if they succeed."""
        self.recovered_at = -math.inf
        self._succeeded_at = -math.inf
        self._change_expected = False
        self._probes: list[tuple[float, Future[None]]] = []
        self._probed_at = -math.inf
        self._lock = threading.Lock()

    @property
    def answering(self) -> bool:
        return not self.unresponsive and self.failing_since is None

    @property
    def is_large(self) -> bool:
        return len(self.nodes) >= LARGE_CELL

    def ask(self, work: Callable[[sa.Connection], T]) -> Future[T]:
        return in_background(f"cell {self.name}", partial(self._read, work))

    def _read(self, work: Callable[[sa.Connection], T]) -> T:
        try:
            result = reads.read(self.engine, work)
        except sa.exc.DBAPIError as error:
            with self._lock:
                self._log_failure(database.brief(error))
                self.failing_since = self.failing_since or time.monotonic()
            raise
        self._record_success()
        return result

    def _log_failure(self, reason: str) -> None:
        if self.answering:
            LOG.error(
                "Cannot read the database of cell %s: %s. Requests will use other cells if they can, "
                "and otherwise wait for up to %g s",
                self.name,
                reason,
                self.timeout,
            )

    def _record_success(self) -> None:
        with self._lock:
            self._succeeded_at = time.monotonic()
            if not self.answering:
                LOG.info("The database of cell %s is available again", self.name)
                self.unresponsive, self.failing_since, self.recovered_at = False, None, self._succeeded_at

    def expect_change(self) -> None:
        self._change_expected = True

    def refresh_nodes_if_due(self) -> Future[None] | None:
        """Refresh the node list if that is due. Return the refresh only if it is likely to finish soon."""
        listing, now = self.listing, time.monotonic()
        min_pause = 0 if self._change_expected else _MIN_REFRESH_INTERVAL
        fraction = _MAX_LARGE_REFRESH_FRACTION if self.is_large else _MAX_REFRESH_FRACTION
        pause = max(listing.took / fraction, min_pause)
        if listing.busy or self.unresponsive or now < listing.began + pause:
            return None
        self._change_expected = False
        started = listing.since(now)
        return started if listing.took < QUICK_LISTING_SECONDS else None

    def probe(self) -> None:
        """Send a trivial query, to tell an unresponsive database from a slow read. Call it repeatedly."""
        with self._lock:
            now = time.monotonic()
            self._probes = [(began, probe) for began, probe in self._probes if not probe.done()]
            if any(self._succeeded_at < began < now - _PROBE_TIMEOUT for began, _ in self._probes):
                self._log_failure("it does not respond")
                self.unresponsive = True
            # A probe can hang on a dead connection for minutes, so new ones never stop altogether.
            interval = _PROBE_INTERVAL if len(self._probes) < _MAX_QUICK_PROBES else _SLOW_PROBE_INTERVAL
            if now > self._probed_at + interval:
                self._probed_at = now
                self._probes.append((now, in_background(f"cell {self.name}", self._run_probe)))

    def _run_probe(self) -> None:
        with self._probe_engine.connect() as db:
            db.execute(sa.select(1))
        self._record_success()


class Cells:
    def __init__(self, conf: cfg.ConfigOpts, api: sa.Engine, liveness: Liveness) -> None:
        self.by_uuid: Mapping[str, Cell] = {}
        """Every cell except cell0. The mapping is replaced on each read, never modified."""
        self.cell0_id: int | None = None
        self.mappings = SharedRead("cell mappings", partial(reads.read, api, self._read))
        self.waits = Dependency("cells", "a cell's database")
        self._conf = conf
        self._liveness = liveness
        self._unusable: set[str] = set()

    def all(self) -> list[Cell]:
        return list(self.by_uuid.values())

    def _read(self, db: sa.Connection) -> None:
        cells = {}
        for row in db.execute(sa.select(cell_mappings).order_by(cell_mappings.c.id)).mappings():
            cell = self.by_uuid.get(row["uuid"])
            if row["uuid"] == CELL0:
                self.cell0_id = row["id"]
            elif cell := cell if cell and cell.address == row["database_connection"] else self._open(row):
                cell.disabled = bool(row["disabled"])
                cells[cell.uuid] = cell
        for removed in set(self.by_uuid.values()) - set(cells.values()):
            removed.engine.dispose()
        self.by_uuid = cells

    def _open(self, row: sa.RowMapping) -> Cell | None:
        try:
            return Cell(row, self._conf, self._liveness, self.waits)
        except ConfigError:
            if row["uuid"] not in self._unusable:
                LOG.error("Excluding cell %s: database_connection is not a usable URL", plain(row["uuid"]))
            self._unusable.add(row["uuid"])
            return None
