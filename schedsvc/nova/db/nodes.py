"""One cell's compute nodes. A narrow listing finds the rows that changed, and only those are read whole."""

import logging
import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from schedsvc.compute import reading
from schedsvc.compute.host import ComputeService, Host, host_name
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.text import plain
from schedsvc.nova import wire
from schedsvc.nova.db.liveness import Liveness
from schedsvc.nova.db.tables import compute_nodes, live, services
from schedsvc.store.batches import chunks
from schedsvc.store.database import utcnow

LOG = logging.getLogger(__name__)

# `updated_at` counts whole seconds, so a row may change again under the same stamp for this long.
_STAMP_SECONDS = 1.0

_NODE, _SERVICE = compute_nodes.c, services.c
_MARKS = ("updated_at", "vcpus_used", "free_ram_mb", "free_disk_gb")
_IS_COMPUTE = sa.and_(_SERVICE.binary == wire.COMPUTE, live(services))
_OF_SERVICE = ("disabled", "disabled_reason", "forced_down", "last_seen_up", "created_at", "version")
_LISTING = (
    sa.select(
        *(_NODE[name] for name in ("id", "host", *_MARKS)),
        *(_SERVICE[name] for name in _OF_SERVICE),
        _SERVICE.id.label("service_id"),
    )
    .select_from(compute_nodes.outerjoin(services, sa.and_(_SERVICE.host == _NODE.host, _IS_COMPUTE)))
    .where(live(compute_nodes))
)
_LISTING_OF_SOME = _LISTING.where(_NODE.id.in_(sa.bindparam("ids", expanding=True)))
_WHOLE = sa.select(compute_nodes).where(_NODE.id.in_(sa.bindparam("ids", expanding=True)))
_OLDEST = sa.select(sa.func.min(_SERVICE.version)).where(_IS_COMPUTE, _SERVICE.forced_down == sa.false())

# A cell's conductor has a row here, and no compute is ever newer than the control plane.
_NEWEST = sa.select(sa.func.max(_SERVICE.version)).where(_SERVICE.binary != wire.SCHEDULER, live(services))
_VERSIONS = sa.select(_OLDEST.scalar_subquery(), _NEWEST.scalar_subquery())

_NO_SERVICE = Rejection("no_service_row")
_SILENT = Rejection("no_report_yet")
NOT_STARTED = (_NO_SERVICE, _SILENT)
"""Why a node can be set aside with nothing wrong in its row."""


@dataclass(frozen=True, slots=True)
class Node:
    id: int
    name: str
    found: Host | Rejection
    """The host without its aggregates, or why it cannot be considered."""
    marks: tuple[Any, ...]
    read_at: float
    marks_seen_at: float
    settled: bool
    """Read whole at a time when the row could no longer change under these marks."""


