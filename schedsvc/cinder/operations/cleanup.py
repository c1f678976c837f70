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
from schedsvc.engine.envelopes import Envelope, object_time
from schedsvc.rpc.messages import Outgoing
from schedsvc.service.operation import Done
from schedsvc.volume import names, specs
from schedsvc.volume.cinder_objects import OBJECTS

LOG = logging.getLogger(__name__)


class _Cleanup(CinderOperation):
    def decode(self) -> None:
        self.asked = specs.envelope(self.message.args.get("cleanup_request"), "cleanup_request")
        until = self.asked.get("until")
        self.until = (
            datetime.fromisoformat(str(until)).replace(tzinfo=None) if until else self.message.received_at
        )


class DoCleanup(_Cleanup):
    def schedule(self, cycle: Cycle) -> Done:
        conditions = [
            worker_rows.c[column] == self.asked[column]
            for column in ("service_id", "resource_type", "resource_id")
            if self.asked.get(column) is not None
        ]
        cycle.flush()
        failed = workers.clean_up(
            cycle.db, sa.and_(worker_rows.c.updated_at <= self.until, *conditions), cycle.now
        )
        text, extra = (
            "Cleaned up after service %s; set %d volumes to error",
            {"context": self.message.identity()},
        )
        return Done(
            after_commit=[partial(LOG.info, text, self.asked.get("service_id"), len(failed), extra=extra)]
        )


def _is_named(name: str | None, asked: object) -> bool:
    """`node` stands for all of its backends."""
    return not asked or (name is not None and asked in (name, names.backend_of(name), names.node_of(name)))


def _as_object(row: sa.RowMapping) -> Envelope:
    fields = {key: object_time(value) if isinstance(value, datetime) else value for key, value in row.items()}
    return OBJECTS.make("Service", "1.6", {**fields, "frozen": bool(row["frozen"])})


class WorkCleanup(_Cleanup):
    """Sends do_cleanup for each matching service that has somebody alive to do it."""

    def schedule(self, cycle: Cycle) -> Done:
        if not versions.read_pins(cycle.db).allow(wire.SCHEDULER, wire.RPC_VERSION):
            text = "Workers cannot be cleaned up while schedulers are being upgraded."
            raise wire.cinder_error("UnavailableDuringUpgrade", text, 400, action="workers cleanup")
        rows = (
            cycle.db.execute(sa.select(services).where(live(services)).order_by(services.c.id))
            .mappings()
            .all()
        )
        disabled_clusters = {
            (row.name, row.binary)
            for row in cycle.db.execute(sa.select(clusters).where(live(clusters)))
            if row.disabled
        }
        alive = {_group(row) for row in rows if row["updated_at"] and row["updated_at"] >= cycle.alive_since}
        outcome, cleaning, unavailable = Done(), [], []
        for row in rows:
            disabled = _group(row) in disabled_clusters if row["cluster_name"] else bool(row["disabled"])
            if not self._matches(row, disabled, cycle.alive_since):
                continue
            if row["binary"] == wire.SCHEDULER or _group(row) in alive:
                outcome.send.append(self._order(cycle, row))
                cleaning.append(_as_object(row))
            else:
                unavailable.append(_as_object(row))
        outcome.send += self.message.reply([cleaning, unavailable])
        return outcome

    def _matches(self, row: sa.RowMapping, disabled: bool, alive_since: datetime) -> bool:
        asked: dict[str, Any] = {"is_up": False, **self.asked}
        is_up = any(row[column] and row[column] >= alive_since for column in ("created_at", "updated_at"))
        found = {"service_id": row["id"], "binary": row["binary"], "is_up": is_up, "disabled": disabled}
        return all(asked.get(key) in (None, value) for key, value in found.items()) and all(
            _is_named(row[column], asked.get(column)) for column in ("host", "cluster_name")
        )

    def _order(self, cycle: Cycle, row: sa.RowMapping) -> Outgoing:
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
        return cycle.state.pins.to_volume(
            self.message, _group(row)[0], "do_cleanup", "3.7", cleanup_request=request
        )


def _group(row: sa.RowMapping) -> tuple[str, str]:
    """Any member of a cluster can clean up for another."""
    return row["cluster_name"] or row["host"], row["binary"]
