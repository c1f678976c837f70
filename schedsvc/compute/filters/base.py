"""What most compute filters have in common."""

from collections.abc import Hashable
from typing import Any, ClassVar

from schedsvc.compute.host import Host
from schedsvc.compute.options import GROUP
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Filter
from schedsvc.engine.fleet import Hosts, Mask


class HostFilter(Filter[Host, ComputeRequest]):
    option_group: ClassVar[str] = GROUP


class KeyedFilter(HostFilter):
    """Checks one host for each distinct `key`, and remembers the answer by what `prepare` returned."""

    @staticmethod
    def key(host: Host) -> Hashable:
        """All that `check` reads of a host."""
        return host.aggregates

    def screen(self, hosts: Hosts[Host], prepared: Any) -> Mask:
        return hosts.having(self.key, lambda host: self.check(host, prepared) is not None, (self, prepared))
