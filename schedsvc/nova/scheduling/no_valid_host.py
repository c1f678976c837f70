"""Turn a refusal into the NoValidHost error that the conductor and the tenant get."""

from schedsvc.compute.query.model import Query
from schedsvc.compute.refusal import Refusal
from schedsvc.engine.reasons import Obstacle, obstacle_of
from schedsvc.nova.placement.client import Refused, Unavailable
from schedsvc.rpc.messages import RemoteError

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


def because_of_placement(error: Unavailable | Refused, query: Query | None = None) -> Refusal:
    if isinstance(error, Unavailable):
        return Refusal(f"Placement is unreachable: {error}", code="placement_unreachable", tenant_message="")
    return Refusal(
        f"Placement refused the request: {error}", code="placement_refused", tenant_message="", query=query
    )


def reason_for_tenant(refusal: Refusal) -> str:
    """Return the reason to show the tenant, or "" if the cause is not certain."""
    record = refusal.record
    code = refusal.code or (record.code if record else "")
    diagnosed = record is not None and record.diagnosis is not None
    return _REASONS_BY_CODE.get(code, _REASONS[obstacle_of(code)] if diagnosed else "")


def error_for_caller(refusal: Refusal, reason: str = "") -> RemoteError:
    """Build the error. `reason` comes after stock's words, which tenants' scripts may match."""
    told = " ".join(filter(None, (refusal.tenant_message, reason)))
    return RemoteError(
        "nova.exception", "NoValidHost", f"No valid host was found. {told}", reason=told, code=500
    )
