"""This scheduler's row in the services table."""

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
        self._warned: set[str] = set()
        self._mine = sa.and_(
            services.c.host == conf.host, services.c.binary == wire.SCHEDULER, live(services)
        )
        self._find = sa.select(services.c.id).where(self._mine).order_by(services.c.id).limit(1)

    def service_id(self, db: sa.Connection) -> int:
        """The row is made again if an operator has removed it. Call this inside the ledger's transaction."""
        found: int | None = db.scalar(self._find)
        if found is not None:
            return found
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
        db.execute(services.update().where(self._mine).values(versions.for_own_row(db)))
        for warning in set(versions.warnings(db)) - self._warned:
            self._warned.add(warning)
            LOG.warning("The service %s", warning)

    def beat(self, engine: sa.Engine) -> bool:
        """False if the row is gone."""
        statement = services.update().where(self._mine)
        values = {
            "report_count": services.c.report_count + 1,
            "updated_at": utcnow(),
            "availability_zone": self._conf.storage_availability_zone,
        }
        with engine.begin() as db:
            found = bool(db.execute(statement.values(values)).rowcount)
            self.declare_versions(db)
        if time.monotonic() > self._overdue_at:
            self.note_outage()
        self._overdue_at = time.monotonic() + 2 * self._conf.report_interval
        return found

    def note_outage(self) -> None:
        self._resumed_at = time.monotonic()

    def interrupted_within(self, seconds: float) -> bool:
        """If we could not write our heartbeat, the backends probably could not write theirs."""
        now = time.monotonic()
        return now > self._overdue_at or now < self._resumed_at + seconds
