"""Read and write the entry of a compute host in a case's `hosts`."""

import uuid
from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from schedsvc.compute import reading
from schedsvc.compute.host import Aggregate, ComputeService, Host
from schedsvc.compute.query import image_properties
from schedsvc.engine import fields
from schedsvc.snapshot import case_keys, cases, residents
from schedsvc.snapshot.redaction import redacted, redacted_mapping
from schedsvc.snapshot.residents import Server

_SIZE_FIELDS = ("vcpus", "vcpus_used", "memory_mb", "free_ram_mb", "local_gb")
_HARDWARE_FIELDS = ("hypervisor_type", "hypervisor_version", "cpu_info", "numa_topology", "pci_stats")


def _service(value: object, path: str) -> ComputeService:
    entry = fields.optional_mapping(value, "service")
    case_keys.require(entry, case_keys.SERVICE, path)
    forced_down = cases.flag(entry.get("forced_down"), "service.forced_down")
    return ComputeService(
        disabled=cases.flag(entry.get("disabled"), "service.disabled"),
        disabled_reason=fields.optional_text(entry.get("disabled_reason"), "service.disabled_reason"),
        forced_down=forced_down,
        up=cases.flag(entry.get("up", True), "service.up") and not forced_down,
        last_seen=fields.timestamp(entry.get("last_seen"), "service.last_seen"),
        version=fields.whole(entry.get("version"), "service.version", 0),
    )


def _aggregates(value: object, path: str) -> tuple[Aggregate, ...]:
    """Read aggregates. One without a UUID gets the same one on every host, because queries match by UUID."""
    for entry in fields.optional_sequence(value, "aggregates"):
        case_keys.require(fields.optional_mapping(entry, "aggregates"), case_keys.AGGREGATE, path)
    return tuple(
        replace(aggregate, uuid=aggregate.uuid or str(uuid.uuid5(uuid.NAMESPACE_OID, ascii(aggregate))))
        for aggregate in reading.read_aggregates(value)
    )


def read(entry: Mapping[str, object], ratios: Mapping[str, float], path: str) -> Host:
    """Read one host. The path in a `BadField` is relative to the entry."""
    return reading.read_host(
        {**entry, "updated_at": fields.timestamp(entry.get("updated_at"), "updated_at")},
        ratios,
        _service(entry.get("service"), f"{path}.service"),
        _aggregates(entry.get("aggregates"), f"{path}.aggregates"),
        fields.optional_text(entry.get("cell"), "cell") or "",
    )


def read_servers(entry: Mapping[str, object], path: str, as_nova: bool) -> dict[str, Server]:
    """Read a host's servers, each an id or an object. Image properties are converted only if `as_nova`."""
    servers = {}
    for index, item in enumerate(fields.optional_sequence(entry.get("instances"), "instances")):
        details = {"uuid": item} if isinstance(item, str) else item
        server = residents.read(details, Server, f"{path}.instances[{index}]")
        if as_nova and server.image_properties:
            server = structs.replace(server, image_properties=image_properties.read(server.image_properties))
        servers[str(server.uuid)] = server
    return servers


def _instance(server_id: str, server: Server) -> dict[str, object]:
    entry = residents.as_json(server)
    for key in entry.keys() & {"flavor", "image_properties", "scheduler_hints"}:
        entry[key] = redacted(entry[key])
    # The format promises these keys for every server that can be planned.
    always = ("project_id", "availability_zone", "status") if server.flavor else ()
    return {
        "uuid": server_id,
        "flavor_id": server.flavor_id,
        **{k: getattr(server, k) for k in always},
        **entry,
    }


def write(host: Host, servers: Mapping[str, Server]) -> dict[str, object]:
    """Return the entry that `read` would read back. Its usage and servers include work in flight."""
    service = host.service
    incoming = {assumed.server: Server(assumed.flavor_id) for assumed in host.incoming}
    ratios = [f"{resource}_allocation_ratio" for resource in sorted(host.own_ratios)]
    return {
        **{name: getattr(host, name) for name in ("host", "uuid", "cell", *_SIZE_FIELDS, "host_ip")},
        "hypervisor_hostname": host.node,
        "local_gb_used": host.disk_mb_used // 1024,
        "free_disk_gb": host.free_disk_mb // 1024,
        **{name: getattr(host, name) for name in (*ratios, *_HARDWARE_FIELDS, "supported_instances")},
        "stats": {
            **redacted_mapping(host.stats),
            "num_instances": str(host.num_instances),
            "io_workload": str(host.io_ops),
        },
        # Nova stores percentages as fractions. Adding a half stops them being rounded down when read.
        "metrics": [
            {"name": name, "value": (value + 0.5) / 100 if name.endswith("percent") else value}
            for name, value in host.metrics.items()
        ],
        "updated_at": cases.format_time(host.updated_at),
        "service": {
            **{name: getattr(service, name) for name in ("disabled", "disabled_reason", "forced_down", "up")},
            "last_seen": cases.format_time(service.last_seen),
            "version": service.version,
        },
        "aggregates": [
            {"name": a.name, "uuid": a.uuid, "metadata": redacted(a.metadata)} for a in host.aggregates
        ],
        "instances": [_instance(key, server) for key, server in {**incoming, **servers}.items()],
    }
