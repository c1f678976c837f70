"""Take account of what a call's servers were given before: by another delivery of it, or by anyone else."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import sqlalchemy as sa

from schedsvc.engine.envelopes import Envelope
from schedsvc.nova.placement.client import ConsumerAllocations
from schedsvc.nova.request import Call
from schedsvc.nova.reservations.changes import EarlierDeliveries, ExistingAllocations, RequestReservations
from schedsvc.nova.reservations.model import Reservation
from schedsvc.nova.scheduling.bind import Binder
from schedsvc.nova.scheduling.components import Components
from schedsvc.nova.scheduling.conductor import Conductor, TooLate
from schedsvc.service.waiting import REPORT_OR_CLAIM, Wait

Selections = list[list[Envelope]]

_INTERRUPT_CHECK_SECONDS = 1


def _selections(reservations: Sequence[Reservation]) -> Selections:
    return [each.intent.selections for each in reservations]


class AlreadyAnswered(Exception):
    """The call is a repeat. It gets no reply, because a failure could overtake the true one."""


class Repeats:
    def __init__(
        self,
        components: Components,
        call: Call,
        reservations: RequestReservations,
        binder: Binder,
        conductor: Conductor,
        check_interrupted: Callable[[], None],
    ) -> None:
        self.unanswered: list[Reservation] = []
        """This call's reservations that Placement may have as allocations, and that no reply has named."""
        self.reported_before = False
        """Whether the reply repeats one that another delivery has logged and recorded."""
        self._components, self._clients = components, components.clients
        self._call = call
        self._reservations = reservations
        self._binder = binder
        self._conductor = conductor
        self._check_interrupted = check_interrupted
        # A redelivery proves that the earlier holder has lost the call. A copy from the conductor does not.
        self._may_take_over = call.message.redelivered

    def earlier_reply(self, still_match: Callable[[Selections], bool]) -> Selections | None:
        """Return the hosts that this call was given before, or None if they must be chosen again."""
        earlier, leases = self._take_over()
        if earlier.answered:
            return self._same_reply(earlier.reservations)
        self.unanswered += earlier.reservations
        try:
            self._clients.retrying(self._conductor.check_is_waiting, self._check_interrupted)
        except TooLate:
            review = partial(self._components.reconciler.review, self._abandon())
            self._clients.retrying(review, self._check_interrupted)
            raise
        pending = [reservation for reservation in earlier.reservations if not reservation.intent.abandoned]
        if len(pending) == len(self._call.servers):
            while not self._binder.wait_for_leases(leases):
                pass
            if self._binder.finish_earlier_write(pending, lambda rest: still_match(_selections(rest))):
                return _selections(pending)
        if pending:
            self._abandon()
        return None

    def _take_over(self) -> tuple[EarlierDeliveries, set[str]]:
        """Unless the call was redelivered to us, this waits for another replica that is working on it."""
        at_once, self._may_take_over = self._may_take_over, False

        def take_over(deadline: float, db: sa.Connection) -> tuple[EarlierDeliveries, set[str]]:
            earlier, leases = self._reservations.take_over(db, at_once)
            if earlier.busy and (seconds := deadline - time.monotonic()) > 0:
                raise Wait(seconds, ledger=REPORT_OR_CLAIM)
            return earlier, leases

        while True:
            work = partial(take_over, time.monotonic() + _INTERRUPT_CHECK_SECONDS)
            earlier, leases = self._components.transact("take-over of reservations", work)
            if not earlier.busy:
                return earlier, leases
            self._check_interrupted()

    def _abandon(self) -> list[Reservation]:
        return self._components.transact("abandoning of reservations", lambda _: self._reservations.abandon())

    def _same_reply(self, reservations: list[Reservation]) -> Selections:
        by_server = {each.server: each.intent.selections for each in reservations if each.granted}
        if not by_server:
            raise AlreadyAnswered("it was answered before")
        whole = len(by_server) == len(self._call.servers)
        self.reported_before = not (whole and self._call.message.redelivered)
        # If the conductor is still waiting, a server without a reservation is deleted, and it skips those.
        filler = next(iter(by_server.values()))
        return [by_server.get(server, filler) for server in self._call.servers]

    def read_existing(self) -> dict[str, ExistingAllocations]:
        """Read the servers' allocations. A write adds to those, as an evacuation keeps its source."""
        call, placement = self._call, self._clients.placement
        held = {server: placement.allocations_of(server, call.request_id) for server in call.servers}
        existing = {server: self._existing_of(server, holding) for server, holding in held.items()}
        if call.is_move:
            self._conductor.check_move_is_current()
        if not any(base.kept for base in existing.values()):
            return existing
        if not call.is_move:
            self._conductor.check_is_waiting()
            raise AlreadyAnswered("its servers have allocations from another call or another scheduler")
        for uuid, server in self._conductor.servers().items():
            # Only one unshelve runs at a time, and nothing else can use an offloaded server's allocation.
            if server.vm_state == "shelved_offloaded" and not (server.host or server.unsure):
                existing[uuid] = ExistingAllocations({}, held[uuid].generation)
        return existing

    def _existing_of(self, server: str, held: ConsumerAllocations) -> ExistingAllocations:
        for each in self.unanswered:
            if each.server == server and each.allocations == held.allocations:
                return ExistingAllocations(each.intent.previous, held.generation)
        return ExistingAllocations(held.allocations, held.generation)
