"""The methods that change a volume that exists: extend, retype, migrate and manage."""

from dataclasses import replace
from functools import partial
from typing import Any

import sqlalchemy as sa

from schedsvc.cinder import quota, specs, tables, user_messages, wire
from schedsvc.cinder.deciding import Question
from schedsvc.cinder.operations.base import Refusal, Scheduling, Unwanted, detail_of
from schedsvc.cinder.progress import EARLIER_TARGETS, Work, migration_targets
from schedsvc.cinder.turn import Turn
from schedsvc.daemon.worker import Outcome
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.text import quoted
from schedsvc.rpc.messages import Outgoing
from schedsvc.volume import names
from schedsvc.volume.placement import Placer
from schedsvc.volume.pool import Pool


class _OnVolume(Scheduling):
    subject = "volume"
    pending: tuple[str, tuple[str, ...]]
    """The column, and its values, by which the API marks that this request is under way."""

    def decode(self) -> None:
        self.volume = specs.envelope(self.args.get("volume"), "volume")
        self.home = self.target = specs.queue_name(self.volume, "the volume")
        spec = self.args.get("request_spec") or {
            **specs.from_volume(self.volume),
            "resource_properties": None,
        }
        self.request = specs.request(self.name, spec, self.args.get("filter_properties"))

    def row(self, turn: Turn, volume_id: str) -> sa.RowMapping:
        row = self.find_row(turn, tables.volumes, volume_id)
        if row["deleted"]:
            self.roll_back_quota(turn)
            raise Unwanted("it was deleted")
        column, values = self.pending
        if row[column] not in values:
            self.wait_for_replication()
            if self.repeated:
                raise Unwanted(f"its {column} is {quoted(row[column])}")
        return row

    def reservations(self) -> object:
        return None

    def roll_back_quota(self, turn: Turn) -> None:
        listed = self.reservations()
        uuids = [each for each in listed if specs.identifier(each)] if isinstance(listed, list) else []
        # The API reserves an extend's quota after it has set the status.
        if not quota.all_known(turn.db, uuids):
            self.wait_for_replication()
        quota.roll_back(turn.db, uuids, turn.now)

    def to_home(self, turn: Turn, method: str, version: str, /, **args: Any) -> Outgoing:
        args = {"volume": self.args["volume"], **args}
        return turn.state.pins.to_volume(self.message, self.home, method, version, **args)

    def claim_destination(self, turn: Turn, pool: Pool, work: Work, row: sa.RowMapping) -> None:
        assert self.request is not None
        earlier = [target["id"] for target in migration_targets(turn.db, row)]
        self.claim(turn, pool, work, self.request.size, detail={EARLIER_TARGETS: earlier})

    def move_to(self, turn: Turn, method: str, pool: Pool, /, **args: Any) -> Outgoing:
        """A move is the source backend's work."""
        host = {"host": pool.host, "capabilities": pool.capabilities}
        if not turn.state.pins.allow(wire.VOLUME, "3.5"):
            return self.to_home(turn, method, "3.0", host=host, **args)
        return self.to_home(turn, method, "3.5", host={**host, "cluster_name": pool.cluster_name}, **args)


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

    def schedule(self, turn: Turn, resource_id: str) -> tuple[str, list[Outgoing]]:
        assert self.request is not None
        self.row(turn, resource_id)
        pool = self.place(turn)
        self.claim(turn, pool, Work.EXTEND, self.request.size, goal=self.new_size)
        cast = self.to_home(turn, self.name, "3.0", new_size=self.new_size, reservations=self.reservations())
        return pool.name, [cast]

    def give_up(self, turn: Turn, resource_id: str, error: Exception, outcome: Outcome) -> None:
        row = self.row(turn, resource_id)
        state = {"status": row["previous_status"] or "available", "previous_status": None}
        self.roll_back_quota(turn)
        tables.update(turn.db, tables.volumes, resource_id, turn.now, state, status="extending")
        self.tell_user(turn, user_messages.EXTEND_VOLUME, detail_of(error), row["project_id"])
        self.notify_failure(turn, outcome, error, state)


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
        self.request = replace(self.request, operation="retype_volume", current_pool=self.home)
        self.target = self.home if self._policy == "never" else None

    def reservations(self) -> object:
        """The second place is that of our own cast, should it prove undeliverable."""
        return self.given("request_spec", "quota_reservations") or self.args.get("reservations")

    def question(self, turn: Turn) -> Question:
        return Question(self.informed(turn), self.target, partial(Placer.retype, may_move=not self.target))

    def schedule(self, turn: Turn, resource_id: str) -> tuple[str, list[Outgoing]]:
        row = self.row(turn, resource_id)
        try:
            pool = self.place(turn)
        except Refusal as refusal:
            if not self.target:
                raise
            raise Refusal(f"the migration policy is never, and {refusal}") from None
        if not names.covers(self.home, pool.name):
            self.claim_destination(turn, pool, Work.RETYPE, row)
        cast = self.move_to(
            turn,
            self.name,
            pool,
            new_type_id=self.new_type_id,
            migration_policy=self._policy,
            reservations=self.reservations(),
            old_reservations=self.given("request_spec", "old_reservations"),
        )
        return pool.name, [cast]

    def give_up(self, turn: Turn, resource_id: str, error: Exception, outcome: Outcome) -> None:
        state = {"status": self.row(turn, resource_id)["previous_status"] or "available"}
        self.roll_back_quota(turn)
        tables.update(turn.db, tables.volumes, resource_id, turn.now, state, status="retyping")
        self.notify_failure(turn, outcome, error, state)


