"""This scheduler's row in the services table."""

import logging
import uuid
from contextlib import suppress

import sqlalchemy as sa

from schedsvc.compute.nova_objects import SERVICE_VERSION
from schedsvc.nova import wire
from schedsvc.nova.clients import NovaClients
from schedsvc.nova.db import versions
from schedsvc.nova.db.tables import live, services
from schedsvc.store.database import utcnow

LOG = logging.getLogger(__name__)

_ROW = services.c


class Heartbeat:
    """The row has the version of the cloud's own services, so that it never blocks them or their upgrade."""

    def __init__(self, engine: sa.Engine, host: str, cloud: NovaClients) -> None:
        self._engine = engine
        self._host = host
        self._liveness, self._cells = cloud.liveness, cloud.cells
        self._judged: int | None = None
        self._mine = sa.and_(_ROW.host == host, _ROW.binary == wire.SCHEDULER, live(services))

    def beat(self) -> None:
        """The row is made if it is missing."""
        now = utcnow()
        self._liveness.beat(wire.TOPIC, self._host, now)
        with suppress(sa.exc.IntegrityError), self._engine.begin() as db:
            version = self._clouds_version(db)
            values: dict[str, object] = {"version": version or _ROW.version}
            if self._liveness.in_database:
                values |= {"report_count": _ROW.report_count + 1, "last_seen_up": now, "updated_at": now}
            if not db.execute(services.update().where(self._mine).values(values)).rowcount:
                identity = {
                    "uuid": str(uuid.uuid4()),
                    "host": self._host,
                    "binary": wire.SCHEDULER,
                    "topic": wire.TOPIC,
                }
                state = {"report_count": 0, "disabled": False, "forced_down": False, "deleted": 0}
                row = {**identity, **state, "created_at": now, "version": version or SERVICE_VERSION}
                db.execute(services.insert().values(row))

    def _clouds_version(self, db: sa.Connection) -> int | None:
        computes = min(filter(None, (cell.nodes.oldest_version for cell in self._cells.all())), default=None)
        lowest, highest = versions.of_control_plane(db)
        if (newest := highest or computes) != self._judged:
            if warning := versions.judge(newest):
                LOG.warning("%s", warning)
            self._judged = newest
        return lowest or computes

    def is_leader(self) -> bool:
        """Of the live schedulers, stock's among them, the one whose name sorts first."""
        now = utcnow()
        with self._engine.connect() as db:
            rows = (
                db.execute(sa.select(services).where(_ROW.binary == wire.SCHEDULER, live(services)))
                .mappings()
                .all()
            )
        alive = self._liveness.beating(wire.TOPIC, [row for row in rows if not row["forced_down"]], now)
        return min({*alive, self._host}) == self._host
