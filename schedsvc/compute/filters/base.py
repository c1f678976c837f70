"""The base classes of the compute filters."""

from collections.abc import Hashable
from typing import ClassVar

from schedsvc.compute.host import Host
from schedsvc.compute.options import GROUP
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Filter, Rejection
from schedsvc.engine.fleet import Floats, Hosts

_NUMBER_BY_CODE: dict[str, int] = {}
"""`screen` returns a different number for each rejection code, so that records count them separately."""


class HostFilter(Filter[Host, ComputeRequest]):
    option_group: ClassVar[str] = GROUP


class KeyedFilter(HostFilter):
    """A filter that checks one host per distinct `key`, and caches the result by what `prepare` returned."""

    @staticmethod
    def key(host: Host) -> Hashable:
        """Return everything that `check` reads from a host."""
        return host.aggregates

    def screen(self, hosts: Hosts[Host], prepared: object) -> Floats:
        def reason(host: Host) -> int:
            result = self.check(host, prepared)
            return (
                _NUMBER_BY_CODE.setdefault(result.code, len(_NUMBER_BY_CODE) + 1)
                if isinstance(result, Rejection)
                else 0
            )

        return hosts.per_value(self.key, reason, (self, prepared))
