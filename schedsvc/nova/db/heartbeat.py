"""Maintain this scheduler's row in Nova's services table."""

import logging
import uuid
from contextlib import suppress
from datetime import datetime

import sqlalchemy as sa

from schedsvc.compute.nova_objects import SERVICE_VERSION
from schedsvc.nova import wire
from schedsvc.nova.clients import NovaClients
from schedsvc.nova.db import versions
from schedsvc.nova.db.tables import live, services
from schedsvc.store.database import utcnow

LOG = logging.getLogger(__name__)

_ROW = services.c
_SCHEDULERS = sa.select(services).where(_ROW.binary == wire.SCHEDULER, live(services))


class Heartbeat:
    """Writes the row with the version of Nova's own services, so it never blocks them or an upgrade."""

    def __init__(self, engine: sa.Engine, host: str, clients: NovaClients) -> None:
        self._engine = engine
        self._host = host
        self._liveness, self._cells = clients.liveness, clients.cells
        self._checked_version: int | None = None
        self._own_row = sa.and_(_ROW.host == host, _ROW.binary == wire.SCHEDULER, live(services))

    def beat(self) -> None:
        """Write a heartbeat, creating the row if it is missing."""
        now = utcnow()
        self._liveness.beat(wire.TOPIC, self._host, now)
        with suppress(sa.exc.IntegrityError), self._engine.begin() as db:
            version = self._nova_version(db)
            values: dict[str, object] = {"version": version or _ROW.version}
            if self._liveness.in_database:
                values |= {"report_count": _ROW.report_count + 1, "last_seen_up": now, "updated_at": now}
            if not db.execute(services.update().where(self._own_row).values(values)).rowcount:
                self._insert_row(db, now, version or SERVICE_VERSION)

    def _insert_row(self, db: sa.Connection, now: datetime, version: int) -> None:
        insert = services.insert().values(host=self._host, binary=wire.SCHEDULER, topic=wire.TOPIC)
        insert = insert.values(report_count=0, disabled=False, forced_down=False, deleted=0)
        db.execute(insert.values(uuid=str(uuid.uuid4()), created_at=now, version=version))

    def _nova_version(self, db: sa.Connection) -> int | None:
        cell_versions = (cell.nodes.oldest_version for cell in self._cells.all())
        oldest_compute = min(filter(None, cell_versions), default=None)
        lowest, highest = versions.of_control_plane(db)
        if (newest := highest or oldest_compute) != self._checked_version:
            if warning := versions.check(newest):
                LOG.warning("%s", warning)
            elif newest:
                LOG.info("%s", versions.describe(newest))
            self._checked_version = newest
        return lowest or oldest_compute

    def is_leader(self) -> bool:
        """Return whether this host's name sorts first among the running schedulers, including stock ones."""
        now = utcnow()
        with self._engine.connect() as db:
            rows = db.execute(_SCHEDULERS).mappings().all()
        alive = self._liveness.hosts_up(wire.TOPIC, [row for row in rows if not row["forced_down"]], now)
        return min({*alive, self._host}) == self._host
