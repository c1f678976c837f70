"""Read hosts and requests from plain data, naming the field at fault."""

import json
import math
import sys
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any

from schedsvc.compute import names
from schedsvc.compute.host import Aggregate, ComputeService, Host, host_name
from schedsvc.compute.request import ComputeRequest, Destination, Flavor, Group, Image
from schedsvc.engine.contracts import InvalidRequest, Rejection
from schedsvc.engine.text import plain, quoted

MAX_LISTED = 100_000
"""The most entries in any one list or mapping of a request or host."""

_LARGEST = 2**63 - 1
_PERCENTAGES = {f"cpu.{kind}percent" for kind in ("", "user.", "kernel.", "idle.", "iowait.")}


class BadField(InvalidRequest):
    def __init__(self, where: str, wanted: str, found: object) -> None:
        super().__init__(f"{plain(where)} must be {wanted}, not {quoted(found)}")
        self.rejection = Rejection("bad_host_row", where, wanted, found)


def whole(value: object, where: str, default: int | None = None, least: int = 0) -> int:
    if value is None and default is not None:
        return default
    try:
        number = int(value) if isinstance(value, str) and len(value) < 30 else value
    except ValueError:
        number = None
    if isinstance(number, float) and number.is_integer():
        number = int(number)
    if isinstance(number, bool) or not isinstance(number, int) or not least <= number <= _LARGEST:
        raise BadField(where, "a whole number" + (f" of at least {least}" if least >= 0 else ""), value)
    return number


def text(value: object, where: str) -> str | None:
    if value is not None and not isinstance(value, str):
        raise BadField(where, "text", value)
    return value


def mapping(value: object, where: str) -> Mapping[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping) or len(value) > MAX_LISTED:
        raise BadField(where, f"an object of at most {MAX_LISTED} entries", value)
    return value


def listed(value: object, where: str) -> list[Any]:
    if value is None:
        return []
    if not isinstance(value, list | tuple) or len(value) > MAX_LISTED:
        raise BadField(where, f"a list of at most {MAX_LISTED} entries", value)
    return list(value)


def texts(value: object, where: str) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else listed(value, where)
    if not all(isinstance(item, str) for item in items):
        raise BadField(where, "a list of text", value)
    return tuple(items)


def _as_text(value: object, where: str) -> str:
    if not isinstance(value, str | int | float):
        raise BadField(where, "text", value)
    return str(value)


def text_values(value: object, where: str) -> dict[str, str]:
    return {key: _as_text(item, f"{where}.{key}") for key, item in mapping(value, where).items()}


def _decoded(value: object, where: str) -> object:
    """Columns hold JSON text; reports and cases may give the value itself."""
    try:
        return (json.loads(value) if value else None) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise BadField(where, "JSON", value) from None


def _json_text(value: object) -> str | None:
    # Interned, because most hosts of a fleet have the same few values.
    return None if value is None else sys.intern(value if isinstance(value, str) else json.dumps(value))


@lru_cache(maxsize=256)
def _platforms(encoded: str | None) -> tuple[tuple[str, ...], ...]:
    where = "supported_instances"
    triples = [texts(entry, where) for entry in listed(_decoded(encoded, where), where)]
    if any(len(triple) < 3 for triple in triples):
        raise BadField(where, "triples of architecture, hypervisor and mode", encoded)
    return tuple(tuple(map(names.canonical, names.PLATFORM_PROPERTIES, triple)) for triple in triples)


def _metrics(value: object) -> dict[str, int]:
    found = {}
    for entry in listed(_decoded(value, "metrics"), "metrics"):
        name, figure = mapping(entry, "metrics").get("name"), entry and entry.get("value")
        if figure is None:
            continue
        if not (isinstance(name, str) and isinstance(figure, int | float) and abs(figure) < _LARGEST):
            raise BadField("metrics", "names with numbers", entry)
        found[name] = int(figure * 100 if name in _PERCENTAGES else figure)
    return found


def _ratio(columns: Mapping[str, Any], resource: str) -> float | None:
    value = columns.get(key := f"{resource}_allocation_ratio")
    if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise BadField(key, "a positive number", value)
    return float(value) if value else None


def read_aggregates(value: object) -> tuple[Aggregate, ...]:
    entries = [mapping(entry, "aggregates") for entry in listed(value, "aggregates")]
    return tuple(
        Aggregate(
            text(entry.get("name"), "aggregates.name") or "",
            text_values(entry.get("metadata"), "aggregates.metadata"),
            text(entry.get("uuid"), "aggregates.uuid") or "",
        )
        for entry in entries
    )


