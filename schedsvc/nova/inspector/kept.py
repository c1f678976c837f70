"""List the allocations that may be unused, each with the command that frees it."""

import shlex
from collections.abc import Iterable, Iterator

from schedsvc.insight.inspector import KeptAllocation
from schedsvc.nova.reservations.model import Reservation


def allocations(reservations: Iterable[Reservation]) -> Iterator[KeptAllocation]:
    for kept in sorted(reservations, key=lambda reservation: reservation.claim.created_at):
        if reason := kept.intent.kept_because:
            providers = [word for provider in sorted(kept.intent.taken) for word in ("--provider", provider)]
            command = f"openstack resource provider allocation unset {shlex.join([*providers, kept.server])}"
            yield KeptAllocation(kept.server, kept.intent.host, kept.claim.created_at, reason, command)
