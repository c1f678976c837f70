"""Say why a server or volume has no destination, and what would give it one."""

import numpy as np

from schedsvc.engine.contracts import Rejection
from schedsvc.engine.fleet import Mask
from schedsvc.engine.reasons import Obstacle, obstacle_of, sentence
from schedsvc.planner.cloud import Cloud, Reason, Resident

OVER_MAX_MOVES = Reason(
    "max_moves", "The plan has reached --max-moves.", "Raise it, or plan again afterwards."
)
NO_PLAN_FOUND = Reason(
    "no_plan_found",
    "It fits alone, but no order of moves was found that places it with the others.",
    "Plan again once the other moves have been made.",
)

_FIXES = {
    Obstacle.WRONG_ZONE: "Add or enable a {host} in its zone or aggregate.",
    Obstacle.EXCLUDED: "Move it together with the servers that it is tied to, by shelving them.",
    Obstacle.ANTI_AFFINITY: "Add a {host}, or make room on one that has no member of its group.",
    Obstacle.FULL: "Add capacity, or delete or shrink a {resident}.",
}
_DEFAULT_FIX = {
    "compute": "Add or enable a host that suits it, or resize it.",
    "volume": "Add a pool that suits it, or retype it.",
}


def _nearest(cloud: Cloud, problem: str, host: int, rejection: Rejection) -> Reason:
    fix = _FIXES.get(obstacle_of(rejection.code), _DEFAULT_FIX[cloud.kind])
    return Reason(
        rejection.code,
        f"{problem} The nearest miss: {sentence(cloud.hosts[host].name, rejection)}.",
        fix.format(host=cloud.host_noun, resident=cloud.resident_noun),
    )


def why_stuck(cloud: Cloud, resident: Resident, targets: Mask) -> Reason:
    """Return why the resident cannot go to any of the `targets`, as they are now."""
    home, shape, noun = cloud.home.get(resident), resident.shape, cloud.host_noun
    if home is not None and (pinned := cloud.pinned(resident)):
        return pinned
    others = targets & cloud.usable & (np.arange(len(targets)) != home)
    if not others.any():
        return Reason("no_other_host", f"No other {noun} is enabled and up.", f"Add or enable a {noun}.")
    if not (allowed := others & cloud.eligible(shape)).any():
        host, rejection = cloud.why_ineligible(shape, others) or (int(others.argmax()), Rejection("rejected"))
        return _nearest(
            cloud, f"No other {noun} would pass the filters, even if it were empty.", host, rejection
        )
    for mismatch in cloud.mismatches(resident) if home is not None else ():
        if not (allowed & mismatch.allowed).any():
            return mismatch.reason
        allowed &= mismatch.allowed
    rejected = None
    for host in np.flatnonzero(allowed & cloud.with_room(shape)).tolist():
        with cloud.journal.trial():
            if (verdict := cloud.add(resident, host)) is None:
                return NO_PLAN_FOUND
        rejected = rejected or (host, verdict)
    if rejected:
        return _nearest(cloud, f"The filters reject every {noun} that has room.", *rejected)
    hosts, wanted = np.flatnonzero(allowed), shape.demand[shape.rows, None]
    lacking = np.maximum(1 - cloud.free[shape.rows][:, hosts] / wanted, 0)
    nearest = int(lacking.sum(axis=0).argmin())
    host, row = int(hosts[nearest]), int(shape.rows[lacking[:, nearest].argmax()])
    figures = (int(shape.demand[row]), int(max(cloud.free[row, host], 0)), int(cloud.capacity[row, host]))
    return _nearest(
        cloud,
        f"No suitable {noun} has room.",
        host,
        Rejection("not_enough_room", cloud.resources[row], *figures),
    )
