"""What a comparison can come to."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from schedsvc.engine.record import Record


class Verdict(enum.StrEnum):
    """Stored in the file: add values, never rename them."""

    AGREED = "agreed"
    TIE = "tie"
    DEPARTURE = "departure"
    CHANGED_STATE = "changed_state"
    UNKNOWN = "unknown"
    NOT_COMPARED = "not_compared"


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: Verdict
    reason: str = ""
    """One of a few fixed phrases, so that findings can be counted by it."""
    detail: str = ""


AGREED = Finding(Verdict.AGREED)
TIE = Finding(Verdict.TIE, "equal scores, or a draw by lot")
IN_FLIGHT = Finding(Verdict.DEPARTURE, "we count work in flight that stock does not")
ODD_HOST = Finding(Verdict.DEPARTURE, "stock fails the request for one odd host, which we exclude")
OVERLAP = Finding(Verdict.CHANGED_STATE, "stock was serving other requests at the same time")
CHANGED = Finding(Verdict.CHANGED_STATE, "a host changed while stock was deciding")
BEHIND = Finding(Verdict.NOT_COMPARED, "the shadow had fallen behind")
UNSEEN = Finding(Verdict.NOT_COMPARED, "stock's answer was never seen")


def failed(error: str) -> Finding:
    return Finding(Verdict.NOT_COMPARED, "the shadow could not decide", error)


@dataclass(frozen=True, slots=True)
class Comparison:
    at: datetime
    operation: str
    request_id: str | None
    resource_id: str | None
    request: Mapping[str, Any]
    finding: Finding
    stock: str | None = None
    """None for a refusal, unless nothing was compared. The same goes for `ours`."""
    ours: str | None = None
    record: Record | None = None
    cause: str | None = None
    """Why we would refuse, where `record` does not tell. `code` is its stable name."""
    code: str | None = None
