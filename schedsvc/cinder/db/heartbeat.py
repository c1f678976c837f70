"""Maintain this scheduler's row in Cinder's services table."""

import logging
import math
import time
import uuid

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.cinder import wire
from schedsvc.cinder.db import versions
from schedsvc.cinder.db.tables import live, services
from schedsvc.store.database import utcnow

LOG = logging.getLogger(__name__)


class Heartbeat:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        self._overdue_at = math.inf
        self._resumed_at = -math.inf
        self._logged: set[str] = set()
        self._own_row = sa.and_(
            services.c.host == conf.host, services.c.binary == wire.SCHEDULER, live(services)
        )
        self._select_id = sa.select(services.c.id).where(self._own_row).order_by(services.c.id).limit(1)

    def service_id(self, db: sa.Connection) -> int:
        """Return the row's id, creating the row if it is missing. Call this in the ledger's transaction."""
        row_id: int | None = db.scalar(self._select_id)
        if row_id is not None:
            return row_id
        db.execute(
            services.insert().values(
                created_at=utcnow(),
                deleted=False,
                host=self._conf.host,
                binary=wire.SCHEDULER,
                topic=wire.SCHEDULER,
                uuid=str(uuid.uuid4()),
                report_count=0,
                availability_zone=self._conf.storage_availability_zone,
                disabled=not self._conf.enable_new_services,
                frozen=False,
                replication_status="not-capable",
                **versions.for_own_row(db),
            )
        )
        return self.service_id(db)

    def declare_versions(self, db: sa.Connection) -> None:
        db.execute(services.update().where(self._own_row).values(versions.for_own_row(db)))
        for warning in set(versions.warnings(db)) - self._logged:
            self._logged.add(warning)
            LOG.warning("The service %s", warning)
        for release in set(versions.releases(db)) - self._logged:
            self._logged.add(release)
            LOG.info("%s", release)

    def beat(self, engine: sa.Engine) -> bool:
        """Write a heartbeat. Return False if the row has been deleted."""
        statement = services.update().where(self._own_row)
        values = {
            "report_count": services.c.report_count + 1,
            "updated_at": utcnow(),
            "availability_zone": self._conf.storage_availability_zone,
        }
        with engine.begin() as db:
            exists = bool(db.execute(statement.values(values)).rowcount)
            self.declare_versions(db)
        if time.monotonic() > self._overdue_at:
            self.note_outage()
        self._overdue_at = time.monotonic() + 2 * self._conf.report_interval
        return exists

    def note_outage(self) -> None:
        self._resumed_at = time.monotonic()

    def interrupted_within(self, seconds: float) -> bool:
        """Return whether heartbeats failed recently. If so, the backends' probably failed too."""
        now = time.monotonic()
        return now > self._overdue_at or now < self._resumed_at + seconds
