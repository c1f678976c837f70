"""Reservations track the servers in flight, for all replicas.

A reservation is a claim in the ledger, written before the allocation is. While `pending`, it leases its
providers, so that only one write at a time reaches each. It is `granted` once Placement has the allocation,
and the reply may then be sent. It has `landed` once the cell shows the server on its host, and then stays a
little longer for requests that read the cell just before.

A pending reservation is `abandoned` if its allocation may have been written but will never be granted. If a
server never reaches its host, its reservation is `kept` for as long as Placement has the allocation.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from schedsvc.compute.host_cache import AssumedUsage, HostCache
from schedsvc.engine.envelopes import Envelope
from schedsvc.nova.placement.client import Allocations, amounts
from schedsvc.nova.placement.summaries import ProviderSummaries
from schedsvc.store.claims import Claim, Claims

SERVICE = "nova"
SLICE = 8
"""The allocations of a call for more servers than this are written in parts, so that other calls go on."""


@dataclass(frozen=True, slots=True)
class Intent:
    """A claim's `detail`. It is stored, so add fields with defaults and never rename them."""

    owner: str
    """The process that is making the claim."""
    host: str
    node: str
    group: str | None
    flavor_id: object
    consumer: Mapping[str, Any]
    """The server's part of the write to Placement."""
    taken: Allocations
    """The allocations that this write adds."""
    previous: Allocations
    """The allocations to restore in order to undo the write."""
    selections: list[Envelope]
    lease_seconds: float
    abandoned: bool = False
    landed_at: str | None = None
    request_id: str | None = None
    """The conductor's request id, under which Nova records the server's action."""
    kept_because: str | None = None
    """Set while the allocation may be unused, but nothing proves it."""
    servers: int = 1
    """The number of servers in the call."""


@dataclass(frozen=True, slots=True)
class Reservation:
    claim: Claim
    intent: Intent

    @classmethod
    def of(cls, claim: Claim) -> Reservation:
        detail = claim.detail or {}
        return cls(claim, Intent(**{name: detail[name] for name in Intent.__slots__ if name in detail}))

    @property
    def server(self) -> str:
        return self.claim.resource_id

    @property
    def is_move(self) -> bool:
        return self.claim.work == "move"

    @property
    def granted(self) -> bool:
        return self.claim.finished_at is not None

    @property
    def in_flight(self) -> bool:
        return not (self.intent.abandoned or self.intent.landed_at or self.intent.kept_because)

    @property
    def allocations(self) -> Allocations:
        """Return all the allocations that the server has once the write is done."""
        return amounts(self.intent.consumer["allocations"])

    @property
    def owner(self) -> dict[str, str]:
        """Return the server's project and user, as Placement wants them in a write."""
        return {key: self.intent.consumer[key] for key in ("project_id", "user_id")}

    @property
    def written_by(self) -> datetime | None:
        """Return the time from which Placement certainly counts the allocation, if that is known."""
        return self.claim.finished_at or (self.lease_ends if self.intent.kept_because else None)

    def is_part_of(self, allocations: Allocations) -> bool:
        taken = self.intent.taken
        return bool(taken) and all(allocations.get(provider) == each for provider, each in taken.items())

    @property
    def lease_ends(self) -> datetime:
        return self.claim.created_at + timedelta(seconds=self.intent.lease_seconds)

    def changed(self, claim: Mapping[str, Any] | None = None, **intent: Any) -> Claim:
        new = replace(self.intent, **intent)
        return replace(
            self.claim, **(claim or {}), detail={name: getattr(new, name) for name in Intent.__slots__}
        )


