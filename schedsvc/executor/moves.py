"""Make the moves of one wave, within limits on how many run at once and how many may fail."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from schedsvc.engine.text import counted, plain
from schedsvc.executor.api import Activity, Api, ApiError, Observation
from schedsvc.executor.progress import Progress
from schedsvc.planner.cloud import Method
from schedsvc.planner.plan import Move, Plan

_REMINDER_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Limits:
    parallel: int = 4
    per_host: int = 1
    """A move counts for both its source and its destination."""
    max_failures: int = 3
    planned_only: bool = False
    poll_seconds: float = 2
    grace_seconds: float = 30
    """How long to wait for a build to end, or for an earlier move to release its room."""


@dataclass(frozen=True, slots=True)
class Problem:
    id: str
    source: str
    destination: str
    reason: str


@dataclass
class Tally:
    moved: int = 0
    already_moved: int = 0
    deleted: int = 0
    failed: list[Problem] = field(default_factory=list)
    """Moves that were refused, or that started and did not arrive."""
    outdated: list[Problem] = field(default_factory=list)
    """Moves that were not started, because the cloud is no longer as the plan supposed."""


class Mover:
    def __init__(
        self,
        plan: Plan,
        api: Api,
        progress: Progress,
        limits: Limits,
        say: Callable[[str], None],
        stopping: threading.Event,
    ) -> None:
        self._plan, self._api, self._progress, self._limits = plan, api, progress, limits
        self._say, self._stopping = say, stopping
        self.tally = Tally()
        self._total = len(plan.moves)
        self._stops: dict[str, list[tuple[int, str]]] = {}
        """The wave and the destination of each of a resident's moves."""
        for number, wave in enumerate(plan.waves, 1):
            for move in wave.moves:
                self._stops.setdefault(move.id, []).append((number, api.api_name(move.destination)))
        self._running: dict[Move, float] = {}
        self._waiting_since: dict[Move, float] = {}
        self._wave = 0
        self._errors: dict[Move, str] = {}

    @property
    def is_over_budget(self) -> bool:
        return len(self.tally.failed) + len(self.tally.outdated) > self._limits.max_failures

    def _report(self, move: Move, what: str) -> None:
        tally = self.tally
        ended = tally.moved + tally.already_moved + tally.deleted + len(tally.failed) + len(tally.outdated)
        route = f"{plain(move.source)} -> {plain(move.destination or 'any host')}"
        self._say(f"[{ended}/{self._total}] {plain(move.id)} {route}: {what}")

    def _give_up(self, move: Move, problems: list[Problem], label: str, reason: str) -> None:
        problems.append(Problem(move.id, move.source, move.destination, reason))
        self._report(move, f"{label}: {reason}")

    def is_on_course(self, move: Move, seen: Observation) -> bool:
        """Return whether the resident is deleted, or on a host that the plan has it on at some point."""
        hosts = [self._api.api_name(move.source), *(host for _, host in self._stops[move.id])]
        return seen.activity is Activity.DELETED or seen.host in hosts

    def _is_past(self, move: Move, host: str) -> bool:
        later = (stop for wave, stop in self._stops.get(move.id, ()) if wave >= self._wave)
        return host != self._api.api_name(move.source) and (not move.destination or host in later)

    def _has_slot(self, move: Move) -> bool:
        busy = Counter(host for each in self._running for host in (each.source, each.destination) if host)
        within_total = len(self._running) < self._limits.parallel
        return within_total and max(busy[move.source], busy[move.destination]) < self._limits.per_host

    def _objection(self, move: Move, seen: Observation) -> str | None:
        if seen.host != self._api.api_name(move.source):
            return f"it is on {plain(seen.host)}"
        if seen.objection:
            return seen.objection
        if not move.destination:
            return None
        state = self._api.service_state(self._api.service_of(move.destination))
        if state is None or state.is_disabled:
            return f"{plain(move.destination)} is disabled"
        return None if state.is_up else f"{plain(move.destination)} is down"

    def _may_wait(self, move: Move) -> bool:
        since = self._waiting_since.setdefault(move, time.monotonic())
        return time.monotonic() < since + self._limits.grace_seconds

    def _begin(self, move: Move) -> bool:
        """Check the move against the live cloud, and start it. Return False if it must be tried again."""
        seen = self._api.observe(move)
        is_ours = self._progress.has("started", self._wave, move.id)
        if seen.activity is Activity.MIGRATING or (
            seen.activity is Activity.AWAITING_CONFIRMATION and is_ours
        ):
            self._running[move] = time.monotonic()
            self._report(move, "is already migrating; waiting for it")
        elif seen.activity is Activity.DELETED:
            self.tally.deleted += 1
            self._report(move, "has been deleted")
        elif seen.activity is Activity.BUILDING and self._may_wait(move):
            return False
        elif seen.activity is not Activity.BUILDING and self._is_past(move, seen.host):
            self.tally.already_moved += 1
            self._progress.record("moved", self._wave, move.id)
        elif objection := self._objection(move, seen):
            self._give_up(move, self.tally.outdated, "not started", objection)
        elif move.destination and (lack := self._api.lack_of_room(move)):
            if self._may_wait(move):
                return False
            self._give_up(move, self.tally.outdated, "not started", lack)
        else:
            self._start(move)
        return True

    def _start(self, move: Move) -> None:
        self._progress.record("started", self._wave, move.id)
        try:
            self._api.start(move)
        except ApiError as error:
            # A conflict can mean that the request of a run that was killed has only now been accepted.
            is_ours = error.status == 409 and self._api.observe(move).activity is Activity.MIGRATING
            if error.status is not None and error.status < 500 and not is_ours:
                return self._give_up(move, self.tally.failed, "refused", str(error))
            # The request may have been accepted, so only the resident's state can tell.
            self._report(move, f"{error}; checking whether it started")
        else:
            self._report(move, "started")
        self._running[move] = time.monotonic()
        return None

    def _follow(self, move: Move) -> None:
        seen = self._api.observe(move)
        is_ours = move.method is Method.COLD and self._progress.has("started", self._wave, move.id)
        arrived = seen.host == self._api.api_name(move.destination)
        if seen.activity is Activity.AWAITING_CONFIRMATION and is_ours and arrived:
            self._api.confirm(move)
        elif seen.activity is not Activity.MIGRATING:
            self._end(move, seen, arrived)
        elif time.monotonic() > self._running[move] + _REMINDER_SECONDS:
            self._running[move] = time.monotonic()
            self._report(move, "is still migrating")

    def _end(self, move: Move, seen: Observation, arrived: bool) -> None:
        del self._running[move]
        if seen.activity is Activity.DELETED:
            self.tally.deleted += 1
            self._report(move, "has been deleted")
        elif arrived or self._is_past(move, seen.host):
            self.tally.moved += 1
            self._progress.record("moved", self._wave, move.id)
            self._report(move, "moved")
        else:
            self._give_up(
                move,
                self.tally.failed,
                "failed",
                f"it is on {plain(seen.host)}: {self._api.why_failed(move)}",
            )

    def run_wave(self, number: int, moves: Sequence[Move]) -> None:
        """Return when no move is running, and all have been tried or no more may start."""
        self._wave = number
        waiting = [move for move in moves if not self._progress.has("moved", number, move.id)]
        self.tally.already_moved += len(moves) - len(waiting)
        # The moves that an earlier run started come first, so that they count towards the limits.
        waiting.sort(key=lambda move: not self._progress.has("started", number, move.id))
        while True:
            for move in list(self._running):
                self._patiently(self._follow, move)
            for move in list(waiting):
                if self._stopping.is_set() or self.is_over_budget:
                    waiting.clear()
                if waiting and self._has_slot(move) and self._patiently(self._begin, move):
                    waiting.remove(move)
            if not (waiting or self._running):
                return
            time.sleep(self._limits.poll_seconds)

    def _patiently(self, step: Callable[[Move], object], move: Move) -> bool:
        """An outage of the API proves nothing about a move, so the step is tried again later."""
        try:
            return bool(step(move))
        except ApiError as error:
            if error.is_unauthorized:
                raise
            if self._errors.get(move) != str(error):
                self._errors[move] = str(error)
                self._report(move, f"{error}; trying again")
        return False

    def move_newcomers(self, number: int, by_host: Mapping[str, Sequence[str]]) -> None:
        """Move the residents that the plan does not know, to wherever the scheduler puts them."""
        moves = [
            Move(key, host, "") for host, ids in by_host.items() for key in ids if key not in self._stops
        ]
        if moves and self._api.can_choose_destination and not self._limits.planned_only:
            self._say(
                f"Moving {counted(len(moves), self._api.resident_noun)} that came after the plan was made"
            )
            self._total += len(moves)
            self.run_wave(number, moves)
