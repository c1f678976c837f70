"""The cached hosts and reservations. Only the scheduling thread uses them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from schedsvc.compute.host import Host
from schedsvc.compute.host_cache import HostCache
from schedsvc.nova.db.aggregates import Aggregates
from schedsvc.nova.db.cells import Cell
from schedsvc.nova.db.nodes import Node
from schedsvc.nova.reservations.model import Reservations
from schedsvc.nova.settings import Settings
from schedsvc.store.claims import Claims


def _health(found: tuple[Cell, Node]) -> tuple[bool, bool]:
    host = found[1].found
    return isinstance(host, Host), isinstance(host, Host) and host.service.up


class State:
    def __init__(self, settings: Settings, claims: Claims) -> None:
        self.host_cache = HostCache(settings.hardware)
        self.reservations = Reservations(claims, self.host_cache)
        self._cells: Sequence[Cell] = ()
        self._aggregates = Aggregates()

    def apply_changes(self, cells: Sequence[Cell], aggregates: Aggregates) -> None:
        """Apply the changes that have been read from the databases since the last call."""
        changed: set[str] = set()
        if cells != self._cells:
            changed.update(name for cell in {*cells} ^ {*self._cells} for name in cell.nodes.names())
            self._cells = cells
        for cell in cells:
            changed |= cell.nodes.take_changes()
        if aggregates.serial > self._aggregates.serial:
            self._aggregates = aggregates
            changed.update(
                name
                for name, host in self.host_cache.reported.items()
                if host.aggregates != aggregates.by_host.get(host.host, ())
            )
        self._refresh(changed)

    def _refresh(self, names: Iterable[str]) -> None:
        for name in names:
            # A host that has been moved between cells may have left a dead row behind.
            rows = [(cell, node) for cell in self._cells if (node := cell.nodes.get(name))]
            if not rows:
                self.host_cache.remove(name)
                continue
            cell, node = max(rows, key=_health)
            if not isinstance(host := node.found, Host):
                self.host_cache.remove(name, host)
                continue
            if memberships := self._aggregates.by_host.get(host.host):
                host = replace(host, aggregates=memberships)
            self.host_cache.put(host, (cell.id, node.id))
