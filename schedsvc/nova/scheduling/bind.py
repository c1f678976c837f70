"""Write a call's reservations to Placement as allocations, and mark them granted."""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial

from schedsvc.nova.placement import writer
from schedsvc.nova.placement.client import Refused, Unavailable
from schedsvc.nova.placement.empty_consumers import EmptyConsumers
from schedsvc.nova.placement.providers import Offered
from schedsvc.nova.placement.writer import LeaseTooShort, NotWritten
from schedsvc.nova.request import Call
from schedsvc.nova.reservations.changes import SLOW_LEASE, RequestReservations
from schedsvc.nova.reservations.model import Reservation
from schedsvc.nova.scheduling.components import Components
from schedsvc.service.operation import Interrupted
from schedsvc.service.waiting import LEASE, Wait

LOG = logging.getLogger(__name__)

# Placement creates a consumer first and its allocations after, so a write under way looks like a conflict.
_WRITE_UNDER_WAY_SECONDS = 15
_WRITE_UNDER_WAY_PAUSE = 0.1


class WriteInDoubt(Exception):
    """Placement did not answer a write, or a read of its result. The reservations are still pending."""

    def __init__(self, cause: Unavailable) -> None:
        self.cause = cause


class OtherDelivery(Exception):
    """Another delivery of the same call has reserved hosts for it."""


class Binder:
    def __init__(
        self,
        components: Components,
        call: Call,
        reservations: RequestReservations,
        check_interrupted: Callable[[], None],
    ) -> None:
        self._components, self._placement = components, components.clients.placement
        self._call = call
        self._reservations = reservations
        self._check_interrupted = check_interrupted
        self.empty_consumers = EmptyConsumers(self._placement, reservations.lease_seconds)

    def wait_for_leases(self, lease_ids: Collection[str]) -> bool:
        """Wait a short time for earlier writes to the same providers. Return whether all have ended."""
        if not lease_ids:
            return True
        self._check_interrupted()
        deadline = time.monotonic() + SLOW_LEASE.total_seconds()

        def have_ended(_: object) -> bool:
            lease_left = self._reservations.seconds_of_lease_left(lease_ids)
            if (seconds := min(lease_left, deadline - time.monotonic())) > 0:
                raise Wait(seconds, ledger=LEASE)
            return not lease_left

        return self._components.transact("wait for leases", have_ended)

    def allocate(self, reservations: Sequence[Reservation], unconfirmed: Sequence[Offered]) -> None:
        """Write and grant. `Refused` and `NotWritten` mean nothing was written; other errors may not."""
        try:
            self._write(reservations, unconfirmed)
        except (Refused, NotWritten):
            raise
        except Unavailable as error:
            raise WriteInDoubt(error) from None
        except Exception:
            if not self._is_known_to_be_written(reservations):
                self.abandon()
                raise
        self._grant(reservations)

    def finish_earlier_write(
        self, reservations: Sequence[Reservation], still_match: Callable[[], bool]
    ) -> bool:
        """Complete a write that may be done, under way or not begun. Return False if we must choose again."""
        try:
            # Written allocations were confirmed. A write that ends during the check fills its own host.
            suitable = self._is_written(reservations) or still_match() or self._is_written(reservations)
            if not (suitable and self._write_unless_written(reservations)):
                return False
        except LeaseTooShort:
            return False
        except Interrupted:
            raise
        except Unavailable as error:
            raise WriteInDoubt(error) from None
        except Exception:
            self.abandon()
            raise
        self._grant(reservations)
        return True

    def _write_unless_written(self, reservations: Sequence[Reservation]) -> bool:
        deadline = time.monotonic() + _WRITE_UNDER_WAY_SECONDS
        while not self._is_written(reservations):
            try:
                self._write(reservations)
                break
            except Refused as refusal:
                if not refusal.consumer_changed or time.monotonic() > deadline:
                    # The earlier write may have ended while ours waited, and be why ours was refused.
                    return self._is_written(reservations)
                time.sleep(_WRITE_UNDER_WAY_PAUSE)
        return True

    def _write(self, reservations: Sequence[Reservation], unconfirmed: Sequence[Offered] = ()) -> None:
        try:
            self._components.writer.claim(reservations, self._call.request_id, unconfirmed)
        except Refused as refusal:
            self.empty_consumers.note(refusal, reservations)
            raise

    def _grant(self, reservations: Sequence[Reservation]) -> None:
        grant = partial(self._reservations.grant, reservations=reservations)
        if not self._components.transact("granting of reservations", grant):
            raise OtherDelivery

    def _is_written(self, reservations: Sequence[Reservation]) -> bool:
        """A call's allocations are written together, so any one of them stands for all."""
        return writer.is_held(self._placement, reservations[-1], self._call.request_id)

    def _is_known_to_be_written(self, reservations: Sequence[Reservation]) -> bool:
        try:
            return self._is_written(reservations)
        except (Unavailable, Refused):
            return False

    def abandon(self) -> None:
        """Leave the allocations to the reconciler, which removes them once no write can be under way."""
        self._components.transact("abandoning of reservations", lambda _: self._reservations.abandon())
        LOG.warning(
            "Allocation result unknown: Placement did not answer the write. It will be rolled back",
            extra={"context": self._call.message.identity()},
        )
