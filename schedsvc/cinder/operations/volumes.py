"""The methods that change a volume that exists: extend, retype, migrate and manage."""

from dataclasses import replace
from functools import partial
from typing import Any

import sqlalchemy as sa

from schedsvc.cinder import wire
from schedsvc.cinder.cycle import Cycle
from schedsvc.cinder.db import quota, tables, user_messages
from schedsvc.cinder.db.progress import EARLIER_TARGETS, Work, migration_targets
from schedsvc.cinder.operations.base import Obsolete, Refusal, SchedulingOperation, detail_of
from schedsvc.cinder.scheduling import Selection
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.text import quoted
from schedsvc.rpc.messages import Outgoing
from schedsvc.service.operation import Done
from schedsvc.volume import names, specs
from schedsvc.volume.cinder_objects import OBJECTS
from schedsvc.volume.pool import Pool
from schedsvc.volume.selector import PoolSelector


class _OnVolume(SchedulingOperation):
    subject = "volume"
    pending: tuple[str, tuple[str, ...]]
    """The column, and its values, by which the API marks that this request is under way."""

    def decode(self) -> None:
        self.volume = specs.envelope(self.args.get("volume"), "volume")
        self.source = self.target = specs.queue_name(self.volume, "the volume")
        spec = self.args.get("request_spec")
        spec = spec or {**specs.from_volume(self.volume), "resource_properties": None}
        self.request = specs.request(self.name, spec, self.args.get("filter_properties"))

    def row(self, cycle: Cycle, volume_id: str) -> sa.RowMapping:
        row = self.find_row(cycle, tables.volumes, volume_id)
        if row["deleted"]:
            self.roll_back_quota(cycle)
            raise Obsolete("it was deleted")
        column, values = self.pending
        if row[column] not in values:
            self.wait_for_replication()
            if self.repeated:
                raise Obsolete(f"its {column} is {quoted(row[column])}")
        return row

    def reservations(self) -> object:
        return None

    def roll_back_quota(self, cycle: Cycle) -> None:
        listed = self.reservations()
        uuids = [each for each in listed if specs.identifier(each)] if isinstance(listed, list) else []
        # The API reserves an extend's quota after it has set the status.
        if not quota.all_known(cycle.db, uuids):
            self.wait_for_replication()
        quota.roll_back(cycle.db, uuids, cycle.now)

    def to_source(self, cycle: Cycle, method: str, version: str, /, **args: Any) -> Outgoing:
        args = {"volume": self.args["volume"], **args}
        return cycle.state.pins.to_volume(self.message, self.source, method, version, **args)

    def claim_destination(self, cycle: Cycle, pool: Pool, work: Work, row: sa.RowMapping) -> None:
        assert self.request is not None
        earlier = [target["id"] for target in migration_targets(cycle.db, row)]
        self.claim(cycle, pool, work, self.request.size, detail={EARLIER_TARGETS: earlier})

    def move_to(self, cycle: Cycle, method: str, pool: Pool, /, **args: Any) -> Outgoing:
        """Build the cast for a move. It goes to the source backend, which does the work."""
        host = {"host": pool.host, "capabilities": pool.capabilities}
        if not cycle.state.pins.allow(wire.VOLUME, "3.5"):
            return self.to_source(cycle, method, "3.0", host=host, **args)
        return self.to_source(cycle, method, "3.5", host={**host, "cluster_name": pool.cluster_name}, **args)


class ExtendVolume(_OnVolume):
    name = "extend_volume"
    pending = ("status", ("extending",))

    def decode(self) -> None:
        super().decode()
        assert self.request is not None
        self.new_size = specs.size(self.args.get("new_size"), "new_size")
        if self.new_size < self.request.size:
            raise InvalidRequest(f"new_size is {self.new_size}, less than the size of {self.request.size}")
        self.request = replace(self.request, size=self.new_size - self.request.size)

    def reservations(self) -> object:
        return self.args.get("reservations")

    def assign(self, cycle: Cycle, resource_id: str) -> tuple[str, list[Outgoing]]:
        assert self.request is not None
        self.row(cycle, resource_id)
        pool = self.place(cycle)
        self.claim(cycle, pool, Work.EXTEND, self.request.size, goal=self.new_size)
        cast = self.to_source(
            cycle, self.name, "3.0", new_size=self.new_size, reservations=self.reservations()
        )
        return pool.name, [cast]

    def record_failure(self, cycle: Cycle, resource_id: str, error: Exception, done: Done) -> None:
        row = self.row(cycle, resource_id)
        state = {"status": row["previous_status"] or "available", "previous_status": None}
        self.roll_back_quota(cycle)
        tables.update(cycle.db, tables.volumes, resource_id, cycle.now, state, status="extending")
        self.add_user_message(cycle, user_messages.EXTEND_VOLUME, detail_of(error), row["project_id"])
        self.notify_failure(cycle, done, error, state)


