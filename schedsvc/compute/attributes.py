"""Read a host's fields by the names of Nova's `HostState`, which extra specs and JSON queries use."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from types import MappingProxyType
from typing import Any

from schedsvc.compute.host import Host

_SAME_NAMES = """host uuid disk_mb_used free_ram_mb free_disk_mb vcpus_used num_instances failed_builds
    host_ip hypervisor_type hypervisor_version cpu_info stats
    ram_allocation_ratio cpu_allocation_ratio disk_allocation_ratio"""
_FIELD_BY_NOVA_NAME = {
    "nodename": "node",
    "hypervisor_hostname": "node",
    "cell_uuid": "cell",
    "total_usable_ram_mb": "memory_mb",
    "total_usable_disk_gb": "local_gb",
    "vcpus_total": "vcpus",
    "num_io_ops": "io_ops",
    "updated": "updated_at",
}


def _service(host: Host) -> Mapping[str, object]:
    """Return a non-dict mapping, so that as in Nova a query can look inside and an extra spec cannot."""
    columns = ("disabled", "disabled_reason", "forced_down", "version")
    fixed = {"host": host.host, "binary": "nova-compute", "topic": "compute"}
    return MappingProxyType({**fixed, **{name: getattr(host.service, name) for name in columns}})


ATTRIBUTES: dict[str, Callable[[Host], Any]] = {
    **{name: attrgetter(name) for name in _SAME_NAMES.split()},
    **{name: attrgetter(field) for name, field in _FIELD_BY_NOVA_NAME.items()},
    "supported_instances": lambda host: [list(triple) for triple in host.supported_instances],
    "service": _service,
}


def attribute(host: Host, name: str) -> object:
    return ATTRIBUTES[name](host) if name in ATTRIBUTES else None
