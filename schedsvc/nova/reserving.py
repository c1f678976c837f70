"""One call's changes to the reservations. All of this runs on the deciding thread."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from schedsvc.compute.census import Charge
from schedsvc.compute.planning import Pick, Plan
from schedsvc.daemon.recorder import observer_for
from schedsvc.nova import placement, wire
from schedsvc.nova.calls import Call
from schedsvc.nova.choosing import Chooser
from schedsvc.nova.offers import PlacementOffer
from schedsvc.nova.placement import Allocations
from schedsvc.nova.refusal import Refusal
from schedsvc.nova.reservations import SERVICE, Intent, Reservation, Reservations
from schedsvc.rpc.objects import Envelope
from schedsvc.store.claims import Claim
from schedsvc.store.database import utcnow

# A lease this old may be a dead replica's, so another host is better than waiting.
SLOW_LEASE = timedelta(seconds=2)


@dataclass(frozen=True, slots=True)
class Base:
    """What a claim must start from, for a server that has allocations already."""

    kept: Allocations = field(default_factory=dict)
    generation: int | None = None


@dataclass(frozen=True, slots=True)
class Chosen:
    plan: Plan
    offer: PlacementOffer | None
    selections: list[list[Envelope]]
    reservations: list[Reservation]
    blockers: set[str]
    """The earlier leases on the same providers. The claim waits its turn behind them."""


@dataclass(frozen=True, slots=True)
class NoRoom:
    refusal: Refusal
    doubtful: bool
    """Claims that are still undecided, or are counted twice, may be all that is in the way."""


class Book:
    def __init__(self, reservations: Reservations, call: Call, owner: str, lease_seconds: float) -> None:
        self._all = reservations
        self._claims = reservations.claims
        self._call = call
        self._owner = owner
        self._lease_seconds = lease_seconds

    def _of_call(self) -> list[Reservation]:
        listed = self._all.of_servers(self._call.servers)
        return [each for each in listed if each.claim.message_id == self._call.message.id]

    def _still_ours(self) -> list[Reservation]:
        return [each for each in self._of_call() if each.intent.owner == self._owner and not each.granted]

    def has_rival(self) -> bool:
        """Whether another call is placing one of these servers."""
        listed = self._all.of_servers(self._call.servers)
        return any(r.claim.message_id != self._call.message.id and not r.intent.landed_at for r in listed)

    def choose(self, chooser: Chooser, bases: Mapping[str, Base], barred: set[str]) -> Chosen | NoRoom:
        now, call = utcnow(), self._call
        if call.claims:
            self._claims.release(each.claim for each in self._all.of_servers(call.servers))
        leases = self._all.leases_against(self._owner, now)
        slow = {p for each in leases if now > each.claim.created_at + SLOW_LEASE for p in each.intent.taken}
        plan = chooser.plan(offer := chooser.offer(barred | slow), observer_for(call.message))
        if plan.refusal is not None and slow:
            plan = chooser.plan(offer := chooser.offer(barred))
        if plan.refusal is not None:
            undecided = any(not each.granted for each in chooser.relatives())
            overlooking = chooser.offer(barred, count_others=False)
            crowded_out = overlooking is not None and chooser.plan(overlooking).refusal is None
            return NoRoom(chooser.refusal(plan), undecided or crowded_out)
        zone = chooser.settings.default_zone
        selections = [
            [wire.selection(option, zone, call.claims) for option in (pick.chosen, *pick.alternates)]
            for pick in plan.picks
        ]
        made = [
            self._reserve(pick, listed, bases.get(pick.request.server, Base()), now)
            for pick, listed in zip(plan.picks, selections, strict=True)
            if call.claims
        ]
        return Chosen(plan, offer, selections, made, _on_same_providers(made, leases))

    def _reserve(self, pick: Pick, selections: list[Envelope], base: Base, now: datetime) -> Reservation:
        call, request, host, candidate = self._call, pick.request, pick.chosen.host, pick.chosen.candidate
        # An evacuation keeps its source, and takes no more from a provider that both hosts share.
        taken = {
            p: each for p, each in placement.amounts(candidate["allocations"]).items() if p not in base.kept
        }
        owner = {
            "project_id": request.project_id,
            "user_id": call.spec.get("user_id") or call.message.caller("user_id"),
        }
        consumer = placement.consumer({**base.kept, **taken}, base.generation, owner)
        group = request.group and request.group.uuid
        intent = Intent(
            *(self._owner, host.host, host.node, group or None, request.flavor.id),
            *(consumer, taken, base.kept, selections, self._lease_seconds),
        )
        charge = Charge.of(replace(request, offer=call.request.offer, facts=call.request.facts), candidate)
        amounts = {"vcpus": charge.vcpus, "memory_mb": charge.memory_mb, "disk_gb": charge.disk_gb}
        bare = Claim(
            SERVICE, host.cell, host.name[:255], amounts, call.operation, request.server, call.message.id, now
        )
        self._all.local_charges[bare.id] = charge
        self._claims.add(Reservation(bare, intent).changed())
        return self._all.by_id[bare.id]

    def take_over(self) -> tuple[list[Reservation], set[str]]:
        """What an earlier delivery reserved, in the servers' order, and the leases in its way."""
        now = utcnow()
        for each in self._of_call():
            if not each.granted and not each.intent.abandoned:
                # Under a new id it goes to the back of the line, so two heirs never wait for each other.
                self._claims.release([each.claim])
                self._claims.add(each.changed({"id": uuid.uuid4().hex, "created_at": now}, owner=self._owner))
        found = self._of_call()
        leases = [each for each in self._all.leases_against(self._owner, now) if each not in found]
        return found, _on_same_providers(found, leases)

    def still_blocking(self, blockers: Collection[str]) -> set[str]:
        return {each.claim.id for each in self._all.leases_against(self._owner, utcnow())} & {*blockers}

    def grant(self) -> None:
        for each in self._still_ours():
            self._claims.finish(each.claim, utcnow())

    def withdraw(self) -> None:
        """For when Placement has certainly not granted the claim."""
        self._claims.release(each.claim for each in self._still_ours() if not each.intent.abandoned)

    def abandon(self) -> list[Reservation]:
        ours = self._still_ours()
        for each in ours:
            self._claims.add(each.changed({"amounts": {}}, abandoned=True))
        return ours


def _on_same_providers(mine: Sequence[Reservation], leases: Sequence[Reservation]) -> set[str]:
    providers = {provider for each in mine for provider in each.intent.taken}
    return {each.claim.id for each in leases if not providers.isdisjoint(each.intent.taken)}
