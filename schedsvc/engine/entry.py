"""One request's decision, as it is logged, stored and explained."""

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
    """A few bounded facts about what was asked for."""
    chosen: str | None
    cause: str | None = None
    record: Record | None = None
    code: str | None = None
    """The stable name of a cause that the record's funnel does not tell, such as `attempts_spent`."""
    hints: tuple[str, ...] = ()
    """Sentences for the operator, about what only the front end could find out."""
    scheduler: str = ""
    """Set on reading."""

    @property
    def cause_code(self) -> str | None:
        if self.chosen is not None:
            return None
        return self.code or (self.record.code if self.record and not self.record.chosen else ERROR)


def code_of(error: BaseException) -> str:
    return INVALID_REQUEST if isinstance(error, InvalidRequest) else ERROR
