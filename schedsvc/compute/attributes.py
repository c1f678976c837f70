"""A host under the names that flavors and queries use for Nova's host state."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from types import MappingProxyType
from typing import Any

from schedsvc.compute.host import Host

_SAME = (
    *("host", "uuid", "disk_mb_used", "free_ram_mb", "free_disk_mb", "vcpus_used", "num_instances"),
    *("failed_builds", "host_ip", "hypervisor_type", "hypervisor_version", "cpu_info", "stats"),
    *("ram_allocation_ratio", "cpu_allocation_ratio", "disk_allocation_ratio"),
)
_RENAMED = {
    "nodename": "node",
    "hypervisor_hostname": "node",
    "cell_uuid": "cell",
    "total_usable_ram_mb": "memory_mb",
    "total_usable_disk_gb": "local_gb",
    "vcpus_total": "vcpus",
    "num_io_ops": "io_ops",
    "updated": "updated_at",
}


def _service(host: Host) -> Mapping[str, Any]:
    """Not a dict: in Nova a query can look inside the service, and an extra spec cannot."""
    columns = ("disabled", "disabled_reason", "forced_down", "version")
    fixed = {"host": host.host, "binary": "nova-compute", "topic": "compute"}
    return MappingProxyType({**fixed, **{name: getattr(host.service, name) for name in columns}})


ATTRIBUTES: dict[str, Callable[[Host], Any]] = {
    **{name: attrgetter(name) for name in _SAME},
    **{name: attrgetter(ours) for name, ours in _RENAMED.items()},
    "supported_instances": lambda host: [list(triple) for triple in host.supported_instances],
    "service": _service,
}


def attribute(host: Host, name: str) -> Any:
    return ATTRIBUTES[name](host) if name in ATTRIBUTES else None
