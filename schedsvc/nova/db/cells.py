"""The cells, and whether the database of each is answering."""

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

_PROBE_INTERVAL, _SLOW_PROBE_INTERVAL = 1.0, 10.0
_PROBE_PATIENCE = 2.0
_MOST_QUICK_PROBES = 4
# A cell is listed again when a request comes, but for no more than this share of the time.
_DUTY = 1 / 20
_QUIET_SECONDS = 1.0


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
        # A probe must not queue for a connection behind the slow reads that it is there to judge.
        self._probe_engine = database.connect(conf, url=url, pool={"poolclass": sa.NullPool})
        self.nodes = Nodes(self.uuid, liveness, compute.default_ratios(conf))
        self.listing = SharedRead(f"cell {self.name}", partial(self._read, self.nodes.read))
        self.silent = False
        """Its database does not answer even a trivial query."""
        self.failing_since: float | None = None
        """When its reads began to end in errors."""
        self.recovered_at = -math.inf
        self._answered_at = -math.inf
        self._hinted = False
        self._probes: list[tuple[float, Future[None]]] = []
        self._probed_at = -math.inf
        self._lock = threading.Lock()

    @property
    def answering(self) -> bool:
        return not self.silent and self.failing_since is None

    def ask(self, work: Callable[[sa.Connection], T]) -> Future[T]:
        return in_background(f"cell {self.name}", partial(self._read, work))

    def _read(self, work: Callable[[sa.Connection], T]) -> T:
        try:
            result = reads.read(self.engine, work)
        except sa.exc.DBAPIError as error:
            with self._lock:
                self._note_trouble(database.brief(error))
                self.failing_since = self.failing_since or time.monotonic()
            raise
        self._note_answer()
        return result

    def _note_trouble(self, why: str) -> None:
        if self.answering:
            LOG.error(
                "Cannot read the database of cell %s: %s. Requests that another cell can serve go there; "
                "the others wait for up to %g s",
                self.name,
                why,
                self.timeout,
            )

    def _note_answer(self) -> None:
        with self._lock:
            self._answered_at = time.monotonic()
            if not self.answering:
                LOG.info("The database of cell %s answers again", self.name)
                self.silent, self.failing_since, self.recovered_at = False, None, self._answered_at

    def expect_change(self) -> None:
        self._hinted = True

    def list_again_if_due(self) -> Future[None] | None:
        """The listing, if one was started and is likely to be done in a moment."""
        listing, now = self.listing, time.monotonic()
        pause = max(listing.took / _DUTY, 0 if self._hinted else _QUIET_SECONDS)
        if listing.busy or self.silent or now < listing.began + pause:
            return None
        self._hinted = False
        started = listing.since(now)
        return started if listing.took < QUICK_LISTING_SECONDS else None

    def probe(self) -> None:
        """Tell a silent database from a slow read, with a trivial query. Call it again and again."""
        with self._lock:
            now = time.monotonic()
            self._probes = [(began, probe) for began, probe in self._probes if not probe.done()]
            if any(self._answered_at < began < now - _PROBE_PATIENCE for began, _ in self._probes):
                self._note_trouble("it does not answer")
                self.silent = True
            # A probe can hang on a dead connection for minutes, so new ones never stop altogether.
            interval = _PROBE_INTERVAL if len(self._probes) < _MOST_QUICK_PROBES else _SLOW_PROBE_INTERVAL
            if now > self._probed_at + interval:
                self._probed_at = now
                self._probes.append((now, in_background(f"cell {self.name}", self._run_probe)))

    def _run_probe(self) -> None:
        with self._probe_engine.connect() as db:
            db.execute(sa.select(1))
        self._note_answer()


class Cells:
    def __init__(self, conf: cfg.ConfigOpts, api: sa.Engine, liveness: Liveness) -> None:
        self.by_uuid: Mapping[str, Cell] = {}
        """Without cell0. It is replaced, never changed."""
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
        for gone in set(self.by_uuid.values()) - set(cells.values()):
            gone.engine.dispose()
        self.by_uuid = cells

    def _open(self, row: sa.RowMapping) -> Cell | None:
        try:
            return Cell(row, self._conf, self._liveness, self.waits)
        except ConfigError:
            if row["uuid"] not in self._unusable:
                LOG.error(
                    "Leaving out cell %s: its database_connection is not a usable URL", plain(row["uuid"])
                )
            self._unusable.add(row["uuid"])
            return None
