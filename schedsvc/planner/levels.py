"""The measures by which `rebalance` compares hosts: their allocations, or their measured load."""

import numpy as np

from schedsvc.engine.fleet import Floats
from schedsvc.planner.cloud import Cloud, Resident


class Levels:
    """How full each host is. This class goes by allocations."""

    adjective = "fullest"

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self.known = cloud.usable
        """The hosts that take part."""

    def now(self) -> Floats:
        return self._cloud.utilisation()

    def with_resident(self, resident: Resident) -> Floats:
        return self._cloud.utilisation(plus=resident.shape.demand)

    def without_resident(self, resident: Resident, host: int) -> float:
        return float(self._cloud.utilisation(np.array([host]), -resident.shape.demand)[0])

    def note_move(self, resident: Resident, source: int, destination: int) -> None:
        return


class MeasuredLevels(Levels):
    """Go by measured load, of which each server is taken to cause its share of its host's vCPUs in use."""

    adjective = "busiest"

    def __init__(self, cloud: Cloud, loads: Floats, cpus: Floats) -> None:
        """`loads` is NaN for a host that was not measured. `cpus` are the hosts' real CPUs."""
        super().__init__(cloud)
        self.known = cloud.usable & ~np.isnan(loads)
        self._loads, self._cpus = np.nan_to_num(loads), np.maximum(cpus, 1)
        rows = [row for row, name in enumerate(cloud.resources) if name in ("VCPU", "PCPU")]
        in_use = np.maximum((cloud.capacity - cloud.free)[rows].sum(axis=0), 1)
        per_vcpu = (self._loads * self._cpus / in_use).tolist()
        self._busy_cpus = {r: per_vcpu[host] * r.shape.demand[rows].sum() for r, host in cloud.home.items()}

    def now(self) -> Floats:
        return self._loads.copy()

    def with_resident(self, resident: Resident) -> Floats:
        return np.where(self.known, self._loads + self._busy_cpus[resident] / self._cpus, np.inf)

    def without_resident(self, resident: Resident, host: int) -> float:
        return float(self._loads[host] - self._busy_cpus[resident] / self._cpus[host])

    def note_move(self, resident: Resident, source: int, destination: int) -> None:
        self._loads[source] = self.without_resident(resident, source)
        self._loads[destination] += self._busy_cpus[resident] / self._cpus[destination]
