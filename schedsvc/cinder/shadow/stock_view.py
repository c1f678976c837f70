"""The pools as cinder-scheduler may have seen them.

Each of its processes starts from a pool's last report, and takes off what it has itself placed there
since. It ignores a report that is stamped before the last of those placements.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from schedsvc.shadow import verdicts
from schedsvc.shadow.replay import Version
from schedsvc.shadow.timeline import Timeline
from schedsvc.volume.pool import Pool

# Stock and we hear of the same event at slightly different times.
SLACK = timedelta(seconds=1)


@dataclass(frozen=True, slots=True)
class Placed:
    """Stock's answer to one request. It decided at some time between `asked` and `seen`."""

    pool: str | None
    gigabytes: int
    asked: datetime
    seen: datetime
    surely_counted: bool
    """By the process that served it."""
    lone_scheduler: bool = False


def versions(
    this: Placed, others: Iterable[Placed], timeline: Timeline[Pool], ours: Mapping[str, Pool]
) -> dict[str, list[Version[Pool]]]:
    by_pool: defaultdict[str, list[Placed]] = defaultdict(list)
    for each in others:
        if each.pool and each.gigabytes and each.asked < this.seen:
            by_pool[each.pool].append(each)
    claimed = (name for name, pool in ours.items() if pool.claimed_gb)
    names = {*by_pool, *claimed, *timeline.changed(this.asked - SLACK, this.seen)}
    return {name: list(_versions(name, this, by_pool[name], timeline, ours.get(name))) for name in names}


def _versions(
    name: str, this: Placed, others: Sequence[Placed], timeline: Timeline[Pool], ours: Pool | None
) -> Iterator[Version[Pool]]:
    current = timeline.between(name, this.asked, this.asked)[0][1]
    for report in sorted(_reports(name, this, others, timeline), key=lambda each: each is not current):
        if report is None:
            yield Version(None, None if current is None else verdicts.CHANGED)
            continue
        since = [each for each in others if each.seen > report.reported_at - SLACK]
        earlier = [each for each in since if each.seen < this.asked]
        after_report = [each for each in earlier if each.asked > report.reported_at]
        sure = [
            each
            for each in after_report
            if each.surely_counted and each.lone_scheduler and this.lone_scheduler
        ]
        likeliest_first = (after_report, sure, earlier, since)
        amounts = dict.fromkeys(sum(each.gigabytes for each in some) for some in likeliest_first)
        for gigabytes in amounts:
            if report is not current:
                yield Version(report.less(gigabytes), verdicts.CHANGED)
            elif ours is not None and gigabytes == ours.claimed_gb:
                yield Version(ours)
            else:
                overlapping = len(since) > len(earlier)
                yield Version(report.less(gigabytes), verdicts.OVERLAP if overlapping else verdicts.IN_FLIGHT)


def _reports(
    name: str, this: Placed, others: Sequence[Placed], timeline: Timeline[Pool]
) -> list[Pool | None]:
    found = timeline.between(name, this.asked - SLACK, this.seen)
    while (first := found[0][1]) and any(
        first.reported_at < each.seen and each.asked < found[0][0] + SLACK for each in others
    ):
        before = found[0][0] - timedelta.resolution
        earlier = timeline.between(name, before, before)[0]
        if earlier[1] is None or earlier[1] is first:
            break
        found.insert(0, earlier)
    return [pool for _, pool in found]
