import math

from schedsvc.compute.hardware import hardware_of
from schedsvc.compute.host import Host
from schedsvc.compute.weighers.base import FigureWeigher, multiplier_option
from schedsvc.engine.contracts import Rejection

_NO_DEVICES = 100


class PCIWeigher(FigureWeigher):
    """Prefers hosts with few free devices, which keeps the others for servers that need many."""

    options = (multiplier_option("pci", 1.0, "having few free PCI devices", least=0),)

    @staticmethod
    def figure(host: Host) -> float:
        pools = hardware_of(host).pools
        if isinstance(pools, Rejection):
            return math.nan
        return max(_NO_DEVICES - sum(pool.free for pool in pools), 1)

    def weigh(self, host: Host, prepared: object) -> float:
        if isinstance(pools := hardware_of(host).pools, Rejection):
            raise ValueError(pools)
        return self.figure(host)
