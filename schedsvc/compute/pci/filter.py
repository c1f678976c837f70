from schedsvc.compute.hardware import hardware_of, needs_of
from schedsvc.compute.hardware_filter import HardwareFilter, Wanted
from schedsvc.compute.host import Host
from schedsvc.compute.pci.assignment import assign
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Accept, Rejection


class PciPassthroughFilter(HardwareFilter):
    """The host's free devices serve every PCI request, on whichever cells they are."""

    @staticmethod
    def unreadable(host: Host) -> bool:
        return isinstance(hardware_of(host).pools, Rejection)

    def prepare(self, request: ComputeRequest) -> Wanted | None:
        needs = needs_of(request)
        return Wanted(request, needs) if needs.devices else None

    def check(self, host: Host, wanted: Wanted | None) -> Rejection | Accept | None:
        pools = hardware_of(host).pools
        if isinstance(pools, Rejection):
            return pools
        kept = wanted and wanted.narrow(host, lambda needs: assign(pools, needs.devices))
        return Accept(kept) if isinstance(kept, frozenset) else kept
