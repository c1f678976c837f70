"""Clean up after services that died in the middle of their work."""

import logging
from datetime import datetime
from functools import partial
from typing import Any

import sqlalchemy as sa

from schedsvc.cinder import wire
from schedsvc.cinder.cycle import Cycle
from schedsvc.cinder.db import versions, workers
from schedsvc.cinder.db.tables import clusters, live, services
from schedsvc.cinder.db.tables import workers as worker_rows
from schedsvc.cinder.operations.base import CinderOperation
from schedsvc.engine import fields
from schedsvc.engine.envelopes import Envelope, object_time
from schedsvc.rpc.messages import Outgoing
from schedsvc.service.operation import Done
from schedsvc.volume import names, specs
from schedsvc.volume.cinder_objects import OBJECTS

LOG = logging.getLogger(__name__)


class _Cleanup(CinderOperation):
    def decode(self) -> None:
        self.wanted = specs.envelope(self.message.args.get("cleanup_request"), "cleanup_request")
        until = self.wanted.get("until")
        self.until = fields.timestamp(until or None, "until") or self.message.received_at


class DoCleanup(_Cleanup):
    def schedule(self, cycle: Cycle) -> Done:
        conditions = [
            worker_rows.c[column] == self.wanted[column]
            for column in ("service_id", "resource_type", "resource_id")
            if self.wanted.get(column) is not None
        ]
        cycle.flush()
        matching = sa.and_(worker_rows.c.updated_at <= self.until, *conditions)
        details = self.wanted.get("service_id"), len(workers.clean_up(cycle.db, matching, cycle.now))
        text = "Cleaned up after service %s; set %d volumes to error"
        return Done([], [partial(LOG.info, text, *details, extra={"context": self.message.identity()})])


def _is_named(name: str | None, wanted: object) -> bool:
    """Return whether a name matches the request. A name without a backend matches all its backends."""
    return not wanted or (name is not None and wanted in (name, names.backend_of(name), names.node_of(name)))


def _as_object(row: sa.RowMapping) -> Envelope:
    values = {key: object_time(value) if isinstance(value, datetime) else value for key, value in row.items()}
    return OBJECTS.make("Service", "1.6", {**values, "frozen": bool(row["frozen"])})


class WorkCleanup(_Cleanup):
    """Sends do_cleanup for each matching service that is up, or has a cluster member that is."""

    def schedule(self, cycle: Cycle) -> Done:
        if not versions.read_pins(cycle.db).allow(wire.SCHEDULER, wire.RPC_VERSION):
            text = "Workers cannot be cleaned up while schedulers are being upgraded."
            raise wire.cinder_error("UnavailableDuringUpgrade", text, 400, action="workers cleanup")
        query = sa.select(services).where(live(services)).order_by(services.c.id)
        rows = cycle.db.execute(query).mappings().all()
        cluster_rows = cycle.db.execute(sa.select(clusters).where(live(clusters)))
        disabled_clusters = {(row.name, row.binary) for row in cluster_rows if row.disabled}
        alive = {_group(row) for row in rows if row["updated_at"] and row["updated_at"] >= cycle.alive_since}
        done, cleaning, unavailable = Done(), [], []
        for row in rows:
            disabled = _group(row) in disabled_clusters if row["cluster_name"] else bool(row["disabled"])
            if not self._matches(row, disabled, cycle.alive_since):
                continue
            if row["binary"] == wire.SCHEDULER or _group(row) in alive:
                done.send.append(self._cleanup_cast(cycle, row))
                cleaning.append(_as_object(row))
            else:
                unavailable.append(_as_object(row))
        done.send += self.message.reply([cleaning, unavailable])
        return done

    def _matches(self, row: sa.RowMapping, disabled: bool, alive_since: datetime) -> bool:
        wanted: dict[str, Any] = {"is_up": False, **self.wanted}
        is_up = any(row[column] and row[column] >= alive_since for column in ("created_at", "updated_at"))
        found = {"service_id": row["id"], "binary": row["binary"], "is_up": is_up, "disabled": disabled}
        return all(wanted.get(key) in (None, value) for key, value in found.items()) and all(
            _is_named(row[column], wanted.get(column)) for column in ("host", "cluster_name")
        )

    def _cleanup_cast(self, cycle: Cycle, row: sa.RowMapping) -> Outgoing:
        request = OBJECTS.patched(
            self.message.args["cleanup_request"],
            service_id=row["id"],
            until=object_time(self.until),
            **{column: row[column] for column in ("host", "cluster_name", "binary")},
        )
        if row["binary"] == wire.SCHEDULER:
            return self.message.cast(wire.SCHEDULER, "do_cleanup", "3.4", {"cleanup_request": request})
        if not cycle.state.pins.allow(wire.VOLUME, "3.7"):
            raise wire.cinder_error("ServiceTooOld", "A cinder-volume service is too old to clean up.", 400)
        name, _ = _group(row)
        return cycle.state.pins.to_volume(self.message, name, "do_cleanup", "3.7", cleanup_request=request)


def _group(row: sa.RowMapping) -> tuple[str, str]:
    """Return the service's cluster, or else its host. Any member of a cluster can clean up for another."""
    return row["cluster_name"] or row["host"], row["binary"]
