"""The cells, and asking them all at once without waiting long for one that is silent."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

import sqlalchemy as sa
from oslo_config import cfg
from oslo_utils.netutils import parse_host_port

from schedsvc.config import compute
from schedsvc.config.loading import ConfigError
from schedsvc.daemon.background import in_background
from schedsvc.engine.text import plain
from schedsvc.nova import reads
from schedsvc.nova.latest import Latest
from schedsvc.nova.liveness import Liveness
from schedsvc.nova.nodes import Nodes
from schedsvc.nova.tables import cell_mappings
from schedsvc.store import database

LOG = logging.getLogger(__name__)

T = TypeVar("T")

CELL0 = "00000000-0000-0000-0000-000000000000"

_PROBE_AFTER = 1.0
_PROBE_PATIENCE = 2.0
_LONGEST_READ = 60.0
_MOST_PROBES = 4
# A cell is listed again when a request comes, but for no more than this share of the time.
_DUTY = 1 / 20
_QUIET_SECONDS = 1.0
_WORTH_WAITING = 0.02


def expand(template: str, base: str | None) -> str:
    """Fill `{hostname}` and its kin from `[database] connection`."""
    if not base or "{" not in template:
        return template
    parts = urlsplit(base)
    values: dict[str, Any] = {name: getattr(parts, name) for name in ("scheme", "query", "fragment")}
    values["path"] = parts.path.lstrip("/")
    locations = parts.netloc.split(",")
    for number, location in [("", locations[0]), *enumerate(locations, 1)]:
        account, _, address = location.rpartition("@")
        username, _, password = account.partition(":")
        hostname, port = parse_host_port(address)
        hostname = f"[{hostname}]" if hostname and ":" in hostname else hostname
        named = {"username": username, "password": password, "hostname": hostname, "port": port}
        values.update({f"{name}{number}": value or "" for name, value in named.items()})
    return (template if values["port"] else template.replace(":{port}", "")).format(**values)


class Cell:
    def __init__(self, row: sa.RowMapping, engine: sa.Engine, nodes: Nodes) -> None:
        self.id: int = row["id"]
        self.uuid: str = row["uuid"]
        self.name = plain(row["name"] or row["uuid"])
        self.address: str = row["database_connection"]
        self.disabled = bool(row["disabled"])
        self.engine = engine
        self.nodes = nodes
        self.listing = Latest(f"cell {self.name}", partial(reads.read, engine, nodes.read))
        self.silent = False
        self._hinted = False
        self._probes: list[tuple[float, Future[None]]] = []
        self._lock = threading.Lock()

    def ask(self, work: Callable[[sa.Connection], T]) -> Future[T]:
        return in_background(f"cell {self.name}", partial(reads.read, self.engine, work))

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
        return started if listing.took < _WORTH_WAITING else None

    def probe(self) -> Future[None]:
        """A trivial query, to tell a silent database from a slow read. Its success ends a silence."""

        def answer(db: sa.Connection) -> None:
            db.execute(sa.select(1))
            if self.silent:
                LOG.info("Cell %s answers again", self.name)
            self.silent = False

        with self._lock:
            now = time.monotonic()
            self._probes = [(began, probe) for began, probe in self._probes if not probe.done()]
            if not self._probes or (
                len(self._probes) < _MOST_PROBES and now > self._probes[-1][0] + _PROBE_PATIENCE
            ):
                self._probes.append((now, self.ask(answer)))
            return self._probes[-1][1]


@dataclass(slots=True)
class Replies(Generic[T]):
    results: dict[Cell, T] = field(default_factory=dict)
    failures: dict[Cell, str] = field(default_factory=dict)


def ask_all(cells: Iterable[Cell], start: Callable[[Cell], Future[T]]) -> Replies[T]:
    replies: Replies[T] = Replies()
    pending: dict[Future[T], Cell] = {}
    for cell in cells:
        if cell.silent:
            cell.probe()
            replies.failures[cell] = "its database does not answer"
        else:
            pending[start(cell)] = cell
    deadline = time.monotonic() + _LONGEST_READ
    while pending:
        for future in wait(pending, _PROBE_AFTER).done:
            cell = pending.pop(future)
            if (error := future.exception()) is None:
                replies.results[cell] = future.result()
            else:
                replies.failures[cell] = database.brief(error)
        probes = {future: cell.probe() for future, cell in pending.items()}
        wait(probes.values(), _PROBE_PATIENCE)
        for future, probe in probes.items():
            if not future.done() and (not probe.done() or time.monotonic() > deadline):
                cell = pending.pop(future)
                if not cell.silent:
                    LOG.error("Leaving out cell %s until its database answers", cell.name)
                cell.silent = True
                replies.failures[cell] = "its database does not answer"
    return replies


def list_nodes(cells: Iterable[Cell], since: float) -> Mapping[Cell, str]:
    """Make the cells' nodes at least that recent, and newer where that is cheap. Returns the failures."""
    replies = ask_all(cells, lambda cell: cell.listing.since(since))
    wait([started for cell in replies.results if (started := cell.list_again_if_due())], _WORTH_WAITING)
    return replies.failures


class Cells:
    def __init__(self, conf: cfg.ConfigOpts, api: sa.Engine, liveness: Liveness) -> None:
        self.by_uuid: Mapping[str, Cell] = {}
        """Without cell0. It is replaced, never changed."""
        self.cell0_id: int | None = None
        self.mappings = Latest("cell mappings", partial(reads.read, api, self._read))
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
            url = expand(row["database_connection"] or "?", self._conf.database.connection)
            engine = database.connect(self._conf, url=url)
        except (ConfigError, AttributeError, LookupError, ValueError):
            if row["uuid"] not in self._unusable:
                LOG.error(
                    "Leaving out cell %s: its database_connection is not a usable URL", plain(row["uuid"])
                )
            self._unusable.add(row["uuid"])
            return None
        return Cell(row, engine, Nodes(row["uuid"], self._liveness, compute.default_ratios(self._conf)))
