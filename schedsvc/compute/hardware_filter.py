"""The base class and the prepared request of the NUMA and PCI filters."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from schedsvc.compute.filters.base import HostFilter
from schedsvc.compute.hardware import with_candidate
from schedsvc.compute.host import Host
from schedsvc.compute.numa.fit import HardwareRequest
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.checkpoints import checkpoint
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.fleet import Hosts, Mask


class PreparedRequest(NamedTuple):
    request: ComputeRequest
    requested: HardwareRequest
    sibling_threads: bool = False

    def filter_candidates(
        self, host: Host, check: Callable[[HardwareRequest], object]
    ) -> frozenset[int] | Rejection | None:
        """Return the indexes of the allocation candidates that pass, or the first rejection if none does.

        Return None if the host passes whichever candidate is used.
        """
        checkpoint()
        if not any(device.group_prefix for device in self.requested.devices):
            result = check(self.requested)
            return result if isinstance(result, Rejection) else None
        candidates, kept, reason = self.request.candidates(host), [], None
        for index in self.request.allowed_candidates(host):
            checkpoint()
            if isinstance(result := check(with_candidate(self.requested, candidates[index])), Rejection):
                reason = reason or result
            else:
                kept.append(index)
        return reason if reason and not kept else frozenset(kept)


class HardwareFilter(HostFilter):
    """If a server needs no such hardware, `prepare` returns None and only hosts with invalid data fail."""

    @staticmethod
    @abstractmethod
    def has_invalid_data(host: Host) -> bool: ...

    def screen(self, hosts: Hosts[Host], prepared: PreparedRequest | None) -> Mask | None:
        return hosts.column(self.has_invalid_data) != 0 if prepared is None else None
