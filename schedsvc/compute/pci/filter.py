from collections.abc import Iterator

from schedsvc.compute.filters.base import HostFilter
from schedsvc.compute.hardware import hardware_of, hardware_request
from schedsvc.compute.hardware_filter import HardwareFilter, PreparedRequest
from schedsvc.compute.host import Host
from schedsvc.compute.pci.requests import DeviceRequest
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Accept, Rejection


class _HasDevice(HostFilter):
    """Distinguish, for a diagnosis, hosts that report no such device from those whose devices are in use."""

    def check(self, host: Host, device: DeviceRequest) -> Rejection | None:
        pools = hardware_of(host).pools
        if isinstance(pools, Rejection) or any(map(device.matches, pools)):
            return None
        return Rejection("no_pci_device", device.label)


class PciPassthroughFilter(HardwareFilter):
    """Pass hosts whose free devices satisfy every PCI request, regardless of NUMA affinity."""

    @staticmethod
    def has_invalid_data(host: Host) -> bool:
        return isinstance(hardware_of(host).pools, Rejection)

    def prepare(self, request: ComputeRequest) -> PreparedRequest | None:
        requested = hardware_request(request)
        return PreparedRequest(request, requested) if requested.devices else None

    def check(self, host: Host, prepared: PreparedRequest | None) -> Rejection | Accept | None:
        hardware = hardware_of(host)
        if isinstance(hardware.pools, Rejection):
            return hardware.pools
        kept = prepared and prepared.filter_candidates(host, hardware.assign_devices)
        return Accept(kept) if isinstance(kept, frozenset) else kept

    def requirements(self, prepared: PreparedRequest | None) -> Iterator[tuple[HostFilter, object]]:
        yield self, prepared
        for device in prepared.requested.devices if prepared else ():
            yield _HasDevice({}), device
