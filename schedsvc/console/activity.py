"""What a service has placed and refused in the last day, by cause and by hour."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from schedsvc.console.sources import Source
from schedsvc.insight import explain
from schedsvc.insight.explain import CauseView
from schedsvc.store.database import utcnow

HOURS = 24
MAX_CAUSES = 12

_HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class Cause(CauseView):
    by_hour: Sequence[int]


@dataclass(frozen=True)
class Activity:
    since: datetime
    """The start of the first hour. The last hour is the one that has not ended."""
    placed: int
    refused: int
    causes: Sequence[Cause]
    refused_by_hour: Sequence[int]
    refused_in_last_hour: int
    daemons: Sequence[str] | None

    @property
    def is_partial(self) -> bool:
        """Whether only the latest refusals were read."""
        return sum(self.refused_by_hour) < self.refused


def read(source: Source) -> Activity | None:
    if not (records := source.decisions()):
        return None
    now = utcnow()
    since = now.replace(minute=0, second=0, microsecond=0) - (HOURS - 1) * _HOUR
    view, groups = explain.recent_refusals(records, since)

    def by_hour(times: Sequence[datetime]) -> list[int]:
        hours = Counter(min((at - since) // _HOUR, HOURS - 1) for at in times)
        return [hours[hour] for hour in range(HOURS)]

    causes = [
        Cause(**vars(cause), by_hour=by_hour([entry.at for entry in entries]))
        for cause, entries in zip(view.causes[:MAX_CAUSES], groups, strict=False)
    ]
    times, daemons = [entry.at for entries in groups for entry in entries], source.daemons()
    recent = sum(at > now - _HOUR for at in times)
    return Activity(
        since,
        view.placed,
        view.refused,
        causes,
        by_hour(times),
        recent,
        None if daemons is None else sorted(daemons),
    )
