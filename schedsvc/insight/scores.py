"""Say why the winner won."""

import math
from dataclasses import dataclass

from schedsvc.engine.record import Leader, Record
from schedsvc.engine.text import plain


@dataclass(frozen=True, slots=True)
class Decider:
    weigher: str | None
    """None where no weigher settled it."""
    sentence: str


def points(score: float) -> str:
    return (
        f"{score + 0:.0f}"
        if abs(score) >= 1000
        else f"{score:.1e}"
        if 0 < abs(score) < 0.001
        else f"{score + 0:.3f}"
    )


def compare(winner: Leader, other: Leader) -> Decider:
    lead, name = winner.total - other.total, plain(other.host)
    if lead < 0 and not math.isclose(winner.total, other.total):
        return Decider(None, f"A draw by lot decided: {name} scored {points(-lead)} more.")
    by_weigher = winner.lead_over(other)
    if math.isclose(winner.total, other.total) or not by_weigher:
        return Decider(None, f"It tied with {name}; order or a draw by lot decided.")
    weigher = max(by_weigher, key=by_weigher.__getitem__)
    sentence = f"{plain(weigher)} decided: it scored the winner {points(by_weigher[weigher])} above {name}"
    if by_weigher[weigher] > lead and not math.isclose(by_weigher[weigher], lead):
        sentence += ", which would lead without it"
    return Decider(weigher, f"{sentence}.")


def decider(record: Record) -> Decider | None:
    if not record.leaders:
        return None
    if len(record.leaders) == 1:
        return Decider(None, "Nothing else passed, so no weigher decided.")
    winner, *others = record.leaders
    return compare(winner, max(others, key=lambda leader: leader.total))
