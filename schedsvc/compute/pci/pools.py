"""A host's free PCI devices, grouped into pools of identical devices."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from schedsvc.compute.hardware_fields import fields_of, integer, list_field, optional_integer, string_map
from schedsvc.engine import fields

MAX_POOLS = 4096


class DevicePool(NamedTuple):
    free: int
    cell: int | None
    tags: Mapping[str, str | None]
    """The pool's tags, including `vendor_id` and `product_id`."""

    @property
    def provider(self) -> str | None:
        """The resource provider that represents these devices in Placement."""
        return self.tags.get("rp_uuid")


def _pool(data: Mapping[str, object], tags: Mapping[str, object]) -> DevicePool:
    ids = {key: data[key] for key in ("vendor_id", "product_id") if key in data}
    free = integer(data, "count", least=0)
    return DevicePool(free, optional_integer(data, "numa_node"), string_map({**ids, **tags}, "tags"))


def read_pools(text: str | None) -> tuple[DevicePool, ...]:
    """Parse the column `compute_nodes.pci_stats`. Pools with fewer tags come first, and are used first."""
    try:
        stored = json.loads(text or "null")
    except ValueError:
        return ()  # Nova also treats this as a host without devices.
    if not stored:
        return ()
    versioned = "nova_object.namespace" in stored
    if versioned:
        entries = list_field(fields_of(stored, "PciDevicePoolList"), "objects")
    else:
        entries = stored if isinstance(stored, list) else [stored]
    if len(entries) > MAX_POOLS:
        raise ValueError(f"{len(entries)} pools are more than the limit of {MAX_POOLS}")
    pools = []
    for entry in entries:
        if versioned:
            data = fields_of(entry, "PciDevicePool")
            pools.append(_pool(data, fields.mapping(data.get("tags", {}), "tags")))
        else:
            data = fields.mapping(entry, "pci_stats")
            pools.append(_pool(data, {k: v for k, v in data.items() if k not in ("count", "numa_node")}))
    return tuple(sorted(pools, key=lambda pool: len(pool.tags)))
