"""What most compute filters have in common."""

from collections.abc import Hashable
from typing import Any, ClassVar

from schedsvc.compute.host import Host
from schedsvc.compute.options import GROUP
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Filter, Rejection
from schedsvc.engine.fleet import Floats, Hosts

_REASONS: dict[str, int] = {}
"""A number for each code, so that a record counts them apart."""


class HostFilter(Filter[Host, ComputeRequest]):
    option_group: ClassVar[str] = GROUP


class KeyedFilter(HostFilter):
    """Checks one host for each distinct `key`, and remembers the answer by what `prepare` returned."""

    @staticmethod
    def key(host: Host) -> Hashable:
        """All that `check` reads of a host."""
        return host.aggregates

    def screen(self, hosts: Hosts[Host], prepared: Any) -> Floats:
        def reason(host: Host) -> int:
            verdict = self.check(host, prepared)
            return (
                _REASONS.setdefault(verdict.code, len(_REASONS) + 1) if isinstance(verdict, Rejection) else 0
            )

        return hosts.per_value(self.key, reason, (self, prepared))
