"""create_volume: new volumes, clones, restores, and the retries of all of them."""

import logging
import time
from datetime import datetime
from functools import partial
from typing import Any

from schedsvc.cinder.cycle import HEARTBEAT_CHECK_SECONDS, Cycle
from schedsvc.cinder.db import services, tables, user_messages
from schedsvc.cinder.db.new_volumes import NewVolume
from schedsvc.cinder.db.progress import BACKUP_ID, Work
from schedsvc.cinder.operations.base import AttemptsSpent, SchedulingOperation, Unwanted, detail_of
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.envelopes import object_time
from schedsvc.engine.text import plain, quoted
from schedsvc.rpc.messages import Outgoing
from schedsvc.service.operation import Done
from schedsvc.service.waiting import Wait
from schedsvc.volume import names, specs
from schedsvc.volume.cinder_objects import OBJECTS
from schedsvc.volume.pool import Pool

LOG = logging.getLogger(__name__)

# Well inside RabbitMQ's default consumer_timeout of 30 minutes.
_LONGEST_DOUBT_SECONDS = 300


class CreateVolume(SchedulingOperation):
    name = "create_volume"
    subject = "volume"
    _has_run = False
    _cast_was_lost = False
    _heartbeat_at_answer: datetime | None = None

    def decode(self) -> None:
        volume = specs.envelope(self.args.get("volume"), "volume")
        spec = self.args.get("request_spec") or specs.from_volume(volume)
        self._properties = specs.fields(
            self.args.get("filter_properties"), "filter_properties", optional=True
        )
        self.request = specs.request(self.name, spec, self._properties)
        source = specs.fields(spec, "request_spec").get("resource_backend")
        self.target = specs.name(source, "resource_backend") if source else None
        retry = specs.fields(self._properties.get("retry"), "retry", optional=True)
        self._earlier_attempts = retry.get("num_attempts", 0)
        if not isinstance(self._earlier_attempts, int):
            raise InvalidRequest(f"retry.num_attempts must be a number, not {quoted(self._earlier_attempts)}")
        self._last_error = ""
        if (trace := retry.get("exc")) and self.request.tried:
            last_line = str(trace[-1] if isinstance(trace, list) else trace).strip()
            self._last_error = f"{plain(self.request.tried[-1])} failed with {plain(last_line, 400)}"
            extra = {"context": self.message.identity()}
            LOG.warning("Volume %s came back: %s", self.resource_id, self._last_error, extra=extra)

    def _ours_to_place(self, cycle: Cycle, volume_id: str) -> NewVolume:
        """cinder-volume would build a volume twice if told twice, so a repeat must stop here."""
        creation = cycle.creations.get(volume_id)
        if creation is None:
            raise self.row_missing()
        if creation.dealt_with:
            raise Unwanted("it has been placed already")
        tried = self.request.tried if self.request else ()
        handed_back = bool(tried) and (not creation.host or tried[-1] == creation.pool)
        if creation.with_a_backend:
            if tried and not creation.deleted:
                # cinder-volume lets go of the worker row before it sends a retry.
                self.wait_for_replication()
            raise Unwanted("it has been placed already")
        if creation.deleted or not self._may_be_placed(creation, handed_back):
            cycle.creations.drop_worker(creation)
            raise Unwanted(
                "it was deleted" if creation.deleted else f"its status is {quoted(creation.status)}"
            )
        if creation.host and not (self.repeated or handed_back):
            raise Unwanted("it has been placed already")
        return creation

    def _may_be_placed(self, creation: NewVolume, handed_back: bool) -> bool:
        """cinder-volume hands a volume back with whatever status the failed attempt left.

        That is `downloading` after an image's download, `reserved` if Nova has begun to attach it meanwhile,
        or anything that a driver wrote. An `error` that the request does not carry is an operator's.
        """
        if not handed_back:
            return creation.status == "creating" or (creation.status == "downloading" and not creation.host)
        if creation.host:
            return creation.status in ("creating", "downloading")
        return creation.status not in {"deleting", "error"} - {self.given("volume", "status")}

    def require_cast_lost(self, cycle: Cycle) -> None:
        """A backend's first act is to take the worker row, so a cast that arrived soon shows."""
        assert self.resource_id is not None
        creation = self._ours_to_place(cycle, self.resource_id)
        retried = any(c.message_id != self.message.id for c in cycle.claims.of_resource(self.resource_id))
        if retried or not creation.host:
            raise Unwanted("its backend has received it already, and handed it back")
        if self._cast_was_lost:
            return None
        backend = names.backend_of(creation.host)
        heartbeat = services.last_heartbeat(cycle.db, backend)
        is_up = heartbeat is not None and (heartbeat >= cycle.alive_since or cycle.heartbeats_in_doubt)
        in_time = time.monotonic() < self.message.arrived + _LONGEST_DOUBT_SECONDS
        # In a cluster one member would answer, while another may hold the cast.
        if heartbeat is None or not (is_up and in_time) or creation.cluster_name:
            return super().require_cast_lost(cycle)
        if self._heartbeat_at_answer is None:
            if cycle.state.queue_probes.answered_since(backend, self.message.arrived):
                self._heartbeat_at_answer = heartbeat
            raise Wait(HEARTBEAT_CHECK_SECONDS)
        # Heartbeats show that the backend's writes reach us, so its taking of the row would have too.
        if heartbeat < self._heartbeat_at_answer + cycle.settings.down_time:
            raise Wait(HEARTBEAT_CHECK_SECONDS)
        self._cast_was_lost = True
        text = "Placing volume %s again: %s has worked through its queue and never received it"
        LOG.warning(text, self.resource_id, plain(backend), extra={"context": self.message.identity()})
        return None

    def has_spent(self, attempts: int) -> bool:
        return 1 < attempts <= self._earlier_attempts

    def release_earlier_claims(self, cycle: Cycle) -> None:
        cycle.claims.release(
            c for c in cycle.claims.of_resource(self.resource_id or "") if c.work == Work.CREATE
        )

    def assign(self, cycle: Cycle, resource_id: str) -> tuple[str, list[Outgoing]]:
        assert self.request is not None
        # With no batch to share the read, a first request is presumed new. If it is not, the next run reads.
        known = self._has_run or self.repeated or self.request.tried or cycle.claims.of_resource(resource_id)
        self._has_run = True
        creation = None if cycle.is_one_create and not known else self._ours_to_place(cycle, resource_id)
        if self.has_spent(most := cycle.settings.max_attempts):
            raise AttemptsSpent("; ".join(filter(None, [f"all {most} attempts are spent", self._last_error])))
        pool = self.place(cycle)
        cycle.place(resource_id, creation, pool)
        backup_id = specs.identifier(self.given("request_spec", "backup_id"))
        detail = {BACKUP_ID: backup_id} if backup_id else None
        self.claim(cycle, pool, Work.CREATE, self.request.size, self.request.size, detail)
        return pool.name, [
            cycle.state.pins.to_volume(self.message, pool.name, self.name, "3.0", **self._cast(cycle, pool))
        ]

    def _cast(self, cycle: Cycle, pool: Pool) -> dict[str, Any]:
        assert self.request is not None
        placed = partial(
            OBJECTS.saved,
            status="creating",
            host=pool.host,
            cluster_name=pool.cluster_name,
            availability_zone=pool.availability_zone,
            scheduled_at=object_time(cycle.now),
        )
        spec: Any = self.args.get("request_spec")
        if OBJECTS.is_envelope(spec) and OBJECTS.is_envelope(inner := self.given("request_spec", "volume")):
            volume = placed(inner)
            spec = OBJECTS.patched(spec, volume=volume)
        else:
            volume = placed(self.args["volume"])
        properties = {key: value for key, value in self._properties.items() if key != "retry"}
        if cycle.settings.max_attempts > 1:
            tried = [*self.request.tried, pool.name]
            properties["retry"] = {
                "num_attempts": self._earlier_attempts + 1,
                "backends": tried,
                "hosts": tried,
            }
        return {
            "volume": volume,
            "request_spec": spec,
            "filter_properties": properties,
            "allow_reschedule": True,
        }

    def give_up(self, cycle: Cycle, resource_id: str, error: Exception, outcome: Done) -> None:
        creation = self._ours_to_place(cycle, resource_id)
        values = {"status": "error", "host": None, "cluster_name": None}
        tables.update(cycle.db, tables.volumes, resource_id, cycle.now, values, status=creation.status)
        cycle.creations.drop_worker(creation)
        self.tell_user(cycle, user_messages.SCHEDULE_VOLUME, detail_of(error), creation.project_id)
        self.notify_failure(cycle, outcome, error, "error")
