"""Make, grant and withdraw one call's reservations. All of this runs on the scheduling thread."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import sqlalchemy as sa

from schedsvc.compute.host_cache import AssumedUsage
from schedsvc.compute.selector import HostChoices, ServerChoice
from schedsvc.engine.envelopes import Envelope
from schedsvc.nova import wire
from schedsvc.nova.placement import client
from schedsvc.nova.placement.client import Allocations
from schedsvc.nova.placement.offers import PlacementOffer
from schedsvc.nova.request import Call
from schedsvc.nova.reservations.model import SERVICE, SLICE, Intent, Reservation, Reservations
from schedsvc.nova.scheduling.schedule import CallScheduler, NoHost
from schedsvc.service.recorder import observer_for
from schedsvc.store import journal
from schedsvc.store.claims import Claim
from schedsvc.store.database import utcnow

# A lease this old may be a dead replica's, so another host is better than waiting.
SLOW_LEASE = timedelta(seconds=2)


@dataclass(frozen=True, slots=True)
class ExistingAllocations:
    """The allocations that a server has already, to which a new write adds."""

    kept: Allocations = field(default_factory=dict)
    generation: int | None = None


@dataclass(frozen=True, slots=True)
class Chosen:
    choices: HostChoices
    offer: PlacementOffer | None
    selections: list[list[Envelope]]
    reservations: list[Reservation]
    blockers: set[str]
    """The ids of earlier leases on the same providers, which the write must wait for."""


@dataclass(frozen=True, slots=True)
class EarlierDeliveries:
    """What other deliveries of the same call have done. The broker and the conductor can both repeat one."""

    reservations: list[Reservation]
    answered: bool
    """Whether a reply may have been sent."""
    busy: bool
    """Whether another process is writing the allocations now."""

    def __bool__(self) -> bool:
        return self.answered or self.busy


class RequestReservations:
    def __init__(self, reservations: Reservations, call: Call, owner: str, lease_seconds: float) -> None:
        self._all = reservations
        self._claims = reservations.claims
        self._call = call
        self._owner = owner
        self.lease_seconds = lease_seconds

    def _of_call(self) -> list[Reservation]:
        listed = self._all.of_servers(self._call.servers)
        return [each for each in listed if each.claim.message_id == self._call.message.id]

    def _still_ours(self) -> list[Reservation]:
        pending = (each for each in self._of_call() if not (each.granted or each.intent.abandoned))
        return [each for each in pending if each.intent.owner == self._owner]

    def _leases(self, now: datetime) -> list[Reservation]:
        """Return other calls' leases. Placement itself accepts only one of two writes for a server."""
        leases = self._all.leases_against(self._owner, now)
        return [each for each in leases if each.claim.message_id != self._call.message.id]

    def earlier(self, db: sa.Connection) -> EarlierDeliveries:
        found, now = self._of_call(), utcnow()
        # The journal outlasts the reservations, but replicas of an older release do not write it.
        answered = any(each.granted for each in found) or journal.ANSWERED in journal.events(
            db, self._call.message.id
        )
        others = (each for each in found if each.intent.owner != self._owner and not each.intent.abandoned)
        return EarlierDeliveries(
            found, answered, not answered and any(now < each.lease_ends for each in others)
        )

    def busy_providers(self) -> set[str]:
        """Return the providers that other replicas may go on writing to for long."""
        now = utcnow()
        slow = (
            each
            for each in self._leases(now)
            if now > each.claim.created_at + SLOW_LEASE or each.intent.servers > SLICE
        )
        return {provider for each in slow for provider in each.intent.taken}

    def choose(
        self,
        db: sa.Connection,
        scheduler: CallScheduler,
        existing: Mapping[str, ExistingAllocations],
        avoid: set[str],
        planned: HostChoices | None,
    ) -> Chosen | NoHost | EarlierDeliveries:
        now, call = utcnow(), self._call
        if call.claims:
            if earlier := self.earlier(db):
                return earlier
            self.withdraw()
        decision = scheduler.decide(avoid, self.busy_providers(), observer_for(call.message), planned)
        if isinstance(decision, NoHost):
            return decision
        choices = decision.choices
        zone = scheduler.settings.default_zone
        selections = [
            [wire.selection(option, zone, call.claims) for option in (pick.chosen, *pick.alternates)]
            for pick in choices.picks
        ]
        made = [
            self._reserve(pick, listed, existing.get(pick.request.server, ExistingAllocations()), now)
            for pick, listed in zip(choices.picks, selections, strict=True)
            if call.claims
        ]
        return Chosen(choices, decision.offer, selections, made, _on_same_providers(made, self._leases(now)))

    def _reserve(
        self, pick: ServerChoice, selections: list[Envelope], base: ExistingAllocations, now: datetime
    ) -> Reservation:
        call, request, host, candidate = self._call, pick.request, pick.chosen.host, pick.chosen.candidate
        # An evacuation keeps its source, and takes no more from a provider that both hosts share.
        taken = {
            p: each for p, each in client.amounts(candidate["allocations"]).items() if p not in base.kept
        }
        owner = {
            "project_id": request.project_id,
            "user_id": call.spec.get("user_id") or call.message.caller("user_id"),
        }
        consumer = client.consumer({**base.kept, **taken}, base.generation, owner)
        group = request.group and request.group.uuid
        intent = Intent(
            owner=self._owner,
            host=host.host,
            node=host.node,
            group=group or None,
            flavor_id=request.flavor.id,
            consumer=consumer,
            taken=taken,
            previous=base.kept,
            selections=selections,
            lease_seconds=self.lease_seconds,
            request_id=call.message.caller_text("request_id"),
            servers=len(call.servers),
        )
        charge = AssumedUsage.of(
            replace(request, offer=call.request.offer, facts=call.request.facts), candidate
        )
        amounts = {"vcpus": charge.vcpus, "memory_mb": charge.memory_mb, "disk_gb": charge.disk_gb}
        bare = Claim(
            SERVICE, host.cell, host.name[:255], amounts, call.operation, request.server, call.message.id, now
        )
        self._all.local_usage[bare.id] = charge
        self._claims.add(Reservation(bare, intent).changed())
        return self._all.by_id[bare.id]

    def take_over(self, db: sa.Connection, at_once: bool) -> tuple[EarlierDeliveries, set[str]]:
        """Take over an earlier delivery's pending reservations, and return the leases they must wait for.

        Without `at_once`, this happens only after their own lease has ended.
        """
        now, earlier = utcnow(), self.earlier(db)
        if earlier.answered or (earlier.busy and not at_once):
            return earlier, set()
        for each in earlier.reservations:
            if not each.intent.abandoned:
                # The new id keeps the old owner from granting it, and puts it behind all present leases.
                self._claims.release([each.claim])
                self._claims.add(each.changed({"id": uuid.uuid4().hex, "created_at": now}, owner=self._owner))
        taken = EarlierDeliveries(self._of_call(), answered=False, busy=False)
        return taken, _on_same_providers(taken.reservations, self._leases(now))

    def seconds_of_lease_left(self, lease_ids: Collection[str]) -> float:
        """Return the time until the last of these leases ends by itself, or 0 if all have ended."""
        now = utcnow()
        ends = (lease.lease_ends for lease in self._leases(now) if lease.claim.id in lease_ids)
        return (max(ends, default=now) - now).total_seconds()

    def grant(self, db: sa.Connection, reservations: Sequence[Reservation]) -> bool:
        """Mark the reservations granted. Return False if they are no longer ours, and must not be used."""
        current = {each.claim.id: each for each in self._of_call() if not each.intent.abandoned}
        if not all(each.claim.id in current for each in reservations):
            return False
        # They are granted already if this is being run again after a commit whose outcome was unknown.
        if pending := [each for each in reservations if not current[each.claim.id].granted]:
            journal.add(db, self._call.message.id, journal.ANSWERED, now := utcnow())
            for each in pending:
                older = self._all.of_servers([each.server])
                self._claims.release(old.claim for old in older if _is_replaced(old, each))
                self._claims.finish(each.claim, now)
        return True

    def withdraw(self) -> None:
        """Release the pending reservations. Placement must certainly not have their allocations."""
        self._claims.release(each.claim for each in self._still_ours())

    def abandon_written(self, written: Sequence[Reservation]) -> bool:
        """Abandon these and release the rest. Return False if another delivery has taken them over."""
        ours = {each.claim.id: each for each in self._of_call() if not each.granted}
        if not all(each.claim.id in ours for each in written):
            return False
        for each in written:
            self._claims.add(each.changed({"amounts": {}}, abandoned=True))
        self.withdraw()
        return True

    def release(self, undone: Sequence[Reservation]) -> None:
        """Release reservations whose allocations have certainly been removed."""
        self._claims.release(each.claim for each in undone)

    def abandon(self) -> list[Reservation]:
        """Mark the pending reservations abandoned, and return all the call's abandoned ones."""
        for each in self._still_ours():
            self._claims.add(each.changed({"amounts": {}}, abandoned=True))
        return [each for each in self._of_call() if each.intent.abandoned]


def _is_replaced(old: Reservation, new: Reservation) -> bool:
    """An older reservation stays if its owner is still at work, or its allocation was left behind."""
    if not (old.granted or old.intent.abandoned):
        return False
    left_behind = old.is_part_of(new.intent.previous) and old.claim.target != new.claim.target
    return old.intent.landed_at is not None or not left_behind


def _on_same_providers(mine: Sequence[Reservation], leases: Sequence[Reservation]) -> set[str]:
    providers = {provider for each in mine for provider in each.intent.taken}
    return {each.claim.id for each in leases if not providers.isdisjoint(each.intent.taken)}
