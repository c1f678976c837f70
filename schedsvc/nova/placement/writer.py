"""Write claims to Placement in batches. Two batches can be under way, but never for the same provider.

Placement can overcommit a provider when two claims reach it at once, and a batch costs it far less
than its claims would one by one. So does confirming the batch's providers, which is done just before.
"""

import logging
import math
import random
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from schedsvc.engine.text import describe
from schedsvc.nova.placement.client import Placement, Refused, consumer
from schedsvc.nova.placement.provider_cache import ProviderCache
from schedsvc.nova.placement.providers import Offered, Providers
from schedsvc.nova.reservations.model import SLICE, Reservation
from schedsvc.service import metrics
from schedsvc.store.database import utcnow

LOG = logging.getLogger(__name__)

MOST_PER_BATCH = 64
_BATCHES_AT_ONCE = 2
_BURST, _WORTH_A_REQUEST = 3, 10
_DELAY_PER_CALL, _LONGEST_DELAY = 0.015, 0.2
_LONGEST_WAIT_FOR_A_BATCH = 1.0
_TRIES = 5


class NotWritten(Exception):
    """Nothing was sent to Placement."""


class LeaseTooShort(NotWritten):
    """The claim waited so long that its lease might end before Placement had finished."""


class ProviderChanged(NotWritten):
    """A provider has changed since it was offered, or that could not be ruled out."""

    def __init__(self, changed: Collection[Offered]) -> None:
        self.changed = changed


@dataclass(slots=True, eq=False)
class _Write:
    reservations: Sequence[Reservation]
    consumers: Mapping[str, Any]
    request_id: str | None
    unconfirmed: Sequence[Offered] = ()
    future: Future[None] = field(default_factory=Future)
    since: float = field(default_factory=time.monotonic)

    @property
    def touched(self) -> set[str]:
        """Its servers, and the providers that they have before or after it."""
        return {
            *self.consumers,
            *(p for each in self.reservations for p in each.intent.consumer["allocations"]),
        }

    def is_named_in(self, refusal: Refused) -> bool:
        return any(not refusal.uuids.isdisjoint([r.server, *r.intent.taken]) for r in self.reservations)