class Reservations:
    """Applies each change of a claim to the host cache and the cached allocation candidates."""

    def __init__(self, claims: Claims, host_cache: HostCache) -> None:
        self.claims = claims
        self.by_id: dict[str, Reservation] = {}
        self.local_usage: dict[str, AssumedUsage] = {}
        """The usage of this process's own claims, by claim id. It includes NUMA and PCI."""
        self._host_cache = host_cache
        self._by_group: dict[str, dict[str, Reservation]] = {}
        self._pending: dict[str, Reservation] = {}
        self._claimed: dict[str, tuple[Allocations, datetime | None]] = {}
        self._responses: weakref.WeakKeyDictionary[ProviderSummaries, set[str]] = weakref.WeakKeyDictionary()
        claims.watchers.append(self._on_change)

    def of_servers(self, servers: Iterable[str]) -> list[Reservation]:
        claims = (claim for server in servers for claim in self.claims.of_resource(server))
        return [self.by_id[claim.id] for claim in claims if claim.service == SERVICE]

    def of_group(self, group: str) -> list[Reservation]:
        return list(self._by_group.get(group, {}).values())

    def kept(self) -> list[Reservation]:
        """Return the reservations that are left for the operator. Any thread may call this."""
        return [each for each in list(self.by_id.values()) if each.intent.kept_because]

    def leases_against(self, owner: str, now: datetime) -> list[Reservation]:
        """Return the leases that `owner` must wait for. Its writer orders its own, unless abandoned."""
        return [
            each
            for each in self._pending.values()
            if (each.intent.owner != owner or each.intent.abandoned) and now < each.lease_ends
        ]

    def any_awaits_rollback(self) -> bool:
        """Return whether an abandoned reservation holds capacity that will soon be free."""
        return any(each.intent.abandoned and not each.intent.kept_because for each in self._pending.values())

    def track(self, response: ProviderSummaries) -> None:
        """From now on, subtract from the response every claim that Placement may not have counted in it."""
        if response not in self._responses:
            counted = self._responses[response] = set()
            for claim_id, (allocations, granted_at) in self._claimed.items():
                if granted_at is None or granted_at >= response.asked_on:
                    counted.add(claim_id)
                    response.add_usage(allocations, 1)

    def forget_usage_before(self, moment: datetime) -> None:
        self._claimed = {key: each for key, each in self._claimed.items() if not each[1] or each[1] >= moment}
        self.local_usage = {key: each for key, each in self.local_usage.items() if key in self.by_id}

    def _on_change(self, old: Claim | None, new: Claim | None) -> None:
        if old is not None and old.service == SERVICE:
            self._remove(self.by_id.pop(old.id), for_good=new is None)
        if new is not None and new.service == SERVICE:
            self._add(Reservation.of(new))

    def _remove(self, old: Reservation, for_good: bool) -> None:
        key, group = old.claim.id, old.intent.group
        self._host_cache.forget(old.claim.target, key)
        self._pending.pop(key, None)
        if group is not None:
            del self._by_group[group][key]
            if not self._by_group[group]:
                del self._by_group[group]
        if for_good and not old.granted:
            self._claimed.pop(key, None)
            for response, counted in self._responses.items():
                if key in counted:
                    counted.remove(key)
                    response.add_usage(old.intent.taken, -1)

    def _add(self, new: Reservation) -> None:
        claim, intent = new.claim, new.intent
        self.by_id[claim.id] = new
        if claim.amounts:
            vcpus, memory_mb, disk_gb = (claim.amounts[key] for key in ("vcpus", "memory_mb", "disk_gb"))
            shared = AssumedUsage(new.server, intent.flavor_id, vcpus, memory_mb, disk_gb)
            charge = self.local_usage.get(claim.id, shared)
            self._host_cache.assume(claim.target, claim.id, charge)
        if not new.granted:
            self._pending[claim.id] = new
        if intent.group is not None:
            self._by_group.setdefault(intent.group, {})[claim.id] = new
        self._claimed[claim.id] = (intent.taken, written_by := new.written_by)
        for response, counted in self._responses.items():
            if claim.id not in counted and (written_by is None or written_by >= response.asked_on):
                counted.add(claim.id)
                response.add_usage(intent.taken, 1)
