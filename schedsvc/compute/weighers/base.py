"""What the stock compute weighers have in common."""

from typing import Any, ClassVar

from oslo_config import cfg

from schedsvc.compute import aggregates
from schedsvc.compute.host import Host
from schedsvc.compute.options import GROUP
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Weigher
from schedsvc.engine.fleet import Floats, Hosts


def multiplier_option(name: str, default: float, of_what: str, least: float | None = None) -> cfg.Opt:
    return cfg.FloatOpt(f"{name}_weight_multiplier", default=default, min=least, help=f"Weight of {of_what}.")


class HostWeigher(Weigher[Host, ComputeRequest]):
    """Its first option is its multiplier, which an aggregate's key of the same name overrides."""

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


class FigureWeigher(HostWeigher):
    """Weighs one figure of the host, whatever the request."""

    @staticmethod
    def figure(host: Host) -> float:
        raise NotImplementedError

    def weigh(self, host: Host, prepared: Any) -> float:
        return self.figure(host)

    def weigh_all(self, hosts: Hosts[Host], prepared: Any) -> Floats:
        return hosts.column(self.figure)
