"""NoValidHost, with one text for the operator and another for the tenant."""

from __future__ import annotations

from schedsvc.engine.record import Record
from schedsvc.engine.text import plain
from schedsvc.nova.placement import Refused, Unavailable
from schedsvc.nova.query.model import Query
from schedsvc.rpc.messages import RemoteError

EMPTY = "placement_empty"

_NOT_ENOUGH = "There are not enough hosts available."


class Refusal(Exception):
    """It has a `record` if the hosts went through the funnel, and otherwise a `code`."""

    def __init__(
        self,
        cause: str,
        record: Record | None = None,
        *,
        code: str | None = None,
        told: str = _NOT_ENOUGH,
        query: Query | None = None,
    ) -> None:
        super().__init__(plain(cause, 2000))
        self.record = record
        self.code = code
        self.told = told
        """What the tenant reads. It names no figure, and no host but one that was asked for."""
        self.query = query
        """The query that Placement refused, or had nothing for."""

    @classmethod
    def by_prefilter(cls, code: str, cause: str, told: str) -> Refusal:
        return cls(cause, code=code, told=f"Scheduling failed: {plain(told)}")

    @classmethod
    def by_empty_answer(cls, query: Query) -> Refusal:
        return cls(f"Placement has no candidate for {query}", code=EMPTY, told="", query=query)

    @classmethod
    def by_placement(cls, error: Unavailable | Refused, query: Query | None = None) -> Refusal:
        if isinstance(error, Unavailable):
            return cls(f"Placement is unreachable: {error}", code="placement_unreachable", told="")
        return cls(f"Placement refused the request: {error}", code="placement_refused", told="", query=query)

    def for_caller(self) -> RemoteError:
        text = f"No valid host was found. {self.told}"
        return RemoteError("nova.exception", "NoValidHost", text, reason=self.told, code=500)
