"""Fail new volumes whose message was lost on its way to us, or on its way to the backend."""

import logging
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from schedsvc.cinder import tables, user_messages, wire, workers
from schedsvc.cinder.state import State
from schedsvc.cinder.tables import live, services, volumes
from schedsvc.cinder.tables import workers as worker_rows
from schedsvc.cinder.turn import Turn
from schedsvc.daemon.worker import Outcome, Task
from schedsvc.rpc.messages import Message
from schedsvc.store.decisions import Entry
from schedsvc.volume import names

LOG = logging.getLogger(__name__)

LOOKS = 6
"""The timeout is counted in this many looks, so time in a backlog or an outage does not count."""

_MOST_WATCHED = 5000
_MOST_AT_ONCE = 500

_OWNER = services.c.id == worker_rows.c.service_id
_WAITING = sa.select(
    *(volumes.c[name] for name in ("id", "project_id", "host", "cluster_name")),
    worker_rows.c.id,
    worker_rows.c.race_preventer,
).where(live(volumes), volumes.c.status == "creating")
_ITS_WORKER = sa.and_(worker_rows.c.resource_type == "Volume", worker_rows.c.resource_id == volumes.c.id)
_UNPLACED = _WAITING.select_from(volumes.outerjoin(worker_rows, _ITS_WORKER)).where(volumes.c.host.is_(None))
# A backend's first act is to take the worker row over.
_NOT_TAKEN = _WAITING.select_from(volumes.join(worker_rows, _ITS_WORKER).join(services, _OWNER)).where(
    volumes.c.host.is_not(None), services.c.binary == wire.SCHEDULER
)
_BUSY = (
    sa.select(sa.func.coalesce(services.c.cluster_name, services.c.host))
    .select_from(worker_rows.join(services, _OWNER))
    .where(services.c.binary == wire.VOLUME)
    .distinct()
)


class _Waiting(NamedTuple):
    """Any step forward changes one of these, and so starts the count again."""

    id: str
    project_id: str | None
    host: str | None
    cluster_name: str | None
    worker_id: int | None
    race_preventer: int | None

    @property
    def backend(self) -> str | None:
        return names.backend_of(self.cluster_name or self.host) if self.host else None


class _FailLost(Task[Turn]):
    def __init__(self, lost: Collection[_Waiting]) -> None:
        super().__init__(Message("sweep of lost requests", {}))
        self._lost = lost

    def run(self, turn: Turn) -> Outcome:
        turn.flush()
        ids = [volume.id for volume in self._lost]
        still = {
            _Waiting._make(row)
            for query in (_UNPLACED, _NOT_TAKEN)
            for row in turn.db.execute(query.where(volumes.c.id.in_(ids)))
        }
        failed = [volume for volume in self._lost if volume in still and self._fail(turn, volume)]
        return Outcome(afterwards=[partial(self._tell_operator, turn, volume) for volume in failed])

    def _fail(self, turn: Turn, volume: _Waiting) -> bool:
        if volume.worker_id is not None and not workers.drop(
            turn.db, volume.worker_id, volume.race_preventer
        ):
            return False
        # The host stays, so that a delete reaches the backend in case it did build something.
        if not tables.update(turn.db, volumes, volume.id, turn.now, {"status": "error"}, status="creating"):
            return False
        turn.claims.release(turn.claims.of_resource(volume.id))
        if volume.project_id:
            user_messages.add(
                turn.db,
                user_messages.SCHEDULE_VOLUME,
                user_messages.UNKNOWN_ERROR,
                volume.id,
                project_id=volume.project_id,
                request_id=None,
                now=turn.now,
                ttl=turn.settings.message_ttl,
            )
        return True

    def _tell_operator(self, turn: Turn, volume: _Waiting) -> None:
        cause = f"its request never reached {volume.backend or 'a scheduler'}"
        LOG.warning("Set volume %s to error: %s", volume.id, cause)
        entry = Entry(turn.now, "create_volume", None, volume.id, {}, None, cause)
        turn.state.outlet.record(self.message, f"volume {volume.id}", entry)


class Sweeper:
    """`empty_queues` tells which of some queues have nothing waiting."""

    def __init__(
        self,
        state: State,
        engine: sa.Engine,
        empty_queues: Callable[[Collection[str]], Collection[str]],
        submit: Callable[[Task[Turn]], None],
    ) -> None:
        self._state = state
        self._engine = engine
        self._empty_queues = empty_queues
        self._submit = submit
        self._sightings: Counter[_Waiting] = Counter()

    def look(self) -> None:
        with self._engine.begin() as db:
            waiting = [
                _Waiting._make(row)
                for query in (_UNPLACED, _NOT_TAKEN)
                for row in db.execute(query.order_by(volumes.c.created_at, volumes.c.id).limit(_MOST_WATCHED))
            ]
            # cinder-volume takes its whole queue into memory, so only an idle one surely holds nothing.
            busy = set(db.scalars(_BUSY)) if waiting else set()
        queues = {volume: self._queue_of(volume) for volume in waiting if volume.backend not in busy}
        empty = self._empty_queues(set(queues.values())) if queues else ()
        unaccounted = [volume for volume, queue in queues.items() if queue in empty]
        self._sightings = Counter({volume: self._sightings[volume] for volume in waiting})
        self._sightings.update(unaccounted)
        if lost := [volume for volume in unaccounted if self._sightings[volume] > LOOKS]:
            self._submit(_FailLost(lost[:_MOST_AT_ONCE]))

    def _queue_of(self, volume: _Waiting) -> str:
        return ".".join(self._state.pins.volume_target(volume.backend)) if volume.backend else wire.SCHEDULER
