"""End reservations as their servers land, and deal with the allocations of those that do not.

Once a reply may have left, the allocation is Nova's. It is removed only on `progress.why_certainly_unused`.
Any other that seems unused is kept, and its reservation stays so that the operator can see it.
"""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

import sqlalchemy as sa

from schedsvc.nova.clients import NovaClients
from schedsvc.nova.db import actions
from schedsvc.nova.db.actions import MoveAction
from schedsvc.nova.db.cell_reads import CellReads
from schedsvc.nova.db.servers import Server
from schedsvc.nova.placement import client
from schedsvc.nova.placement.client import ConsumerAllocations, Refused, Unavailable
from schedsvc.nova.reservations import progress
from schedsvc.nova.reservations.model import Reservation, Reservations
from schedsvc.nova.reservations.progress import Progress
from schedsvc.service import metrics
from schedsvc.service.operation_queue import OperationQueue
from schedsvc.service.shared_read import SharedRead
from schedsvc.store.claims import Claim
from schedsvc.store.database import utcnow

LOG = logging.getLogger(__name__)

LINGER = timedelta(seconds=30)

_LEFT_TO_ITS_OWNER = timedelta(seconds=3)
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0
# Nova frees most allocations itself, a moment after it has recorded the failure.
_PAUSE_BEFORE_LISTING = 8.0
_MOST_CHECKS_PER_REVIEW = 50
_MAPPINGS_GOOD_FOR = 60
_REMOVED = metrics.counter(
    "allocations_removed", "Allocations removed from Placement, because nothing can use them any more."
)

Change = tuple[Reservation, Claim | None]


@dataclass(frozen=True, slots=True)
class _NextCheck:
    """When to ask Placement about a reservation again, unless its progress changes first."""

    progress: Progress
    at: float
    pause: float