class Nodes:
    """Safe from any thread. Of two reads of a node, the one that began later counts."""

    def __init__(self, cell: str, liveness: Liveness, ratios: Mapping[str, float]) -> None:
        self.oldest_version = 0
        """Of the computes."""
        self.newest_version = 0
        """Of all Nova's services."""
        self._cell = cell
        self._liveness = liveness
        self._ratios = ratios
        self._lock = threading.Lock()
        self._by_id: dict[int, Node] = {}
        self._id_by_name: dict[str, int] = {}
        self._changed: set[str] = set()

    def __len__(self) -> int:
        return len(self._by_id)

    def get(self, name: str) -> Node | None:
        return self._by_id.get(self._id_by_name.get(name, -1))

    def names(self) -> list[str]:
        return list(self._id_by_name)

    def hosts(self) -> list[Host]:
        return [node.found for node in list(self._by_id.values()) if isinstance(node.found, Host)]

    def take_changes(self) -> set[str]:
        """The names of the nodes that came, went or changed since the last call."""
        with self._lock:
            changed, self._changed = self._changed, set()
        return changed

    def read(self, db: sa.Connection, names: Collection[str] | None = None) -> None:
        """Those nodes, or all."""
        began, now = time.monotonic(), utcnow()
        if names is None:
            expected = list(self._by_id)
            rows = list(db.execute(_LISTING).mappings())
            self.oldest_version, self.newest_version = (each or 0 for each in db.execute(_VERSIONS).one())
        else:
            expected = [node.id for name in names if (node := self.get(name))]
            rows = [
                r for ids in chunks(expected) for r in db.execute(_LISTING_OF_SOME, {"ids": ids}).mappings()
            ]
        listed_at = time.monotonic()
        beating = self._liveness.beating("compute", rows, now)
        fresh: dict[int, Node | None] = dict.fromkeys(expected)
        stale = {}
        for row in rows:
            old, service = self._by_id.get(row["id"]), _service(row, beating)
            if old is None or service is None or not _still_good(old, row, began):
                stale[row["id"]] = row, service
            elif isinstance(old.found, Host):
                same = old.found.service == service
                fresh[old.id] = (
                    old if same else replace(old, found=replace(old.found, service=service), read_at=began)
                )
        for ids in chunks(list(stale)):
            for whole in db.execute(_WHOLE, {"ids": ids}).mappings():
                fresh[whole["id"]] = self._node(whole, *stale[whole["id"]], began, listed_at)
        with self._lock:
            for node_id, node in fresh.items():
                self._set(node_id, node, began)

    def _node(
        self,
        whole: sa.RowMapping,
        listed: sa.RowMapping,
        service: ComputeService | None,
        began: float,
        listed_at: float,
    ) -> Node:
        old, marks = self._by_id.get(whole["id"]), tuple(listed[name] for name in _MARKS)
        name = host_name(whole["host"] or "", whole["hypervisor_hostname"] or whole["host"] or "")
        found: Host | Rejection = _SILENT if service else _NO_SERVICE
        if service and whole["free_disk_gb"] is not None:
            try:
                found = reading.read_host(dict(whole), self._ratios, service, cell=self._cell)
            except reading.BadField as error:
                found = error.rejection
        if isinstance(found, Rejection) and (old is None or old.found != found):
            LOG.warning("Set aside %s until its row is mended: %s", plain(name), found)
        seen_at = old.marks_seen_at if old and old.marks == marks else listed_at
        stamp = marks[0]
        # The stamp is another machine's, so only a wide margin makes it old for certain.
        old_stamp = stamp is not None and utcnow() - stamp > self._liveness.down_time
        return Node(
            whole["id"], name, found, marks, began, seen_at, old_stamp or began > seen_at + _STAMP_SECONDS
        )

    def _set(self, node_id: int, node: Node | None, began: float) -> None:
        old = self._by_id.get(node_id)
        if old is node or (old is not None and old.read_at > began):
            return
        if old is not None and (node is None or node.name != old.name):
            del self._by_id[node_id]
            if self._id_by_name.get(old.name) == node_id:
                del self._id_by_name[old.name]
            self._changed.add(old.name)
        if node is not None:
            self._by_id[node_id], self._id_by_name[node.name] = node, node_id
            if old is None or old.found != node.found:
                self._changed.add(node.name)


def _still_good(old: Node, row: sa.RowMapping, began: float) -> bool:
    due = not old.settled and began > old.marks_seen_at + _STAMP_SECONDS
    return isinstance(old.found, Host) and not due and old.marks == tuple(row[name] for name in _MARKS)


def _service(row: sa.RowMapping, beating: set[str]) -> ComputeService | None:
    if row["service_id"] is None:
        return None
    alive, forced_down = row["host"] in beating, bool(row["forced_down"])
    return ComputeService(
        bool(row["disabled"]),
        row["disabled_reason"],
        forced_down,
        up=alive and not forced_down,
        last_seen=None if alive else row["last_seen_up"],
        version=row["version"] or 0,
    )