class Retype(_OnVolume):
    name = "retype"
    pending = ("status", ("retyping",))

    def decode(self) -> None:
        super().decode()
        assert self.request is not None
        self.new_type_id = specs.name(
            self.given("request_spec", "volume_type") and self.request.volume_type.get("id"), "the new type"
        )
        self._policy = self.given("request_spec", "migration_policy") or "never"
        self.request = replace(self.request, operation="retype_volume", current_pool=self.source)
        self.target = self.source if self._policy == "never" else None

    def reservations(self) -> object:
        """Return the quota reservations, from the request or from our own cast if that was undeliverable."""
        return self.given("request_spec", "quota_reservations") or self.args.get("reservations")

    def selection(self, cycle: Cycle) -> Selection:
        retype = partial(PoolSelector.retype, may_move=not self.target)
        return Selection(self.with_facts(cycle), self.target, retype)

    def assign(self, cycle: Cycle, resource_id: str) -> tuple[str, list[Outgoing]]:
        row = self.row(cycle, resource_id)
        try:
            pool = self.place(cycle)
        except Refusal as refusal:
            if not self.target:
                raise
            raise Refusal(f"the migration policy is never, and {refusal}") from None
        if not names.covers(self.source, pool.name):
            self.claim_destination(cycle, pool, Work.RETYPE, row)
        cast = self.move_to(
            cycle,
            self.name,
            pool,
            new_type_id=self.new_type_id,
            migration_policy=self._policy,
            reservations=self.reservations(),
            old_reservations=self.given("request_spec", "old_reservations"),
        )
        return pool.name, [cast]

    def record_failure(self, cycle: Cycle, resource_id: str, error: Exception, done: Done) -> None:
        state = {"status": self.row(cycle, resource_id)["previous_status"] or "available"}
        self.roll_back_quota(cycle)
        tables.update(cycle.db, tables.volumes, resource_id, cycle.now, state, status="retyping")
        self.notify_failure(cycle, done, error, state)


class MigrateVolume(_OnVolume):
    """It also serves the old name, migrate_volume_to_host, with `host` and `force_host_copy`."""

    name = "migrate_volume"
    pending = ("migration_status", ("starting",))

    def decode(self) -> None:
        super().decode()
        self.target = specs.name(self.args.get("backend", self.args.get("host")), "the destination")
        self._force_copy = self.args.get("force_copy", self.args.get("force_host_copy", False))

    def assign(self, cycle: Cycle, resource_id: str) -> tuple[str, list[Outgoing]]:
        row = self.row(cycle, resource_id)
        pool = self.place(cycle)
        if pool.name != self.source:
            self.claim_destination(cycle, pool, Work.MIGRATE, row)
        return pool.name, [self.move_to(cycle, self.name, pool, force_host_copy=self._force_copy)]

    def record_failure(self, cycle: Cycle, resource_id: str, error: Exception, done: Done) -> None:
        row, state = self.row(cycle, resource_id), {"migration_status": "error"}
        if row["status"] == "maintenance":
            state["status"] = row["previous_status"] or "maintenance"
        tables.update(cycle.db, tables.volumes, resource_id, cycle.now, state)
        self.notify_failure(cycle, done, error, state, "migrate_volume_to_host")


class ManageExisting(_OnVolume):
    name = "manage_existing"
    pending = ("status", ("managing", "creating"))

    def assign(self, cycle: Cycle, resource_id: str) -> tuple[str, list[Outgoing]]:
        self.row(cycle, resource_id)
        pool = self.place(cycle)
        where = {"host": pool.host, "cluster_name": pool.cluster_name}
        tables.update(cycle.db, tables.volumes, resource_id, cycle.now, where)
        volume, ref = OBJECTS.saved(self.args["volume"], **where), self.given("request_spec", "ref")
        return pool.name, [self.to_source(cycle, self.name, "3.0", volume=volume, ref=ref)]

    def record_failure(self, cycle: Cycle, resource_id: str, error: Exception, done: Done) -> None:
        self.row(cycle, resource_id)
        tables.update(cycle.db, tables.volumes, resource_id, cycle.now, {"status": "error_managing"})
        self.notify_failure(cycle, done, error, {"status": "error"})
