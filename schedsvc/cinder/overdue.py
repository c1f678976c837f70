"""Report new volumes that no scheduler or backend has taken in time.

They are never failed for it. Their message may be lost, but it may as well be with a publisher that the
broker has blocked, or with a replica that waits for its database, and nothing tells these apart.
"""

import logging
from datetime import timedelta

import sqlalchemy as sa

from schedsvc.cinder import wire
from schedsvc.cinder.db.tables import live, services, volumes, workers
from schedsvc.engine.text import plain
from schedsvc.store.database import utcnow

LOG = logging.getLogger(__name__)

_CHECKS_PER_TIMEOUT = 6
_MOST_NAMED = 10

_SINCE = sa.func.coalesce(volumes.c.scheduled_at, volumes.c.created_at)
_OVERDUE = (
    sa.select(volumes.c.id, volumes.c.host, volumes.c.cluster_name)
    .select_from(
        volumes.outerjoin(
            workers, sa.and_(workers.c.resource_type == "Volume", workers.c.resource_id == volumes.c.id)
        ).outerjoin(services, services.c.id == workers.c.service_id)
    )
    .where(
        live(volumes),
        volumes.c.status.in_(("creating", "downloading")),
        # A backend's first act is to take the worker row over.
        sa.or_(volumes.c.host.is_(None), services.c.binary == wire.SCHEDULER),
        sa.bindparam("before") > _SINCE,
    )
    .order_by(_SINCE, volumes.c.id)
)


class OverdueVolumes:
    def __init__(self, engine: sa.Engine, timeout: int) -> None:
        self.check_interval = timeout / _CHECKS_PER_TIMEOUT
        self._engine = engine
        self._timeout = timeout
        self._ids: set[str] = set()

    def count(self) -> int:
        return len(self._ids)

    def check(self) -> None:
        """Warn once of each volume."""
        with self._engine.begin() as db:
            rows = db.execute(_OVERDUE, {"before": utcnow() - timedelta(seconds=self._timeout)}).all()
        new = [row for row in rows if row.id not in self._ids]
        self._ids = {row.id for row in rows}
        for row in new[:_MOST_NAMED]:
            LOG.warning(
                "Volume %s has waited over %d s for %s to take it, and is left as it is. Check the broker "
                "and that service. If the request is lost, run: openstack volume set --state error %s",
                row.id,
                self._timeout,
                plain(row.cluster_name or row.host) if row.host else "a scheduler",
                row.id,
            )
        if len(new) > _MOST_NAMED:
            LOG.warning("%d more volumes have waited over %d s", len(new) - _MOST_NAMED, self._timeout)
