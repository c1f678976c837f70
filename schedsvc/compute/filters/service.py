from schedsvc.compute.filters.base import HostFilter
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import SKIP, Rejection
from schedsvc.engine.fleet import Floats, Hosts


def _service_state(host: Host) -> float:
    """Return 0 for a usable service, and a different number for each reason why it is not."""
    service = host.service
    return 1 if service.disabled else 2 if service.forced_down else 0 if service.up else 3


class ComputeFilter(HostFilter):
    """Pass hosts whose nova-compute service is enabled and up."""

    once_per_request = True

    def check(self, host: Host, request: ComputeRequest) -> Rejection | None:
        return host.service.trouble

    def screen(self, hosts: Hosts[Host], request: ComputeRequest) -> Floats:
        return hosts.column(_service_state)


class AllHostsFilter(HostFilter):
    """Pass every host."""

    def prepare(self, request: ComputeRequest) -> object:
        return SKIP

    def check(self, host: Host, prepared: object) -> None:
        return None
