"""The results of comparing our decision with the stock scheduler's."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from schedsvc.engine.record import Record


class Verdict(enum.StrEnum):
    """These values are stored in the comparison file, so they may be added to but never renamed."""

    AGREED = "agreed"
    TIE = "tie"
    DEPARTURE = "departure"
    CHANGED_STATE = "changed_state"
    UNKNOWN = "unknown"
    NOT_COMPARED = "not_compared"


@dataclass(frozen=True, slots=True)
class Assessment:
    """A verdict and the reason for it."""

    verdict: Verdict
    reason: str = ""  # A fixed phrase. It is stored, and `schedsvc shadow` counts comparisons by it.
    detail: str = ""


AGREED = Assessment(Verdict.AGREED)
TIE = Assessment(Verdict.TIE, "equal scores, or a draw by lot")
IN_FLIGHT = Assessment(Verdict.DEPARTURE, "we count work in flight that stock does not")
INVALID_HOST = Assessment(Verdict.DEPARTURE, "stock fails the request for one odd host, which we exclude")
OVERLAP = Assessment(Verdict.CHANGED_STATE, "stock was serving other requests at the same time")
HOST_CHANGED = Assessment(Verdict.CHANGED_STATE, "a host changed while stock was deciding")
BEHIND = Assessment(Verdict.NOT_COMPARED, "the shadow had fallen behind")
ANSWER_NOT_SEEN = Assessment(Verdict.NOT_COMPARED, "stock's answer was never seen")


def failed(error: str) -> Assessment:
    return Assessment(Verdict.NOT_COMPARED, "the shadow could not decide", error)


@dataclass(frozen=True, slots=True)
class Comparison:
    """Stock's host and ours for one resource. None is a refusal, unless nothing was compared."""

    at: datetime
    operation: str
    request_id: str | None
    resource_id: str | None
    request: Mapping[str, object]
    finding: Assessment
    stock: str | None = None
    ours: str | None = None
    record: Record | None = None
    cause: str | None = None  # Why we would refuse, if `record` does not say.
    code: str | None = None  # The stable code of `cause`.