def read_host(
    columns: Mapping[str, Any],
    default_ratios: Mapping[str, float],
    service: ComputeService | None = None,
    aggregates: tuple[Aggregate, ...] = (),
    cell: str = "",
) -> Host:
    """`columns` are those of `compute_nodes`. `default_ratios` has the keys `cpu`, `ram` and `disk`."""

    def figure(key: str, default: int | None = None) -> int:
        return whole(columns.get(key), key, default, least=-_LARGEST)

    if not (host := text(columns.get("host"), "host")):
        raise BadField("host", "a name", host)
    node = text(columns.get("hypervisor_hostname"), "hypervisor_hostname") or host
    given = mapping(_decoded(columns.get("stats"), "stats"), "stats")
    stats = {sys.intern(key): None if value is None else str(value) for key, value in given.items()}
    counts = {
        key: whole(stats.get(key), f"stats.{key}", 0, -_LARGEST)
        for key in ("num_instances", "io_workload", "failed_builds")
    }
    own = {resource: ratio for resource in default_ratios if (ratio := _ratio(columns, resource))}
    ratios, free_disk_gb = {**default_ratios, **own}, figure("free_disk_gb")
    updated_at = columns.get("updated_at")
    return Host(
        name=host_name(host, node),
        host=host,
        node=node,
        uuid=text(columns.get("uuid"), "uuid") or "",
        cell=cell,
        service=service or ComputeService(),
        aggregates=aggregates,
        vcpus=figure("vcpus"),
        vcpus_used=figure("vcpus_used", 0),
        memory_mb=figure("memory_mb"),
        free_ram_mb=figure("free_ram_mb"),
        local_gb=figure("local_gb"),
        disk_mb_used=figure("local_gb_used", 0) * 1024,
        free_disk_mb=min(free_disk_gb, figure("disk_available_least", free_disk_gb)) * 1024,
        cpu_allocation_ratio=ratios["cpu"],
        ram_allocation_ratio=ratios["ram"],
        disk_allocation_ratio=ratios["disk"],
        own_ratios=_shared(frozenset(own)),
        num_instances=counts["num_instances"],
        io_ops=counts["io_workload"],
        failed_builds=counts["failed_builds"],
        hypervisor_type=text(columns.get("hypervisor_type"), "hypervisor_type"),
        hypervisor_version=figure("hypervisor_version", 0),
        host_ip=text(columns.get("host_ip"), "host_ip"),
        cpu_info=_json_text(columns.get("cpu_info")),
        numa_topology=_json_text(columns.get("numa_topology")),
        pci_stats=_json_text(columns.get("pci_stats")),
        supported_instances=_platforms(_json_text(columns.get("supported_instances"))),
        stats=stats,
        metrics=_metrics(columns.get("metrics")),
        updated_at=updated_at if isinstance(updated_at, datetime) else None,
    )


@lru_cache(maxsize=8)
def _shared(resources: frozenset[str]) -> frozenset[str]:
    return resources


def read_flavor(value: object, where: str = "flavor") -> Flavor:
    if value is None:
        raise BadField(where, "an object", value)
    given = mapping(value, where)
    name = text(given.get("name"), f"{where}.name") or ""
    return Flavor(
        name=name,
        vcpus=whole(given.get("vcpus"), f"{where}.vcpus"),
        memory_mb=whole(given.get("memory_mb"), f"{where}.memory_mb"),
        root_gb=whole(given.get("root_gb"), f"{where}.root_gb", 0),
        ephemeral_gb=whole(given.get("ephemeral_gb"), f"{where}.ephemeral_gb", 0),
        swap=whole(given.get("swap") or 0, f"{where}.swap"),
        extra_specs=text_values(given.get("extra_specs"), f"{where}.extra_specs"),
        id=given["id"] if isinstance(given.get("id"), int | str) else name,
    )


def _image(value: object) -> Image:
    given = mapping(value, "image")
    return Image(
        text(given.get("id"), "image.id"),
        text(given.get("disk_format"), "image.disk_format"),
        mapping(given.get("properties"), "image.properties"),
    )


def _group(value: object) -> Group | None:
    if not (given := mapping(value, "instance_group")):
        return None
    rules = mapping(given.get("_rules", given.get("rules")), "instance_group.rules")
    policies = texts(given.get("policy") or given.get("policies"), "instance_group.policy")
    return Group(
        text(given.get("uuid"), "instance_group.uuid") or "",
        policies[0] if policies else "",
        frozenset(texts(given.get("members"), "instance_group.members")),
        frozenset(texts(given.get("hosts"), "instance_group.hosts")),
        whole(rules.get("max_server_per_host"), "instance_group.rules.max_server_per_host", 1),
        str(given.get("name") or ""),
    )


def _destination(value: object) -> Destination:
    given = mapping(value, "requested_destination")
    cell = given.get("cell")
    return Destination(
        text(given.get("host"), "requested_destination.host"),
        text(given.get("node"), "requested_destination.node"),
        text(cell.get("uuid") if isinstance(cell, Mapping) else cell, "requested_destination.cell"),
        bool(given.get("allow_cross_cell_move")),
    )


def _tried(value: object) -> tuple[str, ...]:
    """Each entry is a compute node, or a pair of host and node."""
    entries = listed(mapping(value, "retry").get("hosts"), "retry.hosts")
    pairs = [[e.get("host"), e.get("hypervisor_hostname")] if isinstance(e, Mapping) else e for e in entries]
    return tuple(host_name(pair[0], pair[-1]) for each in pairs if (pair := texts(each, "retry.hosts")))


def read_request(value: object, spec: Mapping[str, Any] | None = None) -> ComputeRequest:
    """`value` has a request spec's fields as plain data; `spec` is the same as it came, if that differs."""
    given = mapping(value, "the request")
    hints = mapping(given.get("scheduler_hints"), "scheduler_hints")
    return ComputeRequest(
        flavor=read_flavor(given.get("flavor")),
        image=_image(given.get("image")),
        server=text(given.get("instance_uuid"), "instance_uuid") or "",
        project_id=text(given.get("project_id"), "project_id"),
        availability_zone=text(given.get("availability_zone"), "availability_zone"),
        hints={key: texts(hint, f"scheduler_hints.{key}") for key, hint in hints.items()},
        group=_group(given.get("instance_group")),
        destination=_destination(given.get("requested_destination")),
        ignore_hosts=texts(given.get("ignore_hosts"), "ignore_hosts"),
        force_hosts=texts(given.get("force_hosts"), "force_hosts"),
        force_nodes=texts(given.get("force_nodes"), "force_nodes"),
        tried=_tried(given.get("retry")),
        boots_from_volume=bool(given.get("is_bfv")),
        spec=given if spec is None else spec,
    )