class AllocationWriter:
    def __init__(self, client: Placement, cache: ProviderCache) -> None:
        self.providers = Providers(client, cache)
        self._cache = cache
        self._placement = client
        self._waiting: list[_Write] = []
        self._under_way: set[_Write] = set()
        self._last_batch = -math.inf, 0
        """When it ended, and for how many calls it was."""
        self._wake = threading.Condition()
        for _ in range(_BATCHES_AT_ONCE):
            threading.Thread(target=self._loop, name="claims", daemon=True).start()

    def claim(
        self, reservations: Sequence[Reservation], request_id: str | None, unconfirmed: Sequence[Offered] = ()
    ) -> None:
        """Write the reservations' allocations atomically, and wait for the result."""
        consumers = {each.server: each.intent.consumer for each in reservations}
        self._submit(_Write(reservations, consumers, request_id, unconfirmed))

    def undo(self, written: Sequence[Reservation], request_id: str | None) -> None:
        """Restore what the servers had before `claim`. Placement refuses if anyone has written since."""
        consumers = {
            each.server: consumer(
                each.intent.previous, (each.intent.consumer["consumer_generation"] or 0) + 1, each.owner
            )
            for each in written
        }
        self._submit(_Write(written, consumers, request_id))

    def next_slice(self, reservations: Sequence[Reservation]) -> Sequence[Reservation]:
        """Return those of a large call's reservations to write next. It gets as much as the others do."""
        with self._wake:
            writes = (*self._under_way, *self._waiting)
            others = sum(len(write.consumers) for write in writes if not write.future.done())
        return reservations[: min(max(SLICE, others), MOST_PER_BATCH)]

    def _submit(self, write: _Write) -> None:
        with self._wake:
            self._waiting.append(write)
            self._wake.notify()
        write.future.result()

    def _loop(self) -> None:
        while True:
            with self._wake:
                while (delay := self._delay()) > 0 or not (batch := self._take_batch()):
                    self._wake.wait(delay if 0 < delay < math.inf else None)
            try:
                self._write(self._confirmed(batch))
            except Exception as error:
                for write in batch:
                    if not write.future.done():
                        write.future.set_exception(error)
            with self._wake:
                self._under_way.difference_update(batch)
                self._last_batch = time.monotonic(), len(batch)
                self._wake.notify_all()

    def _delay(self) -> float:
        """Return how long to wait for more claims. That pays in a burst, and a lone call never waits."""
        if not self._waiting:
            return math.inf
        now, (ended, calls) = time.monotonic(), self._last_batch
        if len(self._waiting) >= _WORTH_A_REQUEST:
            return 0
        if len(self._under_way) >= _BURST:
            return self._waiting[0].since + _LONGEST_WAIT_FOR_A_BATCH - now
        # The callers that have just been answered are likely to have more.
        return ended + min(_DELAY_PER_CALL * calls, _LONGEST_DELAY) - now if calls >= _BURST else 0

    def _take_batch(self) -> list[_Write]:
        """Take the first writes that can go now. None overtakes an earlier one for the same provider."""
        taken = {each for write in self._under_way for each in write.touched}
        batch, servers = list[_Write](), set[str]()
        for write in self._waiting:
            if batch and len(servers) + len(write.consumers) > MOST_PER_BATCH:
                break
            if taken.isdisjoint(write.touched) and servers.isdisjoint(write.consumers):
                batch.append(write)
                servers.update(write.consumers)
            else:
                taken |= write.touched
        self._under_way.update(batch)
        self._waiting = [write for write in self._waiting if write not in self._under_way]
        return batch

    def _confirmed(self, batch: list[_Write]) -> list[_Write]:
        choices = [each for write in batch for each in write.unconfirmed]
        try:
            changed = self.providers.changed(choices)
        except Exception as error:
            # The new query that follows needs no confirming, and reports an outage as such.
            LOG.warning("Cannot confirm the chosen providers: %s", describe(error))
            changed = set(choices)
        for write in batch:
            if its_own := changed.intersection(write.unconfirmed):
                write.future.set_exception(ProviderChanged(its_own))
        return [write for write in batch if not write.future.done()]

    def _within_lease(self, batch: list[_Write]) -> list[_Write]:
        timeout = self._placement.write_timeout(sum(len(write.reservations) for write in batch))
        done_by = utcnow() + timedelta(seconds=timeout)
        for write in batch:
            if write.reservations[0].lease_ends < done_by:
                write.future.set_exception(LeaseTooShort())
        return [write for write in batch if not write.future.done()]

    def _write(self, batch: list[_Write], tries: int = _TRIES) -> None:
        if not (batch := self._within_lease(batch)):
            return
        consumers = {server: body for write in batch for server, body in write.consumers.items()}
        try:
            self._placement.write(consumers, batch[0].request_id if len(batch) == 1 else None)
        except Refused as refusal:
            metrics.CONFLICTS.inc()
            self._after_refusal(batch, refusal, tries - 1)
        else:
            self._cache.note_allocations(p for each in consumers.values() for p in each["allocations"])
            for write in batch:
                write.future.set_result(None)

    def _after_refusal(self, batch: list[_Write], refusal: Refused, tries: int) -> None:
        """Split a refused batch and write the parts, so that one refused claim does not fail the others."""
        if len(batch) > 1:
            named = [write for write in batch if write.is_named_in(refusal)]
            apart = named if 0 < len(named) < len(batch) else batch[len(batch) // 2 :]
            self._write([write for write in batch if write not in apart])
            self._write(apart)
        elif refusal.worth_repeating and tries:
            time.sleep(random.uniform(0, 0.05))
            self._write(batch, tries)
        else:
            batch[0].future.set_exception(refusal)


def is_held(client: Placement, reservation: Reservation, request_id: str | None = None) -> bool:
    return client.allocations_of(reservation.server, request_id).allocations == reservation.allocations
