"""Parses the capability reports of backends. Each error names the invalid field."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from schedsvc.compute import reading
from schedsvc.compute.host import Aggregate, Host, host_name
from schedsvc.compute.request import Flavor
from schedsvc.engine import fields
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.fields import BadField
from schedsvc.engine.text import plain
from schedsvc.standalone.drivers.baremetal import is_bare_metal
from schedsvc.standalone.model import NetworkHost
from schedsvc.volume.pool import Service
from schedsvc.volume.reports import Report
from schedsvc.volume.reports import read as read_pools

MAX_HOST_BYTES = 120


@dataclass(frozen=True, slots=True)
class Server:
    flavor: Flavor
    group: str | None
    image_properties: Mapping[str, object]


@dataclass(frozen=True, slots=True)
class ServiceStatus:
    """The availability zone and the disabled state, which a report of any topic can have."""

    zone: str | None
    disabled: Rejection | None


@dataclass(frozen=True, slots=True)
class ComputeReport:
    host: Host
    servers: Mapping[str, Server] = field(default_factory=dict)


def host_of(value: object, path: str = "host") -> str:
    """Validate a host name. `!`, `/` and `#` are reserved as separators for zones, nodes and pools."""
    if not (isinstance(value, str) and value.isprintable() and 0 < len(value.encode()) <= MAX_HOST_BYTES):
        raise BadField(path, f"a name of at most {MAX_HOST_BYTES} bytes", value)
    if any(character in value for character in " !/#*"):
        raise BadField(path, "a name without spaces or any of !/#*", value)
    return value


def backend_of(topic: str, host: str, capabilities: object) -> str:
    """Return the name to store a report under. Each node of a compute host has its own report."""
    node = capabilities.get("node") if topic == "compute" and isinstance(capabilities, dict) else None
    return host if node is None else host_name(host, host_of(node, "capabilities.node"))


def standing(capabilities: object) -> ServiceStatus:
    report = fields.mapping(capabilities, "capabilities")
    disabled = fields.boolean(report.get("disabled", False), "disabled")
    reason = fields.optional_text(report.get("disabled_reason"), "disabled_reason") or ""
    zone = fields.optional_text(report.get("availability_zone"), "availability_zone")
    return ServiceStatus(zone, Rejection("service_disabled", reason) if disabled else None)


def _read_servers(value: object) -> dict[str, Server]:
    servers = {}
    for index, entry in enumerate(fields.optional_sequence(value, "servers")):
        server = fields.optional_mapping(entry, path := f"servers[{index}]")
        server_id = fields.name(server.get("id"), f"{path}.id")
        servers[server_id] = Server(
            reading.read_flavor(server.get("flavor"), f"{path}.flavor"),
            fields.optional_text(server.get("group"), f"{path}.group"),
            fields.optional_mapping(server.get("image_properties"), f"{path}.image_properties"),
        )
    return servers


def compute(backend: str, capabilities: object, ratios: Mapping[str, float]) -> ComputeReport:
    """Parse a compute report. Usage is the sum of the servers' flavors, or the reported usage if higher."""
    report = fields.mapping(capabilities, "capabilities")
    servers = _read_servers(report.get("servers"))
    flavors = [server.flavor for server in servers.values()]
    total = {key: fields.whole(report.get(key), key) for key in ("vcpus", "memory_mb", "local_gb")}
    summed = {
        "vcpus": sum(flavor.vcpus for flavor in flavors),
        "memory_mb": sum(flavor.memory_mb for flavor in flavors),
        "local_gb": sum(flavor.root_gb + flavor.ephemeral_gb for flavor in flavors),
    }
    used = {key: max(summed[key], fields.whole(report.get(f"{key}_used"), f"{key}_used", 0)) for key in total}
    name, _, node = backend.partition("/")
    columns = {
        **report,
        "host": name,
        "hypervisor_hostname": node,
        "vcpus_used": used["vcpus"],
        "free_ram_mb": total["memory_mb"] - used["memory_mb"],
        "local_gb_used": used["local_gb"],
        "free_disk_gb": total["local_gb"] - used["local_gb"],
    }
    aggregates = reading.read_aggregates(report.get("aggregates"))
    if zone := standing(report).zone:
        aggregates = (Aggregate(zone, {"availability_zone": zone}), *aggregates)
    host = reading.read_host(columns, ratios, aggregates=aggregates)
    host = replace(host, num_instances=max(host.num_instances, len(servers)))
    if is_bare_metal(host) and host.num_instances:
        host = replace(
            host, vcpus_used=host.vcpus, free_ram_mb=0, free_disk_mb=0, disk_mb_used=host.local_gb * 1024
        )
    return ComputeReport(host, servers)


def network(backend: str, capabilities: object, default_zone: str) -> NetworkHost:
    networks = fields.mapping(capabilities, "capabilities").get("networks")
    if isinstance(networks, list):
        networks = len(fields.texts(networks, "networks"))
    zone = standing(capabilities).zone or default_zone
    return NetworkHost(backend, zone, fields.whole(networks, "networks", 0))


def pool_error(report: Report, service: Service) -> str | None:
    """Describe the report's first invalid pool, if any. The backend's other pools stay usable."""
    for name, rejection in read_pools(report, service, "1").excluded.items():
        return f"{plain(name)}: {BadField(rejection.subject, str(rejection.wanted), rejection.found)}"
    return None


def listed_ids(topic: str, capabilities: Mapping[str, Any]) -> set[str]:
    """Return the ids of the resources that a valid report lists, and so already counts as usage."""
    if topic == "compute":
        return {server["id"] for server in capabilities.get("servers") or ()}
    if topic == "network":
        return set(ids) if isinstance(ids := capabilities.get("networks"), list) else set()
    pools = capabilities.get("pools")
    pools = pools if isinstance(pools, list) else [capabilities]
    return {volume_id for pool in pools for volume_id in volume_ids(pool)}


def volume_ids(pool: object) -> tuple[str, ...]:
    ids = pool.get("volumes") if isinstance(pool, dict) else None
    return tuple(entry for entry in ids if isinstance(entry, str)) if isinstance(ids, list) else ()
