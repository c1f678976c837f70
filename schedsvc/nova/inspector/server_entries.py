"""Convert a server's database rows and its allocations into its entry in a snapshot."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa
from msgspec import structs

from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.compute.query import image_properties
from schedsvc.compute.query.demands import Provider
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.snapshot.redaction import shareable
from schedsvc.snapshot.residents import Allocations, CellUsage, Device, Server

_FLAVOR_KEYS = (
    "id",
    "name",
    "flavorid",
    "vcpus",
    "memory_mb",
    "root_gb",
    "ephemeral_gb",
    "swap",
    "extra_specs",
)
_RUNNING, _PAUSED = 1, 3
_PORT_CLASSES = ("NET_BW_", "NET_PACKET_RATE_")
_PORT_TRAITS = ("CUSTOM_PHYSNET_", "CUSTOM_VNIC_TYPE_")


@dataclass(slots=True)
class ServerRows:
    instance: sa.RowMapping
    extra: sa.RowMapping | None = None
    network_info: str | None = None
    image_properties: dict[str, str] = field(default_factory=dict)
    devices: list[sa.RowMapping] = field(default_factory=list)
    has_shares: bool = False


def _flavor(
    stored: Mapping[str, object], flavors: Mapping[str, Mapping[str, object]]
) -> str | dict[str, object]:
    """Return the flavor's name, or the server's own copy if the flavor has been changed or deleted."""
    own = shareable("compute", {key: stored.get(key) for key in _FLAVOR_KEYS})
    current = flavors.get(name := str(own["name"]), {})
    return name if all(current.get(key) == value for key, value in own.items()) else own


def _cells(placed: object) -> Iterator[CellUsage]:
    for cell in OBJECTS.flattened(placed)["cells"]:
        pinned = {*(cell.get("cpu_pinning_raw") or {}).values(), *(cell.get("cpuset_reserved") or ())}
        # A topology stored before mixed guests existed lists its pinned CPUs in cpuset.
        shared = 0 if cell.get("cpu_policy") == "dedicated" else len(cell["cpuset"])
        yield CellUsage(cell["id"], cell["memory"], shared, tuple(sorted(pinned)), cell.get("pagesize"))


def _pci_requests(stored: Sequence[Mapping[str, Any]]) -> dict[str, object] | None:
    """Return the requests without the ids and providers of this server, so that equal requests are equal."""
    envelopes = []
    for number, request in enumerate(stored):
        data = {key: request.get(key) for key in ("count", "alias_name", "numa_policy")}
        data["spec"] = [{k: v for k, v in spec.items() if k != "rp_uuids"} for spec in request["spec"]]
        data["request_id"] = str(uuid.UUID(int=number))
        envelopes.append(OBJECTS.make("InstancePCIRequest", "1.1", data))
    return OBJECTS.make("InstancePCIRequests", "1.1", {"requests": envelopes}) if envelopes else None


def _requested_topology(envelope: object) -> dict[str, object] | None:
    if not envelope:
        return None
    topology = OBJECTS.fields(envelope)
    cells = [
        OBJECTS.make("InstanceNUMACell", cell["nova_object.version"], OBJECTS.fields(cell))
        for cell in topology["cells"]
    ]
    data = {"cells": cells, "emulator_threads_policy": topology.get("emulator_threads_policy")}
    return OBJECTS.make("InstanceNUMATopology", "1.3", data)


def _network_metadata(ports: Sequence[Mapping[str, Any]]) -> dict[str, object]:
    networks = [(port.get("network") or {}).get("meta") or {} for port in ports]
    physnets = sorted({network.get("physical_network") for network in networks} - {None}, key=str)
    tunneled = any(network.get("tunneled") for network in networks)
    return OBJECTS.make("NetworkMetadata", "1.0", {"physnets": physnets, "tunneled": tunneled})


def _status(instance: sa.RowMapping) -> str:
    stopped_itself = instance["vm_state"] == "active" and instance["power_state"] not in (_RUNNING, _PAUSED)
    return "not running" if stopped_itself else str(instance["vm_state"])


def valid_properties(stored: Mapping[str, str]) -> dict[str, object] | None:
    with suppress(InvalidRequest):
        return image_properties.read(stored) or None
    return None


def to_server(
    rows: ServerRows, stored_spec: str | None, flavors: Mapping[str, Mapping[str, object]]
) -> Server:
    if rows.instance["hidden"]:  # The second row of a server that is moving between cells.
        return Server(rows.instance["instance_type_id"])
    if stored_spec is None or rows.extra is None:
        raise LookupError("it has no row in request_specs or in instance_extra")
    instance, spec = rows.instance, OBJECTS.fields(json.loads(stored_spec))
    extra = {
        key: json.loads(rows.extra[key] or "null") for key in ("numa_topology", "pci_requests", "vcpu_model")
    }
    ports = json.loads(rows.network_info or "[]")
    topology = _requested_topology(spec.get("numa_topology"))
    hints = {key: value for key, value in (spec.get("scheduler_hints") or {}).items() if key != "group"}
    return Server(
        flavor_id=instance["instance_type_id"],
        image_properties=valid_properties(rows.image_properties),
        flavor=_flavor(OBJECTS.fields(spec["flavor"]), flavors),
        project_id=instance["project_id"],
        availability_zone=spec.get("availability_zone"),
        status=_status(instance),
        task_state=instance["task_state"],
        locked=bool(instance["locked"]),
        disk_format=(OBJECTS.fields(spec.get("image")) or {}).get("disk_format"),
        is_bfv=bool(spec.get("is_bfv")),
        scheduler_hints=hints or None,
        numa_topology=topology,
        network_metadata=_network_metadata(ports) if topology and ports else None,
        pci_requests=_pci_requests(extra["pci_requests"] or ()),
        numa_cells=tuple(_cells(extra["numa_topology"])) if extra["numa_topology"] else None,
        devices=tuple(Device(*(row[key] for key in Device.__struct_fields__)) for row in rows.devices)
        or None,
        cpu_model=(OBJECTS.fields(extra["vcpu_model"]) or {}).get("model"),
        vnic_types=tuple(sorted({port.get("vnic_type") or "normal" for port in ports} - {"normal"})),
        has_shares=rows.has_shares,
    )


def with_allocations(server: Server, allocations: Allocations, providers: Mapping[str, Provider]) -> Server:
    """Add the allocations, and a request group for each one that ports hold. Nova does not store those."""
    groups: list[dict[str, object]] = []
    for provider, amounts in allocations.items():
        if for_ports := {name: amount for name, amount in amounts.items() if name.startswith(_PORT_CLASSES)}:
            traits = sorted(trait for trait in providers[provider].traits if trait.startswith(_PORT_TRAITS))
            groups.append(
                {"requester_id": f"port-{len(groups)}", "resources": for_ports, "required_traits": traits}
            )
    return structs.replace(server, allocations=allocations, requested_resources=groups or None)
