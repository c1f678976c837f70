"""Compare settings on a history: choose on its first part, and report on the rest."""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from schedsvc.insight.history_result import HistoryResult
from schedsvc.replay.candidates import TODAY, Candidate
from schedsvc.replay.fleet import Refused, ReplayFleet
from schedsvc.replay.run import Replay
from schedsvc.replay.timeline import Timeline
from schedsvc.snapshot.history import Ask, Row

_PRECISION = 0.01
_MOST_TIMES_FEWEST = 3
# A change is worth making if it saves this share of what is refused, and this share of what is requested.
_LEAST_SAVING, _LEAST_SAVING_OF_ALL = 0.1, 0.001


@dataclass(frozen=True)
class Refusals:
    requests: int
    amount: int
    requested_amount: int

    @classmethod
    def of(cls, result: HistoryResult) -> "Refusals":
        return cls(
            sum(each.refused for each in result.flavors), result.refused_amount, result.requested_amount
        )

    def clearly_below(self, other: "Refusals") -> bool:
        least = max(_LEAST_SAVING * other.amount, _LEAST_SAVING_OF_ALL * self.requested_amount)
        return self.amount < other.amount and other.amount - self.amount >= least


@dataclass(frozen=True)
class Trial:
    """The results of one part of the history."""

    refused: Refusals
    """On the snapshot's hosts."""
    refused_on_fewest: Refusals
    """On the fewest hosts that hold the peak of the history up to the end of this part."""
    most_builds_at_once: int
    mean_stranded: float
    mean_empty_hosts: float

    def beats(self, other: "Trial") -> bool:
        if self.refused.clearly_below(other.refused):
            return True
        no_worse = self.refused.amount <= other.refused.amount
        return no_worse and self.refused_on_fewest.clearly_below(other.refused_on_fewest)


@dataclass(frozen=True)
class Result:
    name: str
    conf: dict[str, dict[str, str]]
    first_part: Trial
    rest: Trial
    hosts_needed: int | None
    """The fewest, within 1%, on which the whole history fits. It is None if no number that was tried did."""


@dataclass(frozen=True)
class Verdict:
    chosen: str
    """The settings that did best on the first part."""
    recommended: str | None
    """The same, if they also beat today's on the rest."""


class Tuner:
    def __init__(
        self,
        open_fleet: Callable[[Candidate], ReplayFleet[Any]],
        rows: Sequence[Row],
        split: int,
        seed: int,
        build_seconds: int,
    ) -> None:
        """The first `split` rows are the part to choose on."""
        self._open_fleet, self._rows, self.split = open_fleet, rows, split
        self._seed, self._build_seconds = seed, build_seconds
        today = self._replay(Candidate(TODAY, {}), rows)
        self.hosts, self.unit = len(today.fleet.usable()), today.fleet.unit
        self.caveats = today.fleet.sandbox.offline_caveats(each.request for each in today.prepared.values())
        self.never_fit = self._never_fit()
        self._fewest_for_first_part = self._fewest_hosts(today, rows[:split])
        self.fewest_hosts = self._fewest_hosts(today, rows)

    def _replay(self, candidate: Candidate, rows: Sequence[Row], hosts: int | None = None) -> Replay:
        fleet = self._open_fleet(candidate)
        if hosts is not None:
            fleet.resize(hosts)
        return Replay(fleet, rows, self._seed, self._build_seconds)

    def _never_fit(self) -> set[Ask]:
        """Return the requests that no host would take even if all were empty."""
        replay = self._replay(Candidate(TODAY, {}), self._rows)
        replay.fleet.empty()
        # A hint may name a server or volume that only the replay creates.
        unhinted = ((ask, each) for ask, each in replay.prepared.items() if not ask.hints)
        return {
            ask for ask, each in unhinted if replay.fleet.sandbox.decide(each.request).record.chosen is None
        }

    def _fewest_hosts(self, today: Replay, rows: Sequence[Row]) -> int:
        """Return the number of average hosts whose total free capacity covers the peak demand."""
        state = Timeline(today.fleet.sandbox, today.prepared.values())
        demands = {ask: np.array(state.vector(each)) for ask, each in today.prepared.items()}
        (now, peak), ends = np.zeros((2, len(state.resources))), list[tuple[float, int]]()
        for number, row in enumerate(rows):
            while ends and ends[0][0] <= row.start:
                now -= demands[rows[heapq.heappop(ends)[1]].ask]
            if row.ask not in self.never_fit:
                now += demands[row.ask]
                np.maximum(peak, now, out=peak)
                heapq.heappush(ends, (row.end, number))
        free = state.free.sum(axis=1)
        shares = np.divide(peak, free, out=np.zeros_like(peak), where=free > 0)
        return max(math.ceil(round(shares.max(initial=0) * self.hosts, 6)), 1)

    def _trial(self, candidate: Candidate, rows: Sequence[Row], counted_from: int, fewest: int) -> Trial:
        real, tight = (
            self._replay(candidate, rows, hosts).run("", counted_from=counted_from)[1]
            for hosts in (None, fewest)
        )
        costs = real.most_builds_at_once, real.mean_stranded, real.mean_empty_hosts
        return Trial(Refusals.of(real), Refusals.of(tight), *costs)

    def first_part(self, candidate: Candidate) -> Trial:
        return self._trial(candidate, self._rows[: self.split], 0, self._fewest_for_first_part)

    def rest(self, candidate: Candidate) -> Trial:
        """The first part is replayed again, to fill the hosts, but it is not counted."""
        return self._trial(candidate, self._rows, self.split, self.fewest_hosts)

    def _fits(self, candidate: Candidate, hosts: int) -> bool:
        def more_hosts_would_help(row: Row) -> bool:
            is_tied = row.membership and row.membership.group_policy == "affinity"
            return not (is_tied or '"same_host"' in row.ask.hints or row.ask in self.never_fit)

        steps = self._replay(candidate, self._rows, hosts).steps()
        return not any(
            isinstance(step.outcome, Refused) and more_hosts_would_help(step.row) for step in steps
        )

    def hosts_needed(self, candidate: Candidate) -> int | None:
        """Search upwards in growing steps, and then by bisection. A run ends at its first refusal."""
        step = precision = max(int(_PRECISION * self.fewest_hosts), 1)
        too_few, enough = self.fewest_hosts - 1, self.fewest_hosts
        while not self._fits(candidate, enough):
            if enough >= max(_MOST_TIMES_FEWEST * self.fewest_hosts, self.hosts):
                return None
            too_few, enough, step = enough, enough + step, 2 * step
        while enough - too_few > precision:
            middle = (too_few + enough) // 2
            too_few, enough = (too_few, middle) if self._fits(candidate, middle) else (middle, enough)
        return enough


def verdict(results: Sequence[Result]) -> Verdict:
    """`results` begins with today's. Later settings are bigger changes, so each must clearly be better."""
    best = today = results[0]
    for result in results:
        if result.first_part.beats(best.first_part):
            best = result
    return Verdict(best.name, best.name if best.rest.beats(today.rest) else None)
