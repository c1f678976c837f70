"""Build hosts and requests from plain data. Invalid data raises `BadField`, which names the field."""

import json
import math
import sys
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache

from schedsvc.compute import names
from schedsvc.compute.host import Aggregate, ComputeService, Host, host_name
from schedsvc.compute.request import ComputeRequest, Destination, Flavor, Group, Image
from schedsvc.engine import fields
from schedsvc.engine.fields import LARGEST, optional_mapping, optional_sequence, optional_text

_PERCENTAGES = {f"cpu.{kind}percent" for kind in ("", "user.", "kernel.", "idle.", "iowait.")}


def _decoded(value: object, path: str) -> object:
    """Decode JSON text, as database columns hold it. Reports and case files may give the value itself."""
    try:
        return (json.loads(value) if value else None) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise fields.BadField(path, "JSON", value) from None


def _json_text(value: object) -> str | None:
    # Interning saves memory, because most hosts have the same few values.
    return None if value is None else sys.intern(value if isinstance(value, str) else json.dumps(value))


@lru_cache(maxsize=256)
def _platforms(encoded: str | None) -> tuple[tuple[str, ...], ...]:
    path = "supported_instances"
    triples = [fields.texts(entry, path) for entry in optional_sequence(_decoded(encoded, path), path)]
    if any(len(triple) < 3 for triple in triples):
        raise fields.BadField(path, "triples of architecture, hypervisor and mode", encoded)
    return tuple(tuple(map(names.canonical, names.PLATFORM_PROPERTIES, triple)) for triple in triples)


def _metrics(value: object) -> dict[str, int]:
    metrics = {}
    for entry in optional_sequence(_decoded(value, "metrics"), "metrics"):
        metric = optional_mapping(entry, "metrics")
        name, number = metric.get("name"), entry and metric.get("value")
        if number is None:
            continue
        if not (isinstance(name, str) and isinstance(number, int | float) and abs(number) < LARGEST):
            raise fields.BadField("metrics", "names with numbers", entry)
        metrics[name] = int(number * 100 if name in _PERCENTAGES else number)
    return metrics


def _ratio(columns: Mapping[str, object], resource: str) -> float | None:
    value = columns.get(key := f"{resource}_allocation_ratio")
    if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise fields.BadField(key, "a positive number", value)
    return float(value) if value else None


def read_aggregates(value: object) -> tuple[Aggregate, ...]:
    entries = [optional_mapping(entry, "aggregates") for entry in optional_sequence(value, "aggregates")]
    return tuple(
        Aggregate(
            optional_text(entry.get("name"), "aggregates.name") or "",
            fields.text_values(entry.get("metadata"), "aggregates.metadata"),
            optional_text(entry.get("uuid"), "aggregates.uuid") or "",
        )
        for entry in entries
    )


def read_host(
    columns: Mapping[str, object],
    default_ratios: Mapping[str, float],
    service: ComputeService | None = None,
    aggregates: tuple[Aggregate, ...] = (),
    cell: str = "",
) -> Host:
    """Build a host from `compute_nodes` columns. `default_ratios` has the keys `cpu`, `ram` and `disk`."""

    def integer(key: str, default: int | None = None) -> int:
        return fields.whole(columns.get(key), key, default, least=-LARGEST)

    host = fields.name(columns.get("host"), "host")
    node = optional_text(columns.get("hypervisor_hostname"), "hypervisor_hostname") or host
    raw_stats = optional_mapping(_decoded(columns.get("stats"), "stats"), "stats")
    stats = {sys.intern(key): None if value is None else str(value) for key, value in raw_stats.items()}
    counts = {
        key: fields.whole(stats.get(key), f"stats.{key}", 0, -LARGEST)
        for key in ("num_instances", "io_workload", "failed_builds")
    }
    reported = {resource: ratio for resource in default_ratios if (ratio := _ratio(columns, resource))}
    ratios, free_disk_gb = {**default_ratios, **reported}, integer("free_disk_gb")
    updated_at = columns.get("updated_at")
    return Host(
        name=host_name(host, node),
        host=host,
        node=node,
        uuid=optional_text(columns.get("uuid"), "uuid") or "",
        cell=cell,
        service=service or ComputeService(),
        aggregates=aggregates,
        vcpus=integer("vcpus"),
        vcpus_used=integer("vcpus_used", 0),
        memory_mb=integer("memory_mb"),
        free_ram_mb=integer("free_ram_mb"),
        local_gb=integer("local_gb"),
        disk_mb_used=integer("local_gb_used", 0) * 1024,
        free_disk_mb=min(free_disk_gb, integer("disk_available_least", free_disk_gb)) * 1024,
        cpu_allocation_ratio=ratios["cpu"],
        ram_allocation_ratio=ratios["ram"],
        disk_allocation_ratio=ratios["disk"],
        own_ratios=_interned(frozenset(reported)),
        num_instances=counts["num_instances"],
        io_ops=counts["io_workload"],
        failed_builds=counts["failed_builds"],
        hypervisor_type=optional_text(columns.get("hypervisor_type"), "hypervisor_type"),
        hypervisor_version=integer("hypervisor_version", 0),
        host_ip=optional_text(columns.get("host_ip"), "host_ip"),
        cpu_info=_json_text(columns.get("cpu_info")),
        numa_topology=_json_text(columns.get("numa_topology")),
        pci_stats=_json_text(columns.get("pci_stats")),
        supported_instances=_platforms(_json_text(columns.get("supported_instances"))),
        stats=stats,
        metrics=_metrics(columns.get("metrics")),
        updated_at=updated_at if isinstance(updated_at, datetime) else None,
    )


