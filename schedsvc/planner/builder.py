"""Collect the waves of a plan while making its moves on the planner's cloud."""

from collections import Counter
from collections.abc import Collection, Sequence

from schedsvc.planner import ordering
from schedsvc.planner.cloud import Cloud, Reason, Resident
from schedsvc.planner.packing import Assignment
from schedsvc.planner.plan import FORMAT, HostChange, Kind, Plan, Stuck, Wave
from schedsvc.snapshot.cases import CaseError


def require_residents(cloud: Cloud) -> None:
    if cloud.missing:
        raise CaseError(
            f"the snapshot does not describe its {cloud.resident_noun}s: it lacks {cloud.missing}. "
            "Take a new one with `schedsvc snapshot`"
        )


class PlanBuilder:
    def __init__(self, cloud: Cloud, kind: Kind) -> None:
        require_residents(cloud)
        self._cloud = cloud
        self.plan = Plan(FORMAT, [], kind=kind, service="volume" if cloud.kind == "volume" else "compute")
        self._counts_before = [len(residents) for residents in cloud.on.values()]
        self.utilisation_before = cloud.utilisation()

    def add_waves(
        self, sequence: Sequence[Assignment], emptying: Collection[int] = (), together: bool = False
    ) -> None:
        """Make the moves. Each of `emptying` is listed once it is empty or, if `together`, at the end."""
        cloud, waves = self._cloud, list[Wave]()
        waiting, not_empty = [each for each in sequence if each.resident in cloud.home], sorted(emptying)
        while waiting or not waves:
            moves, waiting = ordering.next_wave(cloud, waiting)
            emptied = [] if together and waiting else [host for host in not_empty if not cloud.on[host]]
            not_empty = sorted(set(not_empty) - set(emptied))
            waves.append(Wave(moves, [cloud.hosts[host].name for host in emptied], []))
        if waves := [wave for wave in waves if wave.moves or wave.emptied]:
            waves[0].disable = self._whole_services(emptying)
        self.plan.waves += waves

    def _whole_services(self, hosts: Collection[int]) -> list[str]:
        """Return the services that have no host or pool but these, so that disabling them stops no other."""
        chosen = Counter(self._cloud.hosts[host].service for host in hosts)
        existing = Counter(host.service for host in self._cloud.hosts)
        return sorted(service for service, count in chosen.items() if count == existing[service])

    def add_stuck(self, resident: Resident, why: Reason) -> None:
        home = self._cloud.home.get(resident)
        host = None if home is None else self._cloud.hosts[home].name
        self.plan.stuck.append(Stuck(resident.id, host, why.code, why.reason, why.fix))

    def build(self, summary: str) -> Plan:
        cloud, plan, after = self._cloud, self.plan, self._cloud.utilisation()
        changed = {name for move in plan.moves for name in (move.source, move.destination)}
        plan.hosts = [
            HostChange(
                host.name,
                self._counts_before[index],
                len(cloud.on[index]),
                round(float(self.utilisation_before[index]), 4),
                round(float(after[index]), 4),
            )
            for index, host in enumerate(cloud.hosts)
            if host.name in changed
        ]
        plan.summary, plan.caveats = summary, cloud.caveats()
        return plan