class MigrateVolume(_OnVolume):
    """Also under its old name, migrate_volume_to_host, with `host` and `force_host_copy`."""

    name = "migrate_volume"
    pending = ("migration_status", ("starting",))

    def decode(self) -> None:
        super().decode()
        self.target = specs.name(self.args.get("backend", self.args.get("host")), "the destination")
        self._force_copy = self.args.get("force_copy", self.args.get("force_host_copy", False))

    def schedule(self, turn: Turn, resource_id: str) -> tuple[str, list[Outgoing]]:
        row = self.row(turn, resource_id)
        pool = self.place(turn)
        if pool.name != self.home:
            self.claim_destination(turn, pool, Work.MIGRATE, row)
        return pool.name, [self.move_to(turn, self.name, pool, force_host_copy=self._force_copy)]

    def give_up(self, turn: Turn, resource_id: str, error: Exception, outcome: Outcome) -> None:
        row, state = self.row(turn, resource_id), {"migration_status": "error"}
        if row["status"] == "maintenance":
            state["status"] = row["previous_status"] or "maintenance"
        tables.update(turn.db, tables.volumes, resource_id, turn.now, state)
        self.notify_failure(turn, outcome, error, state, "migrate_volume_to_host")


class ManageExisting(_OnVolume):
    name = "manage_existing"
    pending = ("status", ("managing", "creating"))

    def schedule(self, turn: Turn, resource_id: str) -> tuple[str, list[Outgoing]]:
        self.row(turn, resource_id)
        pool = self.place(turn)
        where = {"host": pool.host, "cluster_name": pool.cluster_name}
        tables.update(turn.db, tables.volumes, resource_id, turn.now, where)
        volume = wire.OBJECTS.saved(self.args["volume"], **where)
        return pool.name, [
            self.to_home(turn, self.name, "3.0", volume=volume, ref=self.given("request_spec", "ref"))
        ]

    def give_up(self, turn: Turn, resource_id: str, error: Exception, outcome: Outcome) -> None:
        self.row(turn, resource_id)
        tables.update(turn.db, tables.volumes, resource_id, turn.now, {"status": "error_managing"})
        self.notify_failure(turn, outcome, error, {"status": "error"})
