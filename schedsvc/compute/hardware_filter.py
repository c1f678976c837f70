"""What the NUMA and PCI filters have in common."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from schedsvc.compute.filters.base import HostFilter
from schedsvc.compute.hardware import with_candidate
from schedsvc.compute.host import Host
from schedsvc.compute.numa.fit import Needs
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.fleet import Hosts, Mask


class Wanted(NamedTuple):
    request: ComputeRequest
    needs: Needs
    sibling_threads: bool = False

    def narrow(self, host: Host, test: Callable[[Needs], object]) -> frozenset[int] | Rejection | None:
        """The allocation candidates that `test` does not reject, or the first reason if it rejects all.

        None where the candidates make no difference.
        """
        if not any(device.group_prefix for device in self.needs.devices):
            verdict = test(self.needs)
            return verdict if isinstance(verdict, Rejection) else None
        candidates, kept, reason = self.request.candidates(host), [], None
        for index in self.request.allowed_candidates(host):
            if isinstance(verdict := test(with_candidate(self.needs, candidates[index])), Rejection):
                reason = reason or verdict
            else:
                kept.append(index)
        return reason if reason and not kept else frozenset(kept)


class HardwareFilter(HostFilter):
    """`prepare` gives None for a server that wants nothing. Then only unreadable hosts are rejected."""

    @staticmethod
    @abstractmethod
    def unreadable(host: Host) -> bool: ...

    def screen(self, hosts: Hosts[Host], wanted: Wanted | None) -> Mask | None:
        return hosts.column(self.unreadable) != 0 if wanted is None else None
