"""Allocations that may be unused, as the operator sees them."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from schedsvc.nova.reservations.model import Reservation


@dataclass(frozen=True, slots=True)
class KeptAllocation:
    server: str
    host: str
    created_at: datetime
    reason: str
    command: str
    """It frees what we claimed, and leaves anything else that the server holds."""


def for_operator(reservations: Iterable[Reservation]) -> list[KeptAllocation]:
    """Oldest first."""
    return [
        KeptAllocation(each.server, each.intent.host, each.claim.created_at, why, _command(each))
        for each in sorted(reservations, key=lambda each: each.claim.created_at)
        if (why := each.intent.kept_because)
    ]


def _command(reservation: Reservation) -> str:
    providers = [word for provider in sorted(reservation.intent.taken) for word in ("--provider", provider)]
    return f"openstack resource provider allocation unset {shlex.join([*providers, reservation.server])}"
