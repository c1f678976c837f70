import math

from schedsvc.compute.hardware import hardware_of
from schedsvc.compute.host import Host
from schedsvc.compute.weighers.base import HostValueWeigher, multiplier_option
from schedsvc.engine.contracts import Rejection

_WEIGHT_WITHOUT_DEVICES = 100


class PCIWeigher(HostValueWeigher):
    """Prefer hosts with few free devices, to keep the others available for servers that need many."""

    options = (multiplier_option("pci", 1.0, "having few free PCI devices", least=0),)

    @staticmethod
    def value_of(host: Host) -> float:
        pools = hardware_of(host).pools
        if isinstance(pools, Rejection):
            return math.nan
        return max(_WEIGHT_WITHOUT_DEVICES - sum(pool.free for pool in pools), 1)

    def weigh(self, host: Host, prepared: object) -> float:
        if isinstance(pools := hardware_of(host).pools, Rejection):
            raise ValueError(pools)
        return self.value_of(host)
