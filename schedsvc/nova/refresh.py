"""Renew the cached providers and compute nodes before they expire, so that no call has to wait for that."""

import math
import time
from collections import defaultdict
from concurrent.futures import wait
from typing import Any

from schedsvc.nova.clients import NovaClients
from schedsvc.nova.db.cells import LARGE_CELL
from schedsvc.service.shared_read import SharedRead

_IDLE_AFTER_SECONDS = 15 * 60
_SHORTEST_INTERVAL = 10
_MARGIN_IN_READS, _MARGIN_SECONDS = 1.5, 2
# The interval between two reads is at least this many times as long as a read takes.
_READS_PER_INTERVAL = 4
_MOST_LISTS_OF_MEMBERS = 32


def _is_due(read: SharedRead[Any], max_age: float) -> bool:
    in_time = max(max_age - _MARGIN_IN_READS * read.took - _MARGIN_SECONDS, max_age / 2)
    interval = max(in_time, _READS_PER_INTERVAL * read.took)
    return in_time >= _SHORTEST_INTERVAL and not read.busy and time.monotonic() > read.tried_at + interval


class Refresher:
    """It reads nothing once no call has come for a while. The next call then waits for a new read."""

    def __init__(self, clients: NovaClients) -> None:
        self._clients = clients
        self._last_call = -math.inf

    def note_call(self) -> None:
        self._last_call = time.monotonic()

    def note_start(self) -> None:
        """In a small cloud the first call can afford to wait, and so gets the newest state."""
        if sum(len(cell.nodes) for cell in self._clients.cells.all()) >= LARGE_CELL:
            self.note_call()

    def refresh(self, max_age: float) -> None:
        """Start the reads that are due. A call that needs one that has failed reports the error."""
        clients, now = self._clients, time.monotonic()
        if now > self._last_call + _IDLE_AFTER_SECONDS:
            return
        for cell in clients.cells.all():
            if cell.is_large and cell.listing.began < self._last_call:
                cell.refresh_nodes_if_due()
            if cell.is_large and _is_due(cell.listing, max_age):
                cell.listing.since(now)
        reads: list[SharedRead[Any]] = [clients.providers.latest]
        reads += [read for _, read in clients.providers.members.items()[-_MOST_LISTS_OF_MEMBERS:]]
        reads += map(clients.providers.members.of, self._zones()[:_MOST_LISTS_OF_MEMBERS])
        for read in reads:
            if _is_due(read, max_age):
                # One at a time, to leave Placement's other workers free.
                wait([read.since(time.monotonic())])

    def _zones(self) -> list[frozenset[str]]:
        by_zone: defaultdict[str, list[str]] = defaultdict(list)
        aggregates = self._clients.aggregates.last
        for each in aggregates.all if aggregates else ():
            if zone := each.metadata.get("availability_zone"):
                by_zone[zone].append(each.uuid)
        return list(map(frozenset, by_zone.values()))
