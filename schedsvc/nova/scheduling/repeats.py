"""Take account of what a call's servers were given before: by another delivery of it, or by anyone else."""

import time
from collections.abc import Callable
from functools import partial

from schedsvc.engine.envelopes import Envelope
from schedsvc.nova.placement.client import Holding
from schedsvc.nova.request import Call
from schedsvc.nova.reservations.changes import Base, RequestReservations
from schedsvc.nova.reservations.model import Reservation
from schedsvc.nova.scheduling.bind import Binder, Office
from schedsvc.nova.scheduling.conductor import Conductor, TooLate

Selections = list[list[Envelope]]

_OTHER_DELIVERY_PAUSE = 0.2


class AlreadyAnswered(Exception):
    """The call is a repeat. It gets no reply, because a failure could overtake the true one."""


class Repeats:
    def __init__(
        self,
        office: Office,
        call: Call,
        book: RequestReservations,
        attempts: Binder,
        conductor: Conductor,
        check_wanted: Callable[[], None],
    ) -> None:
        self.unanswered: list[Reservation] = []
        """This call's claims that Placement may have, and that no reply has named."""
        self.reported_before = False
        """The reply repeats one that another delivery has logged and recorded."""
        self._office, self._desk = office, office.desk
        self._call = call
        self._book = book
        self._attempts = attempts
        self._conductor = conductor
        self._check_wanted = check_wanted

    def earlier_answer(self, take_over: bool, still_suit: Callable[[Selections], bool]) -> Selections | None:
        """A repeated call gets the same hosts. None if they must be chosen afresh.

        Without `take_over`, it waits for another process that is at work on the call.
        """
        cloud = self._office.cloud
        while True:
            job = self._desk.start("take-over", partial(self._book.take_over, at_once=take_over))
            earlier, blockers = job.result()
            if not earlier.busy:
                break
            self._check_wanted()
            time.sleep(_OTHER_DELIVERY_PAUSE)
        if earlier.answered:
            return self._same_answer(earlier.reservations)
        self.unanswered += earlier.reservations
        try:
            cloud.patiently(self._conductor.check_is_waiting, self._check_wanted)
        except TooLate:
            cloud.patiently(partial(self._office.reconciler.review, self._abandon()), self._check_wanted)
            raise
        pending = [each for each in earlier.reservations if not each.intent.abandoned]
        if len(pending) == len(self._call.servers):
            selections = [each.intent.selections for each in pending]
            self._attempts.wait_turn(blockers, patient=True)
            if self._attempts.claim_again(pending, partial(still_suit, selections)):
                return selections
        if pending:
            self._abandon()
        return None

    def _abandon(self) -> list[Reservation]:
        return self._desk.do("abandonment", self._book.abandon)

    def _same_answer(self, reservations: list[Reservation]) -> Selections:
        by_server = {each.server: each.intent.selections for each in reservations if each.granted}
        if not by_server:
            raise AlreadyAnswered("it was answered before")
        whole = len(by_server) == len(self._call.servers)
        self.reported_before = not (whole and self._call.message.redelivered)
        # If the conductor is still waiting, a server without a reservation is deleted, and it skips those.
        filler = next(iter(by_server.values()))
        return [by_server.get(server, filler) for server in self._call.servers]

    def read_bases(self) -> dict[str, Base]:
        """What the servers hold already. A claim adds to that, as an evacuation adds to its source."""
        call, placement = self._call, self._office.cloud.placement
        held = {server: placement.holding(server, call.request_id) for server in call.servers}
        bases = {server: self._base(server, holding) for server, holding in held.items()}
        if call.is_move:
            self._conductor.check_move_is_current()
        if not any(base.kept for base in bases.values()):
            return bases
        if not call.is_move:
            self._conductor.check_is_waiting()
            raise AlreadyAnswered("its servers have allocations from another call or another scheduler")
        for uuid, server in self._conductor.servers().items():
            # Only one unshelve runs at a time, and nothing else can use an offloaded server's allocation.
            if server.vm_state == "shelved_offloaded" and not (server.host or server.unsure):
                bases[uuid] = Base({}, held[uuid].generation)
        return bases

    def _base(self, server: str, held: Holding) -> Base:
        for each in self.unanswered:
            if each.server == server and each.allocations == held.allocations:
                return Base(each.intent.previous, held.generation)
        return Base(held.allocations, held.generation)
