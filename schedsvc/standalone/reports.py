"""Read what a backend says of itself, naming the field at fault."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from schedsvc.compute import reading
from schedsvc.compute.host import Aggregate, Host, host_name
from schedsvc.compute.reading import BadField
from schedsvc.compute.request import Flavor
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.text import plain
from schedsvc.standalone.drivers.baremetal import is_bare_metal
from schedsvc.standalone.model import NetworkHost
from schedsvc.volume.pool import Service
from schedsvc.volume.reports import Report
from schedsvc.volume.reports import read as read_pools

MAX_HOST = 120


@dataclass(frozen=True, slots=True)
class Server:
    flavor: Flavor
    group: str | None
    image_properties: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Standing:
    """What every kind of report can say."""

    zone: str | None
    disabled: Rejection | None


@dataclass(frozen=True, slots=True)
class ComputeReading:
    host: Host
    servers: Mapping[str, Server] = field(default_factory=dict)


def host_of(value: object, where: str = "host") -> str:
    """`!` parts a child zone from its host, `/` a host from its node, and `#` a backend from its pool."""
    if not (isinstance(value, str) and value.isprintable() and 0 < len(value.encode()) <= MAX_HOST):
        raise BadField(where, f"a name of at most {MAX_HOST} bytes", value)
    if any(character in value for character in " !/#*"):
        raise BadField(where, "a name without spaces or any of !/#*", value)
    return value


def backend_of(topic: str, host: str, capabilities: object) -> str:
    """The name under which the report is kept. A compute host may report several nodes, one at a time."""
    node = capabilities.get("node") if topic == "compute" and isinstance(capabilities, dict) else None
    return host if node is None else host_name(host, host_of(node, "capabilities.node"))


def _object(capabilities: object) -> Mapping[str, Any]:
    if capabilities is None:
        raise BadField("capabilities", "an object", None)
    return reading.mapping(capabilities, "capabilities")


def standing(capabilities: object) -> Standing:
    given = _object(capabilities)
    if not isinstance(disabled := given.get("disabled", False), bool):
        raise BadField("disabled", "true or false", disabled)
    why = Rejection("service_disabled", reading.text(given.get("disabled_reason"), "disabled_reason") or "")
    return Standing(
        reading.text(given.get("availability_zone"), "availability_zone"), why if disabled else None
    )


def _servers(value: object) -> dict[str, Server]:
    found = {}
    for index, entry in enumerate(reading.listed(value, "servers")):
        given = reading.mapping(entry, where := f"servers[{index}]")
        if not (server_id := reading.text(given.get("id"), f"{where}.id")):
            raise BadField(f"{where}.id", "an id", server_id)
        found[server_id] = Server(
            reading.read_flavor(given.get("flavor"), f"{where}.flavor"),
            reading.text(given.get("group"), f"{where}.group"),
            reading.mapping(given.get("image_properties"), f"{where}.image_properties"),
        )
    return found


def compute(backend: str, capabilities: object, ratios: Mapping[str, float]) -> ComputeReading:
    """What is in use is the sum of the servers' flavors, or the report's own figure if that is more."""
    given = _object(capabilities)
    servers = _servers(given.get("servers"))
    flavors = [server.flavor for server in servers.values()]
    total = {key: reading.whole(given.get(key), key) for key in ("vcpus", "memory_mb", "local_gb")}
    summed = {
        "vcpus": sum(flavor.vcpus for flavor in flavors),
        "memory_mb": sum(flavor.memory_mb for flavor in flavors),
        "local_gb": sum(flavor.root_gb + flavor.ephemeral_gb for flavor in flavors),
    }
    used = {key: max(summed[key], reading.whole(given.get(f"{key}_used"), f"{key}_used", 0)) for key in total}
    name, _, node = backend.partition("/")
    columns = {
        **given,
        "host": name,
        "hypervisor_hostname": node,
        "vcpus_used": used["vcpus"],
        "free_ram_mb": total["memory_mb"] - used["memory_mb"],
        "local_gb_used": used["local_gb"],
        "free_disk_gb": total["local_gb"] - used["local_gb"],
    }
    aggregates = reading.read_aggregates(given.get("aggregates"))
    if zone := standing(given).zone:
        aggregates = (Aggregate(zone, {"availability_zone": zone}), *aggregates)
    host = reading.read_host(columns, ratios, aggregates=aggregates)
    host = replace(host, num_instances=max(host.num_instances, len(servers)))
    if is_bare_metal(host) and host.num_instances:
        host = replace(
            host, vcpus_used=host.vcpus, free_ram_mb=0, free_disk_mb=0, disk_mb_used=host.local_gb * 1024
        )
    return ComputeReading(host, servers)


def network(backend: str, capabilities: object, default_zone: str) -> NetworkHost:
    networks = _object(capabilities).get("networks")
    if isinstance(networks, list):
        networks = len(reading.texts(networks, "networks"))
    return NetworkHost(
        backend, standing(capabilities).zone or default_zone, reading.whole(networks, "networks", 0)
    )


def pool_flaw(report: Report, service: Service) -> str | None:
    """The catalog sets a bad pool aside, and keeps the backend's others."""
    for name, why in read_pools(report, service, "1").excluded.items():
        return f"{plain(name)}: {BadField(why.subject, str(why.wanted), why.found)}"
    return None


def listed_ids(topic: str, capabilities: Mapping[str, Any]) -> set[str]:
    """The resources that a good report names, and so includes in its figures."""
    if topic == "compute":
        return {server["id"] for server in capabilities.get("servers") or ()}
    if topic == "network":
        return set(ids) if isinstance(ids := capabilities.get("networks"), list) else set()
    pools = capabilities.get("pools")
    return {each for pool in (pools if isinstance(pools, list) else [capabilities]) for each in volumes(pool)}


def volumes(pool: object) -> tuple[str, ...]:
    listed = pool.get("volumes") if isinstance(pool, dict) else None
    return tuple(each for each in listed if isinstance(each, str)) if isinstance(listed, list) else ()
