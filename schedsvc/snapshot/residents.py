"""The servers, server groups and volumes that a snapshot lists, with what a migration must satisfy."""

from collections.abc import Mapping
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from schedsvc.engine import fields
from schedsvc.engine.text import plain
from schedsvc.snapshot import case_keys
from schedsvc.snapshot.cases import CaseError

S = TypeVar("S", bound=Struct)
Amount = Annotated[int, Meta(ge=0, le=fields.LARGEST)]
Allocations = dict[str, dict[str, Amount]]
"""The amount of each resource class, by resource provider."""


class _Entry(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    pass


class CellUsage(_Entry, frozen=True):
    """What a server uses of one NUMA cell of its host."""

    id: int
    memory_mb: Amount
    shared_cpus: Amount = 0
    pinned_cpus: tuple[int, ...] = ()
    page_kb: Amount | None = None


class Device(_Entry, frozen=True):
    """A PCI device that a server holds."""

    vendor_id: str
    product_id: str
    numa_node: int | None = None
    dev_type: str | None = None


class Server(_Entry, frozen=True):
    flavor_id: object = None
    image_properties: Mapping[str, object] | None = None
    uuid: str | None = None
    name: str | None = None
    flavor: str | dict[str, object] | None = None
    """A name in the snapshot's flavors, or the server's own copy. Without it, a server cannot be planned."""
    project_id: str | None = None
    availability_zone: str | None = None
    """The zone that was requested. With None, the server may change zone."""
    status: str = "active"
    task_state: str | None = None
    locked: bool = False
    disk_format: str | None = None
    is_bfv: bool = False
    scheduler_hints: dict[str, str | list[str]] | None = None
    numa_topology: dict[str, object] | None = None
    network_metadata: dict[str, object] | None = None
    pci_requests: dict[str, object] | None = None
    requested_resources: list[dict[str, object]] | None = None
    allocations: Allocations | None = None
    numa_cells: tuple[CellUsage, ...] | None = None
    devices: tuple[Device, ...] | None = None
    cpu_model: str | None = None
    """The guest's named CPU model. With None, the guest has its host's CPU."""
    vnic_types: tuple[str, ...] = ()
    has_shares: bool = False


class ServerGroup(_Entry, frozen=True):
    uuid: str
    policy: Literal["affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"]
    members: tuple[str, ...] = ()
    rules: dict[Literal["max_server_per_host"], Amount] | None = None
    name: str = ""


class Volume(_Entry, frozen=True):
    host: str
    """The pool, under its cluster's name if the backend is in a cluster."""
    size: Amount | None = None
    volume_type: str | None = None
    project_id: str | None = None
    availability_zone: str | None = None
    status: str = "available"
    migration_status: str | None = None
    replication_status: str | None = None
    group_id: str | None = None
    snapshots: Amount = 0
    attachments: Amount = 0


def read(value: object, kind: type[S], path: str) -> S:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        case_keys.require(fields.mapping(value, path), kind.__struct_fields__, path)
        problem, _, where = str(error).partition(" - at `$")
        raise CaseError(f"{path}{plain(where.rstrip('`'))}: {plain(problem)}") from None
    except UnicodeError as error:
        raise CaseError(f"{path}: has text that is not valid Unicode: {plain(error)}") from None


def read_groups(value: object) -> list[ServerGroup]:
    entries = fields.optional_sequence(value, "groups", fields.LARGEST)
    return [read(entry, ServerGroup, f"groups[{index}]") for index, entry in enumerate(entries)]


def read_volumes(entries: Mapping[str, object]) -> dict[str, Volume]:
    """Return volumes by id in lower case. An entry is an object, or only the name of the volume's pool."""
    return {
        key.lower(): Volume(entry) if isinstance(entry, str) else read(entry, Volume, f"volumes.{plain(key)}")
        for key, entry in entries.items()
    }


def as_json(entry: Struct) -> dict[str, object]:
    return dict(msgspec.to_builtins(entry))
