"""What the console knows, and the background threads that keep it up to date."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import count
from pathlib import Path
from typing import Generic, Literal, TypeVar

from schedsvc.console import activity, jobs, picture
from schedsvc.console.activity import Activity
from schedsvc.console.jobs import Saved
from schedsvc.console.picture import Picture
from schedsvc.console.sources import LiveSource, Source
from schedsvc.console.workers import Questions, Worker, as_failure
from schedsvc.insight.views import seconds_since
from schedsvc.planner.capacity import Capacity
from schedsvc.service.threads import in_background
from schedsvc.store.database import utcnow

LOG = logging.getLogger(__name__)

T = TypeVar("T")

_ACTIVITY_SECONDS = 15
_RETRY_SECONDS = 30
_JOB_SECONDS = 1800
_STALE_AFTER_INTERVALS = 3
# A queued question may still need the snapshot before the newest.
_SNAPSHOTS_KEPT = 3


@dataclass(frozen=True)
class Freshness:
    state: Literal["loading", "fresh", "stale", "failed"]
    as_of: datetime | None
    age: float | None
    error: str | None
    """Why the last attempt to read failed."""


@dataclass(frozen=True)
class Latest(Generic[T]):
    """The last value that could be read. It is replaced and never changed, so pages need no lock."""

    value: T | None = None
    at: datetime | None = None
    error: str | None = None
    stale_at: float = float("inf")

    @property
    def freshness(self) -> Freshness:
        if self.at is None:
            return Freshness("failed" if self.error else "loading", None, None, self.error)
        is_stale = self.error or time.monotonic() > self.stale_at
        return Freshness(
            "stale" if is_stale else "fresh", self.at, round(seconds_since(self.at), 1), self.error
        )


@dataclass(frozen=True)
class Options:
    refresh_seconds: int
    volume_size: int
    failure_domain: str


class FleetState:
    """The compute hosts or the pools of one service."""

    def __init__(self, source: Source, kind: str) -> None:
        self.source, self.kind = source, kind
        self.picture: Latest[Picture] = Latest()
        self.capacity: Latest[Capacity] = Latest()
        self.saved: Saved | None = None


class State:
    def __init__(self, sources: Sequence[Source], options: Options, folder: Path) -> None:
        self.sources, self.options, self._folder = sources, options, folder
        self.fleets = {kind: FleetState(source, kind) for source in sources for kind in source.kinds}
        self.activities: dict[Source, Latest[Activity]] = {source: Latest() for source in sources}
        self.questions = Questions()
        self._stopping = threading.Event()
        self._workers = {kind: Worker() for kind in self.fleets}

    def start(self) -> None:
        for fleet in self.fleets.values():
            in_background(f"{fleet.kind} refresh", partial(self._keep_refreshing, fleet))
        for source in self.sources:
            in_background("activity", partial(self._keep_reading_activity, source))

    def stop(self) -> None:
        self._stopping.set()
        self.questions.stop()
        for worker in self._workers.values():
            worker.stop()

    def _updated(self, before: Latest[T], what: str, read: Callable[[], Latest[T]]) -> Latest[T]:
        try:
            return read()
        except Exception as error:
            why = str(as_failure(error))
            if why != before.error and not self._stopping.is_set():
                LOG.warning("Cannot read %s, and will try again: %s", what, why)
            return replace(before, error=why)

    def _keep_refreshing(self, fleet: FleetState) -> None:
        for number in count():
            began = time.monotonic()
            self._refresh(fleet, self._folder / f"{fleet.kind}-{number}.json")
            has_failed = fleet.picture.error or fleet.capacity.error
            pause = (
                min(self.options.refresh_seconds, _RETRY_SECONDS)
                if has_failed
                else self.options.refresh_seconds
            )
            # However large the cloud, it is being read for at most half of the time.
            if self._stopping.wait(max(pause, time.monotonic() - began)):
                return

    def _refresh(self, fleet: FleetState, path: Path) -> None:
        worker, options, began = self._workers[fleet.kind], self.options, time.monotonic()

        def latest(value: T, at: datetime) -> Latest[T]:
            interval = options.refresh_seconds + time.monotonic() - began
            return Latest(value, at, None, time.monotonic() + _STALE_AFTER_INTERVALS * interval)

        def read() -> Latest[Picture]:
            drawn, fleet.saved = worker.call(partial(jobs.read, fleet.source, fleet.kind, path), _JOB_SECONDS)
            marked = picture.with_capacity(drawn, fleet.capacity.value) if fleet.capacity.value else drawn
            return latest(marked, drawn.taken_at or utcnow())

        def count_room() -> Latest[Capacity]:
            assert fleet.saved is not None
            assert fleet.picture.value is not None
            job = partial(jobs.count_room, fleet.saved, options.volume_size, options.failure_domain)
            report = worker.call(job, _JOB_SECONDS)
            fleet.picture = replace(fleet.picture, value=picture.with_capacity(fleet.picture.value, report))
            return latest(report, fleet.picture.at or utcnow())

        fleet.picture = self._updated(fleet.picture, f"{fleet.source.title}'s hosts", read)
        if fleet.picture.error or self._stopping.is_set():
            fleet.capacity = replace(fleet.capacity, error=fleet.picture.error)
        else:
            fleet.capacity = self._updated(fleet.capacity, f"{fleet.source.title}'s capacity", count_room)
        worker.stop()  # That frees its memory until the next refresh.
        written = sorted(self._folder.glob(f"{fleet.kind}-*.json"), key=lambda each: each.stat().st_mtime)
        for old in written[:-_SNAPSHOTS_KEPT]:
            if not (fleet.saved and old == fleet.saved.path):
                old.unlink()

    def _keep_reading_activity(self, source: Source) -> None:
        def read() -> Latest[Activity]:
            return Latest(activity.read(source), utcnow(), None, time.monotonic() + 8 * _ACTIVITY_SECONDS)

        while True:
            self.activities[source] = self._updated(
                self.activities[source], f"{source.title}'s decisions", read
            )
            if self._stopping.wait(min(_ACTIVITY_SECONDS, self.options.refresh_seconds)):
                return

    @staticmethod
    def is_live(source: Source) -> bool:
        return isinstance(source, LiveSource)
