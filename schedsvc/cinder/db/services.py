"""Find the volume and backup services that can accept work."""

import time
from datetime import datetime

import sqlalchemy as sa

from schedsvc.cinder import wire
from schedsvc.cinder.db.tables import clusters, live, services
from schedsvc.engine.contracts import Rejection
from schedsvc.volume.pool import Service
from schedsvc.volume.pool_cache import PoolCache

SERVICE_DOWN = "service_down"

# The fingerprint misses only a change of zone or cluster, which needs a restart. Rereading catches that.
_REREAD_SECONDS = 5
# With this many services, scanning their rows costs more than the rest of a decision.
MANY_SERVICES = 200
RECENT_SECONDS = 1

_STATE_COLUMNS = ("disabled", "frozen", "disabled_reason", "replication_status", "active_backend_id")
_EXTRA_COLUMNS = ("binary", "topic", "uuid", *_STATE_COLUMNS, "rpc_current_version", "object_current_version")
_WITH_CLUSTERS = services.outerjoin(
    clusters,
    sa.and_(
        clusters.c.name == services.c.cluster_name, clusters.c.binary == services.c.binary, live(clusters)
    ),
)


def _flag(name: str) -> sa.ColumnElement[bool]:
    """Return the service's flag, or its cluster's flag if it is in a cluster."""
    flag = sa.case((services.c.cluster_name.is_(None), services.c[name]), else_=clusters.c[name])
    return sa.func.coalesce(flag, sa.false(), type_=sa.Boolean)


_VOLUME_SERVICES, _BACKUP_SERVICES = (
    sa.select().select_from(_WITH_CLUSTERS).where(services.c.topic == topic, live(services))
    for topic in (wire.VOLUME, wire.BACKUP)
)
_ID = sa.cast(services.c.id, sa.BigInteger)
_ENABLED_AND_UP = sa.and_(
    _flag("disabled") == sa.false(), services.c.updated_at >= sa.bindparam("alive_since")
)
_FINGERPRINT = _VOLUME_SERVICES.add_columns(sa.func.count(), sa.func.sum(_ID), sa.func.sum(_ID * _ID)).where(
    _ENABLED_AND_UP, _flag("frozen") == sa.false()
)
_FINGERPRINT_OF_ONE = _FINGERPRINT.where(services.c.id == sa.bindparam("id"))
_ALL = _VOLUME_SERVICES.add_columns(
    services, _flag("disabled").label("is_disabled"), _flag("frozen").label("is_frozen")
).order_by(services.c.id)
_BACKUP_HOSTS = _BACKUP_SERVICES.add_columns(services.c.host, services.c.availability_zone).where(
    _ENABLED_AND_UP
)


class ServiceCache:
    """Keeps the pool cache's services current. Unless one has changed, this reads only a fingerprint."""

    def __init__(self, pool_cache: PoolCache) -> None:
        self._pool_cache = pool_cache
        self._fingerprint: tuple[int, ...] = ()
        self._reread_at = self._checked_at = 0.0

    @property
    def is_large_and_recent(self) -> bool:
        is_large = self._fingerprint[:1] >= (MANY_SERVICES,)
        return is_large and time.monotonic() < self._checked_at + RECENT_SECONDS

    def still_usable(self, db: sa.Connection, alive_since: datetime, backend: str) -> bool:
        service = self._pool_cache.service(backend)
        if service is None:
            return False
        return bool(db.scalar(_FINGERPRINT_OF_ONE, {"alive_since": alive_since, "id": service.id}))

    def refresh(self, db: sa.Connection, alive_since: datetime) -> None:
        began = time.monotonic()
        if began >= self._reread_at or self._has_changed(db, alive_since):
            self._read(db, alive_since)
        self._checked_at = began

    def _has_changed(self, db: sa.Connection, alive_since: datetime) -> bool:
        fingerprint = db.execute(_FINGERPRINT, {"alive_since": alive_since}).one()
        return tuple(int(value or 0) for value in fingerprint) != self._fingerprint

    def _read(self, db: sa.Connection, alive_since: datetime) -> None:
        usable, unusable, unusable_services = [], {}, []
        for row in db.execute(_ALL).mappings():
            columns = {name: row[name] for name in _EXTRA_COLUMNS}
            service = Service(row["id"], row["host"], row["availability_zone"], row["cluster_name"], columns)
            if rejection := _why_unusable(row, alive_since):
                unusable[service.backend] = rejection
                unusable_services.append(service)
            else:
                usable.append(service)
        self._pool_cache.set_services(usable, unusable, unusable_services)
        self._fingerprint = (len(usable), sum(s.id for s in usable), sum(s.id * s.id for s in usable))
        self._reread_at = time.monotonic() + _REREAD_SECONDS


def _why_unusable(row: sa.RowMapping, alive_since: datetime) -> Rejection | None:
    if row["is_disabled"]:
        return Rejection("service_disabled", row["disabled_reason"] or "")
    if row["is_frozen"]:
        return Rejection("service_frozen")
    if row["updated_at"] is None:
        return Rejection(SERVICE_DOWN, "no heartbeat yet")
    if row["updated_at"] < alive_since:
        return Rejection(SERVICE_DOWN, f"last heartbeat {row['updated_at']:%Y-%m-%d %H:%M:%S} UTC")
    return None


def backup_zones(db: sa.Connection, alive_since: datetime) -> dict[str, str | None]:
    """Return the availability zone of each backup service that is up and enabled, by host."""
    rows = db.execute(_BACKUP_HOSTS, {"alive_since": alive_since})
    return {row.host: row.availability_zone for row in rows}


def last_heartbeat(db: sa.Connection, host: str) -> datetime | None:
    """Return the time of the last heartbeat of the cinder-volume service `host`, as in `node@backend`."""
    query = _VOLUME_SERVICES.add_columns(sa.func.max(services.c.updated_at)).where(services.c.host == host)
    updated_at: datetime | None = db.scalar(query)
    return updated_at