class ReservationReconciler:
    """Every replica reviews every reservation, so those of a dead one end too."""

    def __init__(
        self, clients: NovaClients, reservations: Reservations, queue: OperationQueue[sa.Connection]
    ) -> None:
        self.latest = SharedRead("review", self.review_all)
        self._clients = clients
        self._reservations = reservations
        self._queue = queue
        self._next_checks: dict[str, _NextCheck] = {}

    def review_all(self, owner: str | None = None) -> None:
        """With `owner`, leave what other replicas have just granted to them. They usually see it land."""
        now, due, expired = utcnow(), [], list[Change]()
        known = dict(self._reservations.by_id)
        self._next_checks = {key: each for key, each in dict(self._next_checks).items() if key in known}
        for key, each in known.items():
            if landed_at := each.intent.landed_at:
                if now > datetime.fromisoformat(landed_at) + LINGER:
                    expired.append((each, None))
            elif each.intent.kept_because:
                if key not in self._next_checks or time.monotonic() >= self._next_checks[key].at:
                    due.append(each)
            elif (granted_at := each.claim.finished_at) is None:
                due += [each] if now > each.lease_ends else []
            elif owner in (None, each.intent.owner) or now > granted_at + _LEFT_TO_ITS_OWNER:
                due.append(each)
        self.review(due, expired)

    def review(self, reservations: Sequence[Reservation], other_changes: Sequence[Change] = ()) -> None:
        """Review these reservations now, even if their leases have not ended."""
        changes, unsettled = list(other_changes), []
        servers, now = self._look_up(reservations), utcnow()
        for each in reservations:
            if (server := servers.get(each.server, Server())).unsure:
                continue
            verdict = progress.of(each, server, now)
            if (changed := _claim_after(verdict, each, now)) != each.claim:
                changes.append((each, changed))
            elif verdict is Progress.STOPPED or (verdict is Progress.GOING_ON and each.is_move):
                unsettled.append((each, verdict))
        # Placement comes second, so that trouble there holds up no reservation that does not need it.
        self._apply(changes)
        self._apply(self._check_allocations(unsettled))

    def _look_up(self, reservations: Sequence[Reservation]) -> dict[str, Server]:
        if reservations:
            self._clients.cells.mappings.since(time.monotonic() - _MAPPINGS_GOOD_FOR).result()
        return self._clients.servers.look_up([each.server for each in reservations])

    def _check_allocations(self, unsettled: Sequence[tuple[Reservation, Progress]]) -> list[Change]:
        """Check the longest overdue first, so that one that always fails never holds up the others."""
        now, changes = time.monotonic(), []
        checks = [(self._next_check(each, verdict), each) for each, verdict in unsettled]
        for check, each in sorted(checks, key=lambda pair: pair[0].at)[:_MOST_CHECKS_PER_REVIEW]:
            if check.at > now:
                break
            longer = min(2 * check.pause, _LONGEST_PAUSE)
            self._next_checks[each.claim.id] = _NextCheck(check.progress, now + check.pause, longer)
            try:
                if check.progress is Progress.STOPPED or self._action(each).failed:
                    changes.append((each, self._settle(each, overdue=check.pause >= _PAUSE_BEFORE_LISTING)))
            except (Unavailable, Refused) as error:
                LOG.debug("Cannot check the allocation of server %s yet: %s", each.server, error)
                break
        return [(each, changed) for each, changed in changes if changed != each.claim]

    def _next_check(self, reservation: Reservation, verdict: Progress) -> _NextCheck:
        check = self._next_checks.get(reservation.claim.id)
        return check if check and check.progress is verdict else _NextCheck(verdict, 0, _FIRST_PAUSE)

    def _action(self, reservation: Reservation) -> MoveAction:
        cell = self._clients.cells.by_uuid.get(reservation.claim.backend) if reservation.is_move else None
        return actions.read(cell, reservation.server, reservation.intent.request_id, CellReads())

    def _settle(self, reservation: Reservation, overdue: bool) -> Claim | None:
        """Return the reservation's new claim, or None once Placement no longer has its allocation."""
        # Placement is read before Nova. If Nova then puts the allocation to use, its generation moves on.
        held = self._clients.placement.allocations_of(reservation.server)
        if not reservation.is_part_of(held.allocations):
            return None
        server = self._clients.servers.look_up([reservation.server])[reservation.server]
        proof = progress.why_certainly_unused(reservation, server, self._action(reservation))
        if proof and (server.gone or held.allocations == reservation.allocations):
            return self._remove(reservation, server, held, proof, overdue)
        if not overdue or progress.of(reservation, server, utcnow()) is not Progress.STOPPED:
            return reservation.claim
        return _kept(reservation, progress.describe_state(reservation, server))

    def _remove(
        self, reservation: Reservation, server: Server, held: ConsumerAllocations, proof: str, overdue: bool
    ) -> Claim | None:
        has_other_claim = partial(self._has_other_claim, reservation)
        if not server.gone and self._queue.transact("check of reservations", has_other_claim).result():
            return reservation.claim
        remaining = {} if server.gone else reservation.intent.previous
        left = client.consumer(remaining, held.generation, reservation.owner)
        try:
            self._clients.placement.write({reservation.server: left})
        except Refused as refusal:
            # Another replica may be removing the same allocation.
            if refusal.consumer_changed or (refusal.worth_repeating and not overdue):
                return reservation.claim
            return _kept(reservation, f"{proof}, but Placement refuses to remove it: {refusal}")
        _REMOVED.inc()
        where = reservation.intent.host
        LOG.info("Removed the allocation of server %s on %s, because %s", reservation.server, where, proof)
        return None

    def _has_other_claim(self, reservation: Reservation, _: sa.Connection) -> bool:
        """Return whether another claim for the same server is in flight."""
        others = self._reservations.of_servers([reservation.server])
        return any(each.in_flight and each.claim.id != reservation.claim.id for each in others)

    def _apply(self, changes: Sequence[Change]) -> None:
        if not changes:
            return
        # The hosts' own figures must take over from the charges without a gap.
        charged = [each.claim for each, _ in changes if each.claim.amounts]
        hosts, cells = {claim.target for claim in charged}, {claim.backend for claim in charged}
        CellReads().ask(
            [cell for cell in self._clients.cells.all() if cell.uuid in cells],
            lambda cell: cell.ask(partial(cell.nodes.read, names=hosts)),
        )
        self._queue.transact("review of reservations", lambda _: self._write(changes)).result()

    def _write(self, changes: Sequence[Change]) -> None:
        reservations = self._reservations
        for seen, new in changes:
            current = reservations.by_id.get(seen.claim.id)
            if current is None or current.claim != seen.claim:
                continue
            if new is None:
                reservations.claims.release([seen.claim])
            else:
                reservations.claims.add(new)


def _claim_after(verdict: Progress, reservation: Reservation, now: datetime) -> Claim | None:
    """Return the reservation's new claim, as far as Nova's rows alone can tell, or None to end it."""
    if verdict is Progress.NOT_NOVAS or (verdict is Progress.LANDED and not reservation.granted):
        return None
    if verdict is Progress.LANDED:
        return reservation.changed({"amounts": {}}, landed_at=now.isoformat(), kept_because=None)
    resumed = verdict is Progress.GOING_ON and not reservation.is_move and reservation.intent.kept_because
    if verdict is Progress.COUNTED or resumed:
        return reservation.changed({"amounts": {}}, kept_because=None)
    return reservation.claim


def _kept(reservation: Reservation, why: str) -> Claim:
    if reservation.intent.kept_because is None:
        LOG.warning(
            "Keeping the allocation of server %s on %s, which may be unused: %s. "
            "`schedsvc fleet` lists it with the command that frees it",
            reservation.server,
            reservation.intent.host,
            why,
        )
    return reservation.changed({"amounts": {}}, kept_because=why)
