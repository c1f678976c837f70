"""One batch's transaction, and what its requests share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

import sqlalchemy as sa

from schedsvc.cinder.db import lookups, progress
from schedsvc.cinder.db.new_volumes import NewVolume, NewVolumes, place_unread
from schedsvc.cinder.state import State
from schedsvc.store.claims import Claim
from schedsvc.store.database import utcnow
from schedsvc.volume.pool import Pool
from schedsvc.volume.pool_cache import PoolCache

HEARTBEAT_CHECK_SECONDS = 1
"""How often a waiting request reads the services table again. Nothing announces a change there."""


class Cycle:
    """Each look-up happens on first use, so a batch reads only what it needs."""

    def __init__(self, state: State, db: sa.Connection, new_volume_ids: Iterable[str]) -> None:
        self.state = state
        self.settings = state.settings
        self.claims = state.ledger.claims
        self.db = db
        self.now = utcnow()
        self.alive_since = self.now - state.settings.down_time
        self.reports_requested: set[str] = set()
        """The backends for which this batch has already requested a report."""
        self._new_volume_ids = list(new_volume_ids)
        self._new_volumes: NewVolumes | None = None
        self._volume_counts: Counter[str] | None = None
        self._reviewed: set[str] = set()

    @cached_property
    def pool_cache(self) -> PoolCache:
        self.state.service_cache.refresh(self.db, self.alive_since)
        return self.state.pool_cache

    @property
    def is_one_create(self) -> bool:
        return len(self._new_volume_ids) == 1

    @property
    def heartbeats_in_doubt(self) -> bool:
        """Return whether the database was just down. Every service looks down until its next heartbeat."""
        return self.state.heartbeat.interrupted_within(self.settings.down_time.total_seconds())

    def service_id(self) -> int:
        if self.state.service_id is None:
            self.state.service_id = self.state.heartbeat.service_id(self.db)
        return self.state.service_id

    @property
    def new_volumes(self) -> NewVolumes:
        if self._new_volumes is None:
            self._new_volumes = NewVolumes(self.db, self._new_volume_ids, self.now, self.service_id)
        return self._new_volumes

    def place(self, volume_id: str, volume: NewVolume | None, pool: Pool) -> None:
        """Assign the volume to the pool. `volume` is None if its rows have not been read."""
        if volume is None:
            place_unread(self.db, volume_id, pool, self.now, self.service_id())
        else:
            self.new_volumes.place(volume, pool)
        if self._volume_counts is not None:
            self._volume_counts[pool.host] += 1

    def flush(self) -> None:
        """Write this batch's placements, so that reads of the volumes table see them."""
        if self._new_volumes is not None:
            self._new_volumes.flush()

    def volume_counts(self) -> Counter[str]:
        if self._volume_counts is None:
            self.flush()
            self._volume_counts = lookups.volume_counts(self.db)
        return self._volume_counts

    def review(self, claims: Iterable[Claim]) -> bool:
        """Bring these claims up to date, once in each batch. Return whether any was released."""
        due = [claim for claim in claims if claim.id not in self._reviewed]
        if not due:
            return False
        self._reviewed.update(claim.id for claim in due)
        self.flush()
        return progress.review(self.db, self.claims, due)


@contextmanager
def begin(state: State, new_volume_ids: Iterable[str] = ()) -> Iterator[Cycle]:
    try:
        with state.ledger.transaction() as db:
            cycle = Cycle(state, db, new_volume_ids)
            yield cycle
            cycle.flush()
    except BaseException:
        # The row may have been made in this transaction, or purged before it.
        state.service_id = None
        raise
