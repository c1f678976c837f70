"""Reuse the Placement consumers that a failed write left without allocations.

Placement creates a consumer first and its allocations after. If it loses its database in between, the
consumer stays at generation 0, which no read shows, and every later write for a new server is refused.
"""

import time
from collections.abc import Mapping, Sequence

from schedsvc.nova.placement.client import Placement, Refused
from schedsvc.nova.reservations.changes import ExistingAllocations
from schedsvc.nova.reservations.model import Reservation


class EmptyConsumers:
    """Tracks the empty consumers among one call's servers."""

    def __init__(self, placement: Placement, lease_seconds: float) -> None:
        self._placement = placement
        self._lease_seconds = lease_seconds
        self._first_seen: float | None = None
        self._owner: Mapping[str, str] = {}

    def note(self, refusal: Refused, reservations: Sequence[Reservation]) -> None:
        if refusal.consumer_is_empty:
            self._first_seen = self._first_seen or time.monotonic()
            self._owner = reservations[0].owner
        elif refusal.consumer_changed:
            self._first_seen = None

    def reusing(self, existing: dict[str, ExistingAllocations]) -> dict[str, ExistingAllocations]:
        """A write under way looks the same, so a consumer is reused only after a whole lease has passed."""
        if self._first_seen is None or time.monotonic() < self._first_seen + self._lease_seconds:
            return existing
        return {
            server: ExistingAllocations(generation=0) if self._is_empty(server, base) else base
            for server, base in existing.items()
        }

    def _is_empty(self, server: str, base: ExistingAllocations) -> bool:
        return base.generation is None and self._placement.has_empty_consumer(server, self._owner)
