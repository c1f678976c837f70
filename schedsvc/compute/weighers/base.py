"""The base classes of the stock compute weighers."""

from typing import ClassVar

from oslo_config import cfg

from schedsvc.compute import aggregates
from schedsvc.compute.host import Host
from schedsvc.compute.options import GROUP
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Weigher
from schedsvc.engine.fleet import Floats, Hosts


def multiplier_option(name: str, default: float, subject: str, least: float | None = None) -> cfg.Opt:
    return cfg.FloatOpt(f"{name}_weight_multiplier", default=default, min=least, help=f"Weight of {subject}.")


class HostWeigher(Weigher[Host, ComputeRequest]):
    """A weigher whose first option is its multiplier. Aggregate metadata of the same name overrides it."""

    option_group: ClassVar[str] = GROUP
    sign: ClassVar[float] = 1
    aggregate_key: ClassVar[str | None] = None

    @property
    def multiplier(self) -> float:
        return self.sign * float(self.settings[self.options[0].dest])

    def multiplier_for(self, host: Host) -> float:
        name = self.options[0].dest
        configured = float(self.settings[name])
        return self.sign * aggregates.smallest(host, self.aggregate_key or name, float, configured)

    def multipliers(self, hosts: Hosts[Host]) -> Floats:
        return hosts.column(self.multiplier_for)


class HostValueWeigher(HostWeigher):
    """A weigher of one value of the host, which does not depend on the request."""

    @staticmethod
    def value_of(host: Host) -> float:
        raise NotImplementedError

    def weigh(self, host: Host, prepared: object) -> float:
        return self.value_of(host)

    def weigh_all(self, hosts: Hosts[Host], prepared: object) -> Floats:
        return hosts.column(self.value_of)