@lru_cache(maxsize=8)
def _interned(resources: frozenset[str]) -> frozenset[str]:
    return resources


def read_flavor(value: object, path: str = "flavor") -> Flavor:
    flavor = fields.mapping(value, path)
    name = optional_text(flavor.get("name"), f"{path}.name") or ""
    return Flavor(
        name=name,
        vcpus=fields.whole(flavor.get("vcpus"), f"{path}.vcpus"),
        memory_mb=fields.whole(flavor.get("memory_mb"), f"{path}.memory_mb"),
        root_gb=fields.whole(flavor.get("root_gb"), f"{path}.root_gb", 0),
        ephemeral_gb=fields.whole(flavor.get("ephemeral_gb"), f"{path}.ephemeral_gb", 0),
        swap=fields.whole(flavor.get("swap") or 0, f"{path}.swap"),
        extra_specs=fields.text_values(flavor.get("extra_specs"), f"{path}.extra_specs"),
        id=row_id if isinstance(row_id := flavor.get("id"), int | str) else name,
    )


def _image(value: object) -> Image:
    image = optional_mapping(value, "image")
    return Image(
        optional_text(image.get("id"), "image.id"),
        optional_text(image.get("disk_format"), "image.disk_format"),
        optional_mapping(image.get("properties"), "image.properties"),
    )


def _group(value: object) -> Group | None:
    if not (group := optional_mapping(value, "instance_group")):
        return None
    rules = optional_mapping(group.get("_rules", group.get("rules")), "instance_group.rules")
    policies = fields.texts(group.get("policy") or group.get("policies"), "instance_group.policy")
    return Group(
        optional_text(group.get("uuid"), "instance_group.uuid") or "",
        policies[0] if policies else "",
        frozenset(fields.texts(group.get("members"), "instance_group.members")),
        frozenset(fields.texts(group.get("hosts"), "instance_group.hosts")),
        fields.whole(rules.get("max_server_per_host"), "instance_group.rules.max_server_per_host", 1),
        str(group.get("name") or ""),
    )


def _destination(value: object) -> Destination:
    destination = optional_mapping(value, "requested_destination")
    cell = destination.get("cell")
    return Destination(
        optional_text(destination.get("host"), "requested_destination.host"),
        optional_text(destination.get("node"), "requested_destination.node"),
        optional_text(cell.get("uuid") if isinstance(cell, Mapping) else cell, "requested_destination.cell"),
        bool(destination.get("allow_cross_cell_move")),
    )


def _tried(value: object) -> tuple[str, ...]:
    """Return the names of the hosts in `retry`, whose entries are compute nodes or (host, node) pairs."""
    entries = optional_sequence(optional_mapping(value, "retry").get("hosts"), "retry.hosts")
    pairs = [[e.get("host"), e.get("hypervisor_hostname")] if isinstance(e, Mapping) else e for e in entries]
    return tuple(host_name(pair[0], pair[-1]) for e in pairs if (pair := fields.texts(e, "retry.hosts")))


def read_request(value: object, spec: Mapping[str, object] | None = None) -> ComputeRequest:
    """Build a request from a spec's fields as plain data. `spec` is the original, if that differs."""
    request = optional_mapping(value, "the request")
    hints = optional_mapping(request.get("scheduler_hints"), "scheduler_hints")
    return ComputeRequest(
        flavor=read_flavor(request.get("flavor")),
        image=_image(request.get("image")),
        server=optional_text(request.get("instance_uuid"), "instance_uuid") or "",
        project_id=optional_text(request.get("project_id"), "project_id"),
        availability_zone=optional_text(request.get("availability_zone"), "availability_zone"),
        hints={key: fields.texts(hint, f"scheduler_hints.{key}") for key, hint in hints.items()},
        group=_group(request.get("instance_group")),
        destination=_destination(request.get("requested_destination")),
        ignore_hosts=fields.texts(request.get("ignore_hosts"), "ignore_hosts"),
        force_hosts=fields.texts(request.get("force_hosts"), "force_hosts"),
        force_nodes=fields.texts(request.get("force_nodes"), "force_nodes"),
        tried=_tried(request.get("retry")),
        boots_from_volume=bool(request.get("is_bfv")),
        spec=request if spec is None else spec,
    )
