"""Cache one cell's compute nodes. A narrow query finds the changed rows, and only those are read in full."""

import logging
import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import sqlalchemy as sa

from schedsvc.compute import reading
from schedsvc.compute.host import ComputeService, Host, host_name
from schedsvc.engine import fields
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.text import plain
from schedsvc.nova import wire
from schedsvc.nova.db.liveness import Liveness
from schedsvc.nova.db.tables import compute_nodes, live, services
from schedsvc.store.batches import chunks
from schedsvc.store.database import utcnow

LOG = logging.getLogger(__name__)

# `updated_at` has whole seconds, so for this long a row can change again and keep the same timestamp.
_TIMESTAMP_RESOLUTION = 1.0

_NODE, _SERVICE = compute_nodes.c, services.c
_FINGERPRINT = ("updated_at", "vcpus_used", "free_ram_mb", "free_disk_gb")
_IS_COMPUTE = sa.and_(_SERVICE.binary == wire.COMPUTE, live(services))
_SERVICE_COLUMNS = ("disabled", "disabled_reason", "forced_down", "last_seen_up", "created_at", "version")
_LISTING = (
    sa.select(
        *(_NODE[name] for name in ("id", "host", *_FINGERPRINT)),
        *(_SERVICE[name] for name in _SERVICE_COLUMNS),
        _SERVICE.id.label("service_id"),
    )
    .select_from(compute_nodes.outerjoin(services, sa.and_(_SERVICE.host == _NODE.host, _IS_COMPUTE)))
    .where(live(compute_nodes))
)
_LISTING_BY_ID = _LISTING.where(_NODE.id.in_(sa.bindparam("ids", expanding=True)))
_FULL_ROWS = sa.select(compute_nodes).where(_NODE.id.in_(sa.bindparam("ids", expanding=True)))
_OLDEST = sa.select(sa.func.min(_SERVICE.version)).where(_IS_COMPUTE, _SERVICE.forced_down == sa.false())

# This includes the cell's conductor, and no compute service is ever newer than the control plane.
_NEWEST = sa.select(sa.func.max(_SERVICE.version)).where(_SERVICE.binary != wire.SCHEDULER, live(services))
_VERSIONS = sa.select(_OLDEST.scalar_subquery(), _NEWEST.scalar_subquery())

_NO_SERVICE = Rejection("no_service_row")
_NO_REPORT = Rejection("no_report_yet")
NOT_STARTED = (_NO_SERVICE, _NO_REPORT)
"""The reasons for excluding a node whose record is valid, but whose service has not started yet."""


@dataclass(frozen=True, slots=True)
class Node:
    id: int
    name: str
    found: Host | Rejection
    """The host without its aggregates, or the reason why it is excluded."""
    fingerprint: tuple[object, ...]
    """The values of the few columns that show when the row has changed."""
    read_at: float
    first_seen_at: float
    """When this fingerprint was first seen."""
    settled: bool
    """The row was read late enough that any further change must also change the fingerprint."""


class Nodes:
    """A thread-safe cache of nodes. If two reads of a node overlap, the one that began later wins."""

    def __init__(self, cell: str, liveness: Liveness, ratios: Mapping[str, float]) -> None:
        self.oldest_version = 0
        """The lowest service version among the cell's compute services."""
        self.newest_version = 0
        """The highest service version among the cell's services, other than schedulers."""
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
        """Return the names of the nodes that were added, removed or changed since the last call."""
        with self._lock:
            changed, self._changed = self._changed, set()
        return changed

    def read_versions(self, db: sa.Connection) -> None:
        self.oldest_version, self.newest_version = (value or 0 for value in db.execute(_VERSIONS).one())

    def read(self, db: sa.Connection, names: Collection[str] | None = None) -> None:
        """Refresh the named nodes from the database, or all nodes if `names` is None."""
        began, now = time.monotonic(), utcnow()
        if names is None:
            expected = list(self._by_id)
            rows = list(db.execute(_LISTING).mappings())
            self.read_versions(db)
        else:
            expected = [node.id for name in names if (node := self.get(name))]
            results = (db.execute(_LISTING_BY_ID, {"ids": ids}) for ids in chunks(expected))
            rows = [row for result in results for row in result.mappings()]
        listed_at = time.monotonic()
        hosts_up = self._liveness.hosts_up("compute", rows, now)
        fresh: dict[int, Node | None] = dict.fromkeys(expected)
        stale = {}
        for row in rows:
            old, service = self._by_id.get(row["id"]), _service(row, hosts_up)
            if old is None or service is None or not _is_current(old, row, began):
                stale[row["id"]] = row, service
            elif isinstance(old.found, Host):
                if old.found.service != service:
                    old = replace(old, found=replace(old.found, service=service), read_at=began)
                fresh[old.id] = old
        for ids in chunks(list(stale)):
            for record in db.execute(_FULL_ROWS, {"ids": ids}).mappings():
                fresh[record["id"]] = self._build_node(record, *stale[record["id"]], began, listed_at)
        with self._lock:
            for node_id, node in fresh.items():
                self._set(node_id, node, began)

    def _build_node(
        self,
        record: sa.RowMapping,
        summary: sa.RowMapping,
        service: ComputeService | None,
        began: float,
        listed_at: float,
    ) -> Node:
        old, fingerprint = self._by_id.get(record["id"]), tuple(summary[name] for name in _FINGERPRINT)
        name = host_name(record["host"] or "", record["hypervisor_hostname"] or record["host"] or "")
        parsed: Host | Rejection = _NO_REPORT if service else _NO_SERVICE
        if service and record["free_disk_gb"] is not None:
            try:
                parsed = reading.read_host(dict(record), self._ratios, service, cell=self._cell)
            except fields.BadField as error:
                parsed = error.rejection
        if isinstance(parsed, Rejection) and (old is None or old.found != parsed):
            LOG.warning("Excluding host %s: invalid compute node record: %s", plain(name), parsed)
        seen_at = old.first_seen_at if old and old.fingerprint == fingerprint else listed_at
        updated_at = summary["updated_at"]
        # The timestamp comes from another machine's clock, so only a wide margin proves that it is old.
        is_old = updated_at is not None and utcnow() - updated_at > self._liveness.down_time
        settled = is_old or began > seen_at + _TIMESTAMP_RESOLUTION
        return Node(record["id"], name, parsed, fingerprint, began, seen_at, settled)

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


def _is_current(old: Node, row: sa.RowMapping, began: float) -> bool:
    due = not old.settled and began > old.first_seen_at + _TIMESTAMP_RESOLUTION
    if due or not isinstance(old.found, Host):
        return False
    return old.fingerprint == tuple(row[name] for name in _FINGERPRINT)


def _service(row: sa.RowMapping, hosts_up: set[str]) -> ComputeService | None:
    if row["service_id"] is None:
        return None
    alive, forced_down = row["host"] in hosts_up, bool(row["forced_down"])
    return ComputeService(
        bool(row["disabled"]),
        row["disabled_reason"],
        forced_down,
        up=alive and not forced_down,
        last_seen=None if alive else row["last_seen_up"],
        version=row["version"] or 0,
    )
