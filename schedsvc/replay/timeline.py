"""Follow how full, how fragmented and how empty a fleet is during a replay."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from schedsvc.insight.history_result import Point
from schedsvc.replay.fleet import Prepared
from schedsvc.snapshot.sandbox import FleetView

_COUNTED = ("VCPU", "PCPU", "GB")
_MAX_DEMANDS = 64


class Timeline:
    def __init__(self, fleet: FleetView, requests: Iterable[Prepared[Any]]) -> None:
        views = [view for view in fleet.host_views() if not view.problem and view.usages]
        self._columns = {view.name: column for column, view in enumerate(views)}
        self.resources = list(dict.fromkeys(usage.resource for view in views for usage in view.usages))
        self.capacity, self.free = np.zeros((2, len(self.resources), len(views)))
        self._fleet, self._changed = fleet, set(self._columns)
        self._counted = np.isin(self.resources, _COUNTED)
        self._read_changes()
        by_demand: Counter[tuple[int, ...]] = Counter()
        for prepared, count in Counter(requests).items():
            by_demand[self.vector(prepared)] += count * prepared.amount
        common = by_demand.most_common(_MAX_DEMANDS)
        self._demands = np.array([demand for demand, _ in common], np.float64)[:, :, None]
        self._shares = np.array([size for _, size in common]) / (sum(size for _, size in common) or 1)
        self._occupied = {host.name for host in fleet.hosts() if _holds_any(host)}
        self._residents: Counter[str] = Counter()

    def vector(self, prepared: Prepared[Any]) -> tuple[int, ...]:
        demand = dict(prepared.demand)
        if "PCPU" not in self.resources:
            demand["VCPU"] = demand.get("VCPU", 0) + demand.get("PCPU", 0)
        return tuple(demand.get(resource, 0) for resource in self.resources)

    def note(self, host: str, sign: int) -> None:
        self._changed.add(host)
        self._residents[host] += sign

    def _read_changes(self) -> None:
        for name in self._changed & self._columns.keys():
            for usage in self._fleet.host_view(name).usages:
                where = self.resources.index(usage.resource), self._columns[name]
                self.capacity[where], self.free[where] = usage.capacity, usage.free
        self._changed.clear()

    def point(self, at: float, requests: int, refused: int) -> Point:
        self._read_changes()
        if not self._columns:
            return Point(at, requests, refused, 0, 0, 0)
        utilisation = (1 - self.free.sum(axis=1) / np.maximum(self.capacity.sum(axis=1), 1)).max()
        # A host without an inventory of disk uses a shared one.
        too_full = ((self.free < self._demands) & (self.capacity > 0)).any(axis=1)
        stranded = self._shares @ too_full @ self.free[self._counted].sum(axis=0)
        share = stranded / max(self.capacity[self._counted].sum(), 1)
        empty = sum(not (self._residents[name] or name in self._occupied) for name in self._columns)
        return Point(at, requests, refused, round(float(utilisation), 6), round(float(share), 6), empty)


def _holds_any(host: object) -> bool:
    return any(getattr(host, name, 0) > 0 for name in ("num_instances", "allocated_capacity_gb"))


def mean(points: Sequence[Point], figure: str) -> float:
    return math.fsum(getattr(point, figure) for point in points) / len(points) if points else 0
