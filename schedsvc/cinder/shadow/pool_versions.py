"""Works out the states in which cinder-scheduler may have seen each pool.

Each of its processes starts from a pool's last report, and subtracts what that process has placed there
since. It ignores a report whose timestamp is before the last of those placements.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from schedsvc.shadow import verdicts
from schedsvc.shadow.history import HostHistory
from schedsvc.shadow.replay import HostVersion
from schedsvc.volume.pool import Pool

# Stock and the shadow receive the same event at slightly different times.
TIME_TOLERANCE = timedelta(seconds=1)


@dataclass(frozen=True, slots=True)
class StockPlacement:
    """Stock's answer to one request, which it decided between `requested_at` and `answered_at`."""

    pool: str | None
    gigabytes: int
    requested_at: datetime
    answered_at: datetime
    known_subtracted: bool  # The process that served the request has certainly subtracted it from the pool.
    single_scheduler: bool = False  # At most one cinder-scheduler was alive.


def versions(
    this: StockPlacement,
    others: Iterable[StockPlacement],
    history: HostHistory[Pool],
    ours: Mapping[str, Pool],
) -> dict[str, list[HostVersion[Pool]]]:
    """Return the versions, likeliest first, of each pool that stock may have seen differently from us."""
    by_pool: defaultdict[str, list[StockPlacement]] = defaultdict(list)
    for other in others:
        if other.pool and other.gigabytes and other.requested_at < this.answered_at:
            by_pool[other.pool].append(other)
    claimed = (name for name, pool in ours.items() if pool.claimed_gb)
    names = {*by_pool, *claimed, *history.changed(this.requested_at - TIME_TOLERANCE, this.answered_at)}
    return {name: list(_versions(name, this, by_pool[name], history, ours.get(name))) for name in names}


def _versions(
    name: str,
    this: StockPlacement,
    others: Sequence[StockPlacement],
    history: HostHistory[Pool],
    ours: Pool | None,
) -> Iterator[HostVersion[Pool]]:
    current = history.between(name, this.requested_at, this.requested_at)[0][1]
    for report in sorted(_reports(name, this, others, history), key=lambda pool: pool is not current):
        if report is None:
            yield HostVersion(None, None if current is None else verdicts.HOST_CHANGED)
            continue
        since = [other for other in others if other.answered_at > report.reported_at - TIME_TOLERANCE]
        earlier = [other for other in since if other.answered_at < this.requested_at]
        after_report = [other for other in earlier if other.requested_at > report.reported_at]
        counted = [other for other in after_report if other.known_subtracted and other.single_scheduler]
        likeliest_first = (after_report, counted if this.single_scheduler else [], earlier, since)
        amounts = dict.fromkeys(sum(other.gigabytes for other in subset) for subset in likeliest_first)
        for gigabytes in amounts:
            if report is not current:
                yield HostVersion(report.less(gigabytes), verdicts.HOST_CHANGED)
            elif ours is not None and gigabytes == ours.claimed_gb:
                yield HostVersion(ours)
            else:
                explanation = verdicts.OVERLAP if len(since) > len(earlier) else verdicts.IN_FLIGHT
                yield HostVersion(report.less(gigabytes), explanation)


def _reports(
    name: str, this: StockPlacement, others: Sequence[StockPlacement], history: HostHistory[Pool]
) -> list[Pool | None]:
    """Return the reports that stock may have used, including older ones if it ignored their successors."""
    reports = history.between(name, this.requested_at - TIME_TOLERANCE, this.answered_at)
    while (first := reports[0][1]) and any(
        first.reported_at < other.answered_at and other.requested_at < reports[0][0] + TIME_TOLERANCE
        for other in others
    ):
        before = reports[0][0] - timedelta.resolution
        earlier = history.between(name, before, before)[0]
        if earlier[1] is None or earlier[1] is first:
            break
        reports.insert(0, earlier)
    return [pool for _, pool in reports]
