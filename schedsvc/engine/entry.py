"""An entry of the decision log: one request's outcome, as it is logged, stored and explained."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.record import INVALID_REQUEST, Record

ERROR = "error"


@dataclass(frozen=True, slots=True)
class Entry:
    at: datetime
    operation: str
    request_id: str | None
    resource_id: str | None
    request: Mapping[str, Any]
    """A summary of the request, of bounded size."""
    chosen: str | None
    cause: str | None = None
    record: Record | None = None
    code: str | None = None
    """The code of a failure that did not come from a filter, such as `attempts_spent`."""
    hints: tuple[str, ...] = ()
    """Advice for the operator, from facts that only the front end has."""
    scheduler: str = ""
    """The scheduler that made the decision. It is set only on entries read from the database."""

    @property
    def cause_code(self) -> str | None:
        if self.chosen is not None:
            return None
        return self.code or (self.record.code if self.record and not self.record.chosen else ERROR)


def code_of(error: BaseException) -> str:
    return INVALID_REQUEST if isinstance(error, InvalidRequest) else ERROR
