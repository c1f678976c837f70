"""NoValidHost, with one text for the operator and another for the tenant."""

from __future__ import annotations

from schedsvc.compute.planning import Plan
from schedsvc.engine.reasons import Obstacle, obstacle_of
from schedsvc.engine.record import Record
from schedsvc.engine.text import plain
from schedsvc.nova.placement import Refused, Unavailable
from schedsvc.nova.query.model import Query
from schedsvc.rpc.messages import RemoteError

EMPTY = "placement_empty"
NOT_OFFERED = "not_offered_by_placement"

_NOT_ENOUGH = "There are not enough hosts available."
# No host, figure or name of the operator's is in these, and each leaves room in a fault's 255 characters.
_REASONS = {
    Obstacle.NOT_REQUESTED: "The requested host cannot be used.",
    Obstacle.MISMATCH: "No host has the features that this flavor and image require.",
    Obstacle.WRONG_ZONE: "No suitable host is in the requested availability zone. Try another zone.",
    Obstacle.EXCLUDED: "The request's server group or scheduler hints rule out every suitable host.",
    Obstacle.RESTRICTED: "The cloud's rules do not allow this request on any suitable host.",
    Obstacle.TOO_LARGE: "This flavor is too large for any suitable host. Try a smaller flavor.",
    Obstacle.OUT_OF_SERVICE: "The suitable hosts are out of service for now. Try again later.",
    Obstacle.ANTI_AFFINITY: "The request's anti-affinity rule leaves no suitable host.",
    Obstacle.FULL: "The suitable hosts are full for now. Try again later, or try a smaller flavor.",
}
_TRY_LATER = "The scheduler cannot place servers at the moment. Try again later."
_REASONS_BY_CODE = {
    "placement_refused": _REASONS[Obstacle.MISMATCH],
    "placement_unreachable": _TRY_LATER,
    "claims_keep_failing": _TRY_LATER,
    "plugin_error": _TRY_LATER,
    "invalid_request": "The request, or one of its scheduler hints, is not valid.",
    "not_in_aggregate": "No suitable host is open to this project, or reaches the requested networks.",
    "ignored_by_the_request": "No other suitable host exists.",
    "in_another_cell": "No other suitable host exists.",
}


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
        plan: Plan | None = None,
    ) -> None:
        super().__init__(plain(cause, 2000))
        self.record = record
        self.code = code
        self.told = told
        """What the tenant reads. It names no figure, and no host but one that was asked for."""
        self.query = query
        """The query that Placement refused, or had nothing for."""
        self.plan = plan
        """How far the request got, if it reached the filters."""

    @classmethod
    def by_prefilter(cls, code: str, cause: str, told: str) -> Refusal:
        return cls(cause, code=code, told=f"Scheduling failed: {plain(told)}")

    @classmethod
    def by_empty_answer(cls, query: Query) -> Refusal:
        return cls(
            f"Placement has no candidate, and why is not known; the query was {query}",
            code=EMPTY,
            told="",
            query=query,
        )

    @classmethod
    def by_placement(cls, error: Unavailable | Refused, query: Query | None = None) -> Refusal:
        if isinstance(error, Unavailable):
            return cls(f"Placement is unreachable: {error}", code="placement_unreachable", told="")
        return cls(f"Placement refused the request: {error}", code="placement_refused", told="", query=query)

    @property
    def can_be_diagnosed(self) -> bool:
        return self.plan is not None or self.code == EMPTY

    @property
    def reason_for_tenant(self) -> str:
        """Empty where the cause is not known for sure."""
        code = self.code or (self.record.code if self.record else "")
        diagnosed = self.record is not None and self.record.diagnosis is not None
        return _REASONS_BY_CODE.get(code, _REASONS[obstacle_of(code)] if diagnosed else "")

    def for_caller(self, reason: str = "") -> RemoteError:
        """`reason` comes after stock's words, which tenants' scripts may match."""
        told = " ".join(filter(None, (self.told, reason)))
        return RemoteError(
            "nova.exception", "NoValidHost", f"No valid host was found. {told}", reason=told, code=500
        )
