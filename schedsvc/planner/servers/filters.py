"""Run the site's filters for a plan: on one host as it then is, or on all hosts as if they were empty."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from schedsvc.compute.filters.affinity import ServerGroupAffinityFilter, ServerGroupAntiAffinityFilter
from schedsvc.compute.host import Host
from schedsvc.compute.numa.filter import NUMATopologyFilter
from schedsvc.compute.pci.filter import PciPassthroughFilter
from schedsvc.compute.request import Candidate, ComputeRequest, Offer
from schedsvc.compute.selector import ComputePolicy
from schedsvc.engine.contracts import Filter, Rejection
from schedsvc.engine.filtering import Funnel
from schedsvc.engine.fleet import Fleet, Mask
from schedsvc.planner.eligibility import nearest_miss
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.inventory import Inventories, Inventory


class OneCandidate(Offer):
    """The allocation candidate that is being checked."""

    def __init__(self) -> None:
        self.candidate: Candidate = {"allocations": {}, "mappings": {}}

    def candidates(self, host: Host) -> Sequence[Candidate]:
        return (self.candidate,)


def with_compute_checks(sandbox: HostSandbox, hosts: Sequence[Host]) -> ComputePolicy:
    """Return the site's filters, and those whose rules a destination enforces even if they are off."""
    enforced: list[Filter[Host, ComputeRequest]] = [
        ServerGroupAntiAffinityFilter({}),
        ServerGroupAffinityFilter({}),
    ]
    if any(host.pci_stats for host in hosts):
        enforced.append(PciPassthroughFilter({}))
    if any(host.numa_topology for host in hosts):
        enforced.append(NUMATopologyFilter(sandbox.host_cache.hardware_settings))
    enabled = {type(plugin) for _, plugin in sandbox.policy.filters}
    added = [(type(plugin).__name__, plugin) for plugin in enforced if type(plugin) not in enabled]
    return replace(sandbox.policy, filters=[*sandbox.policy.filters, *added], weighers=())


class EmptyHosts:
    def __init__(
        self, policy: ComputePolicy, hosts: Sequence[Host], inventories: Mapping[str, Inventory]
    ) -> None:
        self._policy, self._fleet = policy, Fleet[Host]()
        for host in hosts:
            self._fleet.put(host)
        self._inventories = Inventories(
            {
                name: Inventory(
                    {key: replace(usage, used=0) for key, usage in each.resources.items()}, each.traits
                )
                for name, each in inventories.items()
            }
        )

    def _offered(self, request: ComputeRequest) -> Funnel[Host]:
        self._inventories.admit(funnel := Funnel(self._fleet.hosts(), None), request)
        return funnel

    def passing(self, request: ComputeRequest) -> Mask:
        self._policy.filter(funnel := self._offered(request), request)
        return funnel.hosts.within(self._fleet.hosts())

    def nearest_miss(self, request: ComputeRequest, among: Mask) -> tuple[int, Rejection] | None:
        everyone = self._fleet.hosts()
        offered = self._offered(request).hosts.within(everyone)
        if (offered & among).any():
            return nearest_miss(self._policy, everyone, offered & among, request)
        # Placement's rules run in order, so the last that rejects any of these hosts rejects the nearest.
        indexes = np.flatnonzero(among).tolist()
        nearest = None
        for _, rule in self._inventories.requirements(everyone, request):
            verdicts = {index: rule.check(everyone[index], request) for index in indexes}
            rejected = [(index, why) for index, why in verdicts.items() if isinstance(why, Rejection)]
            nearest = next(iter(rejected), nearest)
            indexes = [index for index, why in verdicts.items() if not isinstance(why, Rejection)]
        return nearest
