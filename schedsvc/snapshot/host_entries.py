"""A compute host as an entry in a case's `hosts`."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from schedsvc.compute import reading
from schedsvc.compute.host import Aggregate, ComputeService, Host
from schedsvc.compute.query import image_properties
from schedsvc.snapshot import case_keys, cases
from schedsvc.snapshot.redaction import redacted


@dataclass(frozen=True, slots=True)
class Server:
    flavor_id: object
    image_properties: Mapping[str, Any] = field(default_factory=dict)


def _service(value: object, where: str) -> ComputeService:
    given = reading.mapping(value, "service")
    case_keys.require(given, case_keys.SERVICE, where)
    forced_down = cases.flag(given.get("forced_down"), f"{where}.forced_down")
    return ComputeService(
        disabled=cases.flag(given.get("disabled"), f"{where}.disabled"),
        disabled_reason=reading.text(given.get("disabled_reason"), "service.disabled_reason"),
        forced_down=forced_down,
        up=cases.flag(given.get("up", True), f"{where}.up") and not forced_down,
        last_seen=cases.moment(given.get("last_seen"), f"{where}.last_seen"),
        version=reading.whole(given.get("version"), "service.version", 0),
    )


def _aggregates(value: object, where: str) -> tuple[Aggregate, ...]:
    """Placement knows an aggregate by its id, so one without gets the same id on each of its hosts."""
    for entry in reading.listed(value, "aggregates"):
        case_keys.require(reading.mapping(entry, "aggregates"), case_keys.AGGREGATE, where)
    return tuple(
        each if each.uuid else replace(each, uuid=str(uuid.uuid5(uuid.NAMESPACE_OID, ascii(each))))
        for each in reading.read_aggregates(value)
    )


def read(given: Mapping[str, Any], ratios: Mapping[str, float], where: str) -> Host:
    return reading.read_host(
        {**given, "updated_at": cases.moment(given.get("updated_at"), f"{where}.updated_at")},
        ratios,
        _service(given.get("service"), f"{where}.service"),
        _aggregates(given.get("aggregates"), f"{where}.aggregates"),
        reading.text(given.get("cell"), "cell") or "",
    )


def read_servers(given: Mapping[str, Any], where: str, as_nova: bool) -> dict[str, Server]:
    """Each is an id, or an object. The standalone service takes image properties as they are."""
    servers = {}
    for entry in reading.listed(given.get("instances"), "instances"):
        details = {"uuid": entry} if isinstance(entry, str) else reading.mapping(entry, "instances")
        case_keys.require(details, case_keys.INSTANCE, f"{where}.instances")
        properties = reading.mapping(details.get("image_properties"), "instances.image_properties")
        known = image_properties.read(properties) if as_nova and properties else properties
        servers[str(details.get("uuid"))] = Server(details.get("flavor_id"), known)
    return servers


def _instance(server_id: str, server: Server) -> dict[str, Any]:
    image = {"image_properties": redacted(server.image_properties)} if server.image_properties else {}
    return {"uuid": server_id, "flavor_id": server.flavor_id, **image}


def write(host: Host, servers: Mapping[str, Server]) -> dict[str, Any]:
    """The inverse of `read`. The usage and the servers include work in flight."""
    same = ("host", "uuid", "cell", "vcpus", "vcpus_used", "memory_mb", "free_ram_mb", "local_gb", "host_ip")
    same_too = ("hypervisor_type", "hypervisor_version", "cpu_info", "numa_topology", "pci_stats")
    service = host.service
    incoming = {each.server: Server(each.flavor_id) for each in host.incoming}
    return {
        **{name: getattr(host, name) for name in same},
        "hypervisor_hostname": host.node,
        "local_gb_used": host.disk_mb_used // 1024,
        "free_disk_gb": host.free_disk_mb // 1024,
        **{
            key: getattr(host, key) for each in sorted(host.own_ratios) if (key := f"{each}_allocation_ratio")
        },
        **{name: getattr(host, name) for name in same_too},
        "supported_instances": host.supported_instances,
        "stats": {
            **redacted(host.stats),
            "num_instances": str(host.num_instances),
            "io_workload": str(host.io_ops),
        },
        # Nova stores percentages as fractions. The half keeps them clear of rounding when they are read.
        "metrics": [
            {"name": name, "value": (value + 0.5) / 100 if name.endswith("percent") else value}
            for name, value in host.metrics.items()
        ],
        "updated_at": cases.stamp(host.updated_at),
        "service": {
            **{name: getattr(service, name) for name in ("disabled", "disabled_reason", "forced_down", "up")},
            "last_seen": cases.stamp(service.last_seen),
            "version": service.version,
        },
        "aggregates": [
            {"name": a.name, "uuid": a.uuid, "metadata": redacted(a.metadata)} for a in host.aggregates
        ],
        "instances": [_instance(*each) for each in {**incoming, **servers}.items()],
    }
