"""Explain which weigher put the chosen host ahead."""

import math
from dataclasses import dataclass

from schedsvc.engine.record import Leader, Record
from schedsvc.engine.text import plain


@dataclass(frozen=True, slots=True)
class Margin:
    weigher: str | None
    """The deciding weigher, or None after a tie, a random choice or a single candidate."""
    sentence: str


def format_score(score: float) -> str:
    if 0 < abs(score) < 0.001:
        return f"{score:.1e}"
    return f"{score + 0:.{0 if abs(score) >= 1000 else 3}f}"  # Adding 0 turns -0.0 into 0.0.


def compare(winner: Leader, other: Leader) -> Margin:
    lead, name = winner.total - other.total, plain(other.host)
    if lead < 0 and not math.isclose(winner.total, other.total):
        return Margin(None, f"A random choice decided: {name} scored {format_score(-lead)} more.")
    by_weigher = winner.lead_over(other)
    if math.isclose(winner.total, other.total) or not by_weigher:
        return Margin(None, f"It tied with {name}; their order or a random choice decided.")
    weigher = max(by_weigher, key=by_weigher.__getitem__)
    sentence = (
        f"{plain(weigher)} decided: it scored the winner {format_score(by_weigher[weigher])} above {name}"
    )
    if by_weigher[weigher] > lead and not math.isclose(by_weigher[weigher], lead):
        sentence += ", which would lead without it"
    return Margin(weigher, f"{sentence}.")


def winning_margin(record: Record) -> Margin | None:
    """Compare the chosen host with the best of the others. A refusal gives None."""
    if not record.leaders:
        return None
    if len(record.leaders) == 1:
        return Margin(None, "No other candidate passed the filters, so no weigher decided.")
    winner, *others = record.leaders
    return compare(winner, max(others, key=lambda leader: leader.total))
