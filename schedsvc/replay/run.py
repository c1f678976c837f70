"""Replay a history: place each request in turn, and delete what has ended before it."""

import heapq
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from schedsvc.engine.contracts import InvalidRequest
from schedsvc.insight import explain, simulation
from schedsvc.insight.history_result import FlavorResult, HistoryResult, Point
from schedsvc.insight.simulation import Run
from schedsvc.replay import timeline
from schedsvc.replay.fleet import Placed, Prepared, Refused, ReplayFleet, Templates
from schedsvc.replay.servers import ServerFleet
from schedsvc.replay.timeline import Timeline
from schedsvc.replay.volumes import VolumeFleet
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.history import Ask, Row
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.pools import PoolSandbox
from schedsvc.snapshot.sandbox import FleetView

BUILD_SECONDS = 60
"""Requests that reach one host within this time count as being built at once, unless a time is given."""

_MAX_POINTS = 200
_SEEDS_PER_RUN = 1 << 24


class _Event(NamedTuple):
    at: float
    order: int
    happen: Callable[[], None]


class Step(NamedTuple):
    number: int
    row: Row
    prepared: Prepared[Any]
    outcome: Placed | Refused


def fleet_of(sandbox: FleetView, templates: Templates) -> ReplayFleet[Any]:
    if isinstance(view := sandbox.fleet_view(), HostSandbox):
        return ServerFleet(view, templates)
    assert isinstance(view, PoolSandbox)
    return VolumeFleet(view, templates)


class Replay:
    def __init__(self, fleet: ReplayFleet[Any], rows: Sequence[Row], seed: int, build_seconds: int) -> None:
        """Read every distinct request first, so that a bad row is reported before a long run."""
        self.fleet, self._rows, self._seed, self._build_seconds = fleet, rows, seed, build_seconds
        self.prepared: dict[Ask, Prepared[Any]] = {}
        self._on_delete: Callable[[str], None] = lambda _: None
        for row in rows:
            if row.ask not in self.prepared:
                try:
                    self.prepared[row.ask] = fleet.prepare(row.ask)
                except (CaseError, InvalidRequest) as error:
                    raise CaseError(f"line {row.line}: {str(error).removeprefix('request.')}") from None

    def steps(self) -> Iterator[Step]:
        """Yield each decision. An `end` is used only here, and only once its time has come."""
        fleet, live = self.fleet, set[str]()
        events: list[_Event] = []

        def delete(placed: Placed, resource_id: str) -> None:
            placed.delete()
            live.remove(resource_id)
            self._on_delete(placed.host)

        for number, row in enumerate(self._rows):
            while events and events[0].at <= row.start:
                heapq.heappop(events).happen()
            resource_id = row.id.lower() if row.id and row.id.lower() not in live else f"(row {number})"
            prepared, seed = self.prepared[row.ask], self._seed * _SEEDS_PER_RUN + number
            outcome = fleet.place(prepared, row.membership, resource_id, seed)
            if isinstance(outcome, Placed):
                live.add(resource_id)
                if row.end < math.inf:
                    heapq.heappush(events, _Event(row.end, 2 * number, partial(delete, outcome, resource_id)))
                if self._build_seconds:
                    fleet.add_builds(outcome.host, 1)
                    built = partial(fleet.add_builds, outcome.host, -1)
                    heapq.heappush(events, _Event(row.start + self._build_seconds, 2 * number + 1, built))
            yield Step(number, row, prepared, outcome)

    def run(
        self, label: str, tick: Callable[[], object] = int, counted_from: int = 0
    ) -> tuple[Run, HistoryResult, list[str]]:
        """Return the results of the rows from `counted_from` on, and the host of each row, or ""."""
        rows, sandbox = self._rows, self.fleet.sandbox
        run, state = (
            simulation.new_run(label, sandbox),
            Timeline(sandbox, (self.prepared[r.ask] for r in rows)),
        )
        self._on_delete = partial(state.note, sign=-1)
        tally, stride = _Tally(run, self._build_seconds or BUILD_SECONDS), math.ceil(len(rows) / _MAX_POINTS)
        hosts, points = list[str](), list[Point]()
        for step in self.steps():
            hosts.append(host := step.outcome.host if isinstance(step.outcome, Placed) else "")
            if host:
                state.note(host, 1)
            if step.number >= counted_from:
                tally.add(step)
                if not step.number % stride or len(hosts) == len(rows):
                    points.append(state.point(step.row.start, len(hosts) - counted_from, run.refused))
            tick()
        run.after = simulation.utilisations(sandbox, run.names)
        run.caveats = sandbox.offline_caveats(prepared.request for prepared in self.prepared.values())
        return run, tally.result(self.fleet.unit, points), hosts


class _Tally:
    def __init__(self, run: Run, build_seconds: int) -> None:
        self._run, self._build_seconds = run, build_seconds
        self._requested, self._refused = Counter[Prepared[Any]](), Counter[Prepared[Any]]()
        self._causes: dict[tuple[object, ...], str] = {}
        self._builds: Mapping[str, deque[float]] = defaultdict(deque)
        self._most_builds = 0

    def add(self, step: Step) -> None:
        run, outcome = self._run, step.outcome
        self._requested[step.prepared] += 1
        if isinstance(outcome, Placed):
            run.by_host[outcome.host] += 1
            (builds := self._builds[outcome.host]).append(step.row.start)
            while builds[0] <= step.row.start - self._build_seconds:
                builds.popleft()
            self._most_builds = max(self._most_builds, len(builds))
            return
        self._refused[step.prepared] += 1
        if (key := (step.prepared, outcome.record.code)) not in self._causes:
            self._causes[key] = explain.title(outcome.diagnose())
        run.causes[self._causes[key]] += 1
        run.first_refusal = run.first_refusal or step.number + 1

    def result(self, unit: str, points: list[Point]) -> HistoryResult:
        requested, refused = Counter[str](), Counter[str]()
        for prepared, count in self._requested.items():
            requested[prepared.label] += count
            refused[prepared.label] += self._refused[prepared]
        flavors = [FlavorResult(label, count, refused[label]) for label, count in requested.most_common()]
        return HistoryResult(
            unit,
            sum(prepared.amount * count for prepared, count in self._requested.items()),
            sum(prepared.amount * count for prepared, count in self._refused.items()),
            self._most_builds,
            max(point.utilisation for point in points),
            round(timeline.mean(points, "stranded"), 6),
            round(timeline.mean(points, "empty_hosts"), 1),
            sorted(flavors, key=lambda each: -each.refused),
            points,
        )
