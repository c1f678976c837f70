"""create_volume: new volumes, clones, restores, and the retries of all of them."""

import logging
import time
from datetime import datetime
from functools import partial
from typing import Any

from schedsvc.cinder.cycle import HEARTBEAT_CHECK_SECONDS, Cycle
from schedsvc.cinder.db import services, tables, user_messages
from schedsvc.cinder.db.new_volumes import NewVolume, can_place_unread
from schedsvc.cinder.db.progress import BACKUP_ID, Work
from schedsvc.cinder.operations.base import MaxAttemptsExceeded, Obsolete, SchedulingOperation, detail_of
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
_LOST_CAST_WAIT_SECONDS = 300


class CreateVolume(SchedulingOperation):
    name = "create_volume"
    subject = "volume"
    _has_run = False
    _cast_was_lost = False
    _heartbeat_at_answer: datetime | None = None

    def decode(self) -> None:
        volume = specs.envelope(self.args.get("volume"), "volume")
        spec = self.args.get("request_spec") or specs.from_volume(volume)
        properties = self.args.get("filter_properties")
        self._properties = specs.fields(properties, "filter_properties", optional=True)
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
            LOG.warning("Rescheduling volume %s: %s", self.resource_id, self._last_error, extra=extra)

    def _unplaced_volume(self, cycle: Cycle, volume_id: str) -> NewVolume:
        """Return the volume if it still needs a backend. cinder-volume would build it once for each cast."""
        volume = cycle.new_volumes.get(volume_id)
        if volume is None:
            raise self.row_missing()
        if volume.handled:
            raise Obsolete("it has been placed already")
        tried = self.request.tried if self.request else ()
        rescheduled = bool(tried) and (not volume.host or tried[-1] == volume.pool)
        if volume.with_a_backend:
            if tried and not volume.deleted:
                # cinder-volume lets go of the worker row before it sends a retry.
                self.wait_for_replication()
            raise Obsolete("it has been placed already")
        if volume.deleted or not self._may_be_placed(volume, rescheduled):
            cycle.new_volumes.drop_worker(volume)
            why = "it was deleted" if volume.deleted else f"its status is {quoted(volume.status)}"
            raise Obsolete(why)
        if volume.host and not (self.repeated or rescheduled):
            raise Obsolete("it has been placed already")
        return volume

    def _may_be_placed(self, volume: NewVolume, rescheduled: bool) -> bool:
        """Check the status. cinder-volume reschedules a volume with whatever status its attempt left.

        That is `downloading` after an image's download, `reserved` if Nova has begun to attach it meanwhile,
        or anything that a driver wrote. An `error` that the request does not carry was set by an operator.
        """
        if not rescheduled:
            return volume.status == "creating" or (volume.status == "downloading" and not volume.host)
        if volume.host:
            return volume.status in ("creating", "downloading")
        return volume.status not in {"deleting", "error"} - {self.given("volume", "status")}

    def require_cast_lost(self, cycle: Cycle) -> None:
        """Watch the worker row, which a backend takes over as soon as it receives the cast."""
        assert self.resource_id is not None
        volume = self._unplaced_volume(cycle, self.resource_id)
        retried = any(c.message_id != self.message.id for c in cycle.claims.of_resource(self.resource_id))
        if retried or not volume.host:
            raise Obsolete("its backend has received it already, and asked to reschedule it")
        if self._cast_was_lost:
            return None
        backend = names.backend_of(volume.host)
        heartbeat = services.last_heartbeat(cycle.db, backend)
        is_up = heartbeat is not None and (heartbeat >= cycle.alive_since or cycle.heartbeats_in_doubt)
        in_time = time.monotonic() < self.message.arrived + _LOST_CAST_WAIT_SECONDS
        # In a cluster one member would answer, while another may hold the cast.
        if heartbeat is None or not (is_up and in_time) or volume.cluster_name:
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

    def has_used_up(self, attempts: int) -> bool:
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
        unread = cycle.is_one_create and not known and can_place_unread(cycle.db)
        volume = None if unread else self._unplaced_volume(cycle, resource_id)
        if self.has_used_up(most := cycle.settings.max_attempts):
            causes = [f"all {most} scheduling attempts have failed", self._last_error]
            raise MaxAttemptsExceeded("; ".join(filter(None, causes)))
        pool = self.place(cycle)
        cycle.place(resource_id, volume, pool)
        backup_id = specs.identifier(self.given("request_spec", "backup_id"))
        detail = {BACKUP_ID: backup_id} if backup_id else None
        self.claim(cycle, pool, Work.CREATE, self.request.size, self.request.size, detail)
        args = self._cast_arguments(cycle, pool)
        return pool.name, [cycle.state.pins.to_volume(self.message, pool.name, self.name, "3.0", **args)]

    def _cast_arguments(self, cycle: Cycle, pool: Pool) -> dict[str, Any]:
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
            tried, attempts = [*self.request.tried, pool.name], self._earlier_attempts + 1
            properties["retry"] = {"num_attempts": attempts, "backends": tried, "hosts": tried}
        placement = {"volume": volume, "request_spec": spec, "filter_properties": properties}
        return {**placement, "allow_reschedule": True}

    def record_failure(self, cycle: Cycle, resource_id: str, error: Exception, done: Done) -> None:
        volume = self._unplaced_volume(cycle, resource_id)
        values = {"status": "error", "host": None, "cluster_name": None}
        tables.update(cycle.db, tables.volumes, resource_id, cycle.now, values, status=volume.status)
        cycle.new_volumes.drop_worker(volume)
        self.add_user_message(cycle, user_messages.SCHEDULE_VOLUME, detail_of(error), volume.project_id)
        self.notify_failure(cycle, done, error, "error")
