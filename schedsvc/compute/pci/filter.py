from collections.abc import Iterator

from schedsvc.compute.filters.base import HostFilter
from schedsvc.compute.hardware import hardware_of, needs_of
from schedsvc.compute.hardware_filter import HardwareFilter, Wanted
from schedsvc.compute.host import Host
from schedsvc.compute.pci.requests import DeviceRequest
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Accept, Rejection


class _HasDevice(HostFilter):
    """Tells the hosts whose devices are taken from those that never had any, as far as they report it."""

    def check(self, host: Host, device: DeviceRequest) -> Rejection | None:
        pools = hardware_of(host).pools
        if isinstance(pools, Rejection) or any(map(device.describes, pools)):
            return None
        return Rejection("no_pci_device", device.label)


class PciPassthroughFilter(HardwareFilter):
    """The host's free devices serve every PCI request, on whichever cells they are."""

    @staticmethod
    def unreadable(host: Host) -> bool:
        return isinstance(hardware_of(host).pools, Rejection)

    def prepare(self, request: ComputeRequest) -> Wanted | None:
        needs = needs_of(request)
        return Wanted(request, needs) if needs.devices else None

    def check(self, host: Host, wanted: Wanted | None) -> Rejection | Accept | None:
        hardware = hardware_of(host)
        if isinstance(hardware.pools, Rejection):
            return hardware.pools
        kept = wanted and wanted.narrow(host, hardware.serve)
        return Accept(kept) if isinstance(kept, frozenset) else kept

    def requirements(self, wanted: Wanted | None) -> Iterator[tuple[HostFilter, object]]:
        yield self, wanted
        for device in wanted.needs.devices if wanted else ():
            yield _HasDevice({}), device
