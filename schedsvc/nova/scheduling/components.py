"""The parts of the scheduler that all `select_destinations` calls share."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import sqlalchemy as sa

from schedsvc.nova.clients import NovaClients
from schedsvc.nova.placement.writer import AllocationWriter
from schedsvc.nova.reservations.reconciler import ReservationReconciler
from schedsvc.nova.scheduling.reporting import Reporter
from schedsvc.nova.scheduling.state import State
from schedsvc.service.operation_queue import OperationQueue

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Components:
    owner: str
    """This process's name in the reservations that it makes."""
    clients: NovaClients
    state: State
    queue: OperationQueue[sa.Connection]
    writer: AllocationWriter
    reconciler: ReservationReconciler
    reporter: Reporter
    stopping: threading.Event

    def transact(self, name: str, work: Callable[[sa.Connection], T]) -> T:
        """Run `work` in the ledger's transaction, and wait for the commit, through any outage."""
        return self.queue.transact(name, work).result()
