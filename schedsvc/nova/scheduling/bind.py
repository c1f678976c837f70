"""Write a call's reservations to Placement, and mark them granted."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from schedsvc.nova.clients import NovaClients
from schedsvc.nova.desk import Desk
from schedsvc.nova.placement import writer
from schedsvc.nova.placement.client import Refused, Unavailable
from schedsvc.nova.placement.empty_consumers import EmptyConsumers
from schedsvc.nova.placement.providers import Offered
from schedsvc.nova.placement.writer import AllocationWriter, LeaseTooShort, NotWritten
from schedsvc.nova.request import Call
from schedsvc.nova.reservations.changes import SLOW_LEASE, RequestReservations
from schedsvc.nova.reservations.model import Reservation
from schedsvc.nova.reservations.reconciler import ReservationReconciler

LOG = logging.getLogger(__name__)

_LEASE_POLL_SECONDS = 0.02
# Placement creates a consumer first and its allocations after, so a write under way looks like a conflict.
_WRITE_UNDER_WAY_SECONDS = 15


class Dropped(Exception):
    """The broker has taken the call back, or the process is stopping. Its next delivery carries on."""


class WriteInDoubt(Exception):
    """Placement did not answer a write, or a look at its result. The reservations are still pending."""

    def __init__(self, cause: Unavailable) -> None:
        self.cause = cause


class OtherDelivery(Exception):
    """Another delivery of the same call has reserved hosts for it."""


@dataclass(frozen=True, slots=True)
class Office:
    """What all calls share."""

    cloud: NovaClients
    desk: Desk
    writer: AllocationWriter
    reconciler: ReservationReconciler


class Binder:
    def __init__(
        self, office: Office, call: Call, book: RequestReservations, check_wanted: Callable[[], None]
    ) -> None:
        self._office = office
        self._placement = office.cloud.placement
        self._call = call
        self._book = book
        self._check_wanted = check_wanted
        self.empty_consumers = EmptyConsumers(self._placement, book.lease_seconds)

    def wait_turn(self, blockers: set[str], patient: bool) -> bool:
        """False if it is time to look for another host."""
        deadline = time.monotonic() + SLOW_LEASE.total_seconds()
        while blockers:
            if not patient and time.monotonic() > deadline:
                return False
            self._check_wanted()
            time.sleep(_LEASE_POLL_SECONDS)
            blockers = self._office.desk.do("check of leases", partial(self._book.still_blocking, blockers))
        return True

    def claim(self, reservations: Sequence[Reservation], unconfirmed: Sequence[Offered]) -> None:
        """After `Refused` or `NotWritten`, Placement has none of it. After other errors it may have."""
        try:
            self._office.writer.claim(reservations, self._call.request_id, unconfirmed)
        except (Refused, NotWritten):
            raise
        except Unavailable as error:
            raise WriteInDoubt(error) from None
        except Exception:
            if not self._turned_out_held(reservations):
                self.abandon()
                raise
        self._grant(reservations)

    def _grant(self, reservations: Sequence[Reservation]) -> None:
        if not self._office.desk.start("grant", lambda db: self._book.grant(db, reservations)).result():
            raise OtherDelivery

    def claim_again(self, reservations: Sequence[Reservation], still_suit: Callable[[], bool]) -> bool:
        """Finish an earlier attempt's claim, which may be written or under way. False if it will not do."""
        try:
            # It was confirmed if it was written. A write that lands during the look takes the room itself.
            if not (self._is_held(reservations) or still_suit() or self._is_held(reservations)):
                return False
            deadline = time.monotonic() + _WRITE_UNDER_WAY_SECONDS
            while not self._is_held(reservations):
                try:
                    self._office.writer.claim(reservations, self._call.request_id)
                    break
                except Refused as refusal:
                    self.empty_consumers.note(refusal, reservations)
                    if not refusal.consumer_changed or time.monotonic() > deadline:
                        # The earlier write may have landed while ours waited, and be why ours was refused.
                        if self._is_held(reservations):
                            break
                        return False
                    time.sleep(0.1)
        except LeaseTooShort:
            return False
        except Dropped:
            raise
        except Unavailable as error:
            raise WriteInDoubt(error) from None
        except Exception:
            self.abandon()
            raise
        self._grant(reservations)
        return True

    def _is_held(self, reservations: Sequence[Reservation]) -> bool:
        """They are written together, so any one tells of all."""
        return writer.is_held(self._placement, reservations[-1], self._call.request_id)

    def _turned_out_held(self, reservations: Sequence[Reservation]) -> bool:
        try:
            return self._is_held(reservations)
        except (Unavailable, Refused):
            return False

    def abandon(self) -> None:
        """The reviewer takes the claim back once its write can no longer be under way."""
        self._office.desk.do("abandonment", self._book.abandon)
        LOG.warning(
            "Placement did not answer a write of allocations. Any that it made will be removed",
            extra={"context": self._call.message.identity()},
        )
