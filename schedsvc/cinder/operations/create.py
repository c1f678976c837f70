"""create_volume: new volumes, clones, restores, and the retries of all of them."""

import logging
import time
from functools import partial
from typing import Any

from schedsvc.cinder import specs, tables, user_messages
from schedsvc.cinder.creations import Creation
from schedsvc.cinder.operations.base import AttemptsSpent, Scheduling, Unwanted, detail_of
from schedsvc.cinder.progress import Work
from schedsvc.cinder.turn import Turn
from schedsvc.cinder.wire import OBJECTS
from schedsvc.daemon.worker import NotYet, Outcome
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.text import plain, quoted
from schedsvc.rpc.messages import Outgoing
from schedsvc.rpc.objects import object_time
from schedsvc.volume.pool import Pool

LOG = logging.getLogger(__name__)

# On Galera, a row that the API wrote through another node may reach ours after the request does.
_REPLICATION_LAG_SECONDS = 2


class CreateVolume(Scheduling):
    name = "create_volume"
    subject = "volume"
    _has_run = False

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

    def _ours_to_place(self, turn: Turn, volume_id: str) -> Creation:
        """cinder-volume would build a volume twice if told twice, so a repeat must stop here."""
        creation = turn.creations.get(volume_id)
        if creation is None:
            if time.monotonic() < self.message.arrived + _REPLICATION_LAG_SECONDS:
                raise NotYet
            raise Unwanted("it is not in the database")
        if creation.dealt_with or creation.with_a_backend:
            raise Unwanted("it has been placed already")
        if creation.deleted or creation.status != "creating":
            turn.creations.drop_worker(creation)
            raise Unwanted(
                "it was deleted" if creation.deleted else f"its status is {quoted(creation.status)}"
            )
        handed_back = self.request and self.request.tried[-1:] == (creation.cluster_name or creation.host,)
        if creation.host and not (self.repeated or handed_back):
            raise Unwanted("it has been placed already")
        return creation

    def has_spent(self, attempts: int) -> bool:
        return 1 < attempts <= self._earlier_attempts

    def release_earlier_claims(self, turn: Turn) -> None:
        turn.claims.release(
            c for c in turn.claims.of_resource(self.resource_id or "") if c.work == Work.CREATE
        )

    def schedule(self, turn: Turn, resource_id: str) -> tuple[str, list[Outgoing]]:
        assert self.request is not None
        # With no batch to share the read, a first request is presumed new. If it is not, the next run reads.
        known = self._has_run or self.repeated or self.request.tried or turn.claims.of_resource(resource_id)
        self._has_run = True
        creation = None if turn.is_one_create and not known else self._ours_to_place(turn, resource_id)
        if self.has_spent(most := turn.settings.max_attempts):
            raise AttemptsSpent("; ".join(filter(None, [f"all {most} attempts are spent", self._last_error])))
        pool = self.place(turn)
        turn.place(resource_id, creation, pool)
        self.claim(turn, pool, Work.CREATE, self.request.size)
        return pool.name, [
            turn.state.pins.to_volume(self.message, pool.name, self.name, "3.0", **self._cast(turn, pool))
        ]

    def _cast(self, turn: Turn, pool: Pool) -> dict[str, Any]:
        assert self.request is not None
        placed = partial(
            OBJECTS.saved,
            host=pool.host,
            cluster_name=pool.cluster_name,
            availability_zone=pool.availability_zone,
            scheduled_at=object_time(turn.now),
        )
        spec: Any = self.args.get("request_spec")
        if OBJECTS.is_envelope(spec) and OBJECTS.is_envelope(inner := self.given("request_spec", "volume")):
            volume = placed(inner)
            spec = OBJECTS.patched(spec, volume=volume)
        else:
            volume = placed(self.args["volume"])
        properties = {key: value for key, value in self._properties.items() if key != "retry"}
        if turn.settings.max_attempts > 1:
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

    def give_up(self, turn: Turn, resource_id: str, error: Exception, outcome: Outcome) -> None:
        creation = self._ours_to_place(turn, resource_id)
        values = {"status": "error", "host": None, "cluster_name": None}
        tables.update(turn.db, tables.volumes, resource_id, turn.now, values, status="creating")
        turn.creations.drop_worker(creation)
        self.tell_user(turn, user_messages.SCHEDULE_VOLUME, detail_of(error), creation.project_id)
        self.notify_failure(turn, outcome, error, "error")
