"""Write a call's reservations to Placement as allocations, and mark them granted."""

import logging
import time
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from functools import partial

from schedsvc.engine.text import describe
from schedsvc.nova.placement.client import Refused, Unavailable
from schedsvc.nova.placement.empty_consumers import EmptyConsumers
from schedsvc.nova.placement.providers import Offered
from schedsvc.nova.placement.writer import LeaseTooShort, NotWritten, is_held
from schedsvc.nova.request import Call
from schedsvc.nova.reservations.changes import SLOW_LEASE, RequestReservations
from schedsvc.nova.reservations.model import SLICE, Reservation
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
        self._written = 0
        """How many of the reservations that are being written have their allocations."""
        self._left_behind: list[Reservation] = []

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
        """Write and grant. After `Refused` and `NotWritten`, no pending reservation has an allocation."""
        self._written = 0
        try:
            self._write(reservations, unconfirmed)
        except (Refused, NotWritten):
            self._undo(reservations[: self._written])
            raise
        except Interrupted:
            raise
        except Unavailable as error:
            raise WriteInDoubt(error) from None
        except Exception:
            if not self._is_known_to_be_written(reservations):
                self.abandon()
                raise
        self._grant(reservations)

    def _undo(self, written: Sequence[Reservation]) -> None:
        """Remove the allocations of a call's first servers, because the others did not get theirs."""
        if not written:
            return
        transact, writer = self._components.transact, self._components.writer
        # Once they are abandoned, no other delivery of the call can grant them.
        if not transact("abandoning of reservations", lambda _: self._reservations.abandon_written(written)):
            raise OtherDelivery
        undone = 0
        try:
            while part := writer.next_slice(written[undone:]):
                writer.undo(part, self._call.request_id)
                undone += len(part)
        except (Refused, NotWritten, Unavailable) as error:
            LOG.warning(
                "Cannot remove the allocations of %d servers whose call must choose hosts again: %s. "
                "They will be replaced or rolled back",
                len(written) - undone,
                describe(error),
                extra={"context": self._call.message.identity()},
            )
            self._left_behind += written[undone:]
        transact("release of reservations", lambda _: self._reservations.release(written[:undone]))

    def take_left_behind(self) -> list[Reservation]:
        """Return, once, the abandoned reservations whose allocations could not be removed."""
        left, self._left_behind = self._left_behind, []
        return left

    def finish_earlier_write(
        self, reservations: Sequence[Reservation], still_match: Callable[[Sequence[Reservation]], bool]
    ) -> bool:
        """Complete a write that may be done, under way or not begun. Return False if we must choose again."""
        try:
            # Written allocations were confirmed. A write that ends during the check fills its own host.
            written = self._count_written(reservations)
            while written < len(reservations) and not still_match(reservations[written:]):
                before, written = written, self._count_written(reservations)
                if written <= before:
                    return False
            if not self._write_unless_written(reservations):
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
        self._written = self._count_written(reservations)
        while self._written < len(reservations):
            try:
                self._write(reservations)
            except Refused as refusal:
                # The earlier write may have ended while ours waited, and be why ours was refused.
                before, self._written = self._written, self._count_written(reservations)
                if self._written > before:
                    deadline = time.monotonic() + _WRITE_UNDER_WAY_SECONDS
                elif not refusal.consumer_changed or time.monotonic() > deadline:
                    return False
                else:
                    time.sleep(_WRITE_UNDER_WAY_PAUSE)
        return True

    def _write(self, reservations: Sequence[Reservation], unconfirmed: Sequence[Offered] = ()) -> None:
        """Write those after the first `_written`, in order. Every host is confirmed before any is written."""
        writer = self._components.writer
        while part := writer.next_slice(reservations[self._written :]):
            if self._written:
                self._check_interrupted()
            try:
                writer.claim(part, self._call.request_id, unconfirmed)
            except Refused as refusal:
                self.empty_consumers.note(refusal, part)
                raise
            self._written += len(part)
            unconfirmed = ()

    def _grant(self, reservations: Sequence[Reservation]) -> None:
        grant = partial(self._reservations.grant, reservations=reservations)
        if not self._components.transact("granting of reservations", grant):
            raise OtherDelivery

    def _count_written(self, reservations: Sequence[Reservation]) -> int:
        """Ask Placement how many have their allocations. They are written in order, so those come first."""

        def is_missing(reservation: Reservation) -> bool:
            return not is_held(self._placement, reservation, self._call.request_id)

        if not is_missing(reservations[-1]):
            return len(reservations)
        return 0 if len(reservations) <= SLICE else bisect_left(reservations, True, key=is_missing)

    def _is_known_to_be_written(self, reservations: Sequence[Reservation]) -> bool:
        try:
            return self._count_written(reservations) == len(reservations)
        except (Unavailable, Refused):
            return False

    def abandon(self) -> None:
        """Leave the allocations to the reconciler, which removes them once no write can be under way."""
        self._components.transact("abandoning of reservations", lambda _: self._reservations.abandon())
        LOG.warning(
            "Allocation result unknown: Placement did not answer the write. It will be rolled back",
            extra={"context": self._call.message.identity()},
        )
