"""Collect the result of every filter and weigher for every host in a dry run."""

from dataclasses import dataclass, field

from schedsvc.engine.contracts import Rejection
from schedsvc.engine.record import Leader, Score


@dataclass
class DecisionTrace:
    rejected: dict[str, tuple[str, Rejection]] = field(default_factory=dict)
    """The rejecting stage and its reason, by host name."""
    _scores: dict[str, dict[str, Score]] = field(default_factory=dict)

    def filtered(self, stage: str, host: str, rejection: Rejection | None) -> None:
        # The filters run again for each server of a request, and the last run counts.
        if rejection is None:
            self.rejected.pop(host, None)
        else:
            self.rejected[host] = stage, rejection

    def weighed(self, host: str, score: Score) -> None:
        self._scores.setdefault(host, {})[score.weigher] = score

    def standing(self, host: str) -> Leader:
        scores = tuple(self._scores.get(host, {}).values())
        return Leader(host, sum(score.weighted for score in scores), scores)
