"""A host's free PCI devices, in pools of like ones."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from schedsvc.compute.hardware_fields import Fields, fields_of, listed, number, optional_number, texts

MAX_POOLS = 4096


class DevicePool(NamedTuple):
    free: int
    cell: int | None
    tags: Mapping[str, str | None]
    """With `vendor_id` and `product_id`."""

    @property
    def provider(self) -> str | None:
        """The resource provider that stands for these devices in Placement."""
        return self.tags.get("rp_uuid")


def _pool(fields: Fields, tags: Fields) -> DevicePool:
    ids = {key: fields[key] for key in ("vendor_id", "product_id") if key in fields}
    if (free := number(fields, "count")) < 0:
        raise ValueError(f"count is {free}")
    return DevicePool(free, optional_number(fields, "numa_node"), texts({**ids, **tags}))


def read_pools(text: str | None) -> tuple[DevicePool, ...]:
    """From `compute_nodes.pci_stats`. Pools with fewer tags come first, and so are used first."""
    try:
        stored = json.loads(text or "null")
    except ValueError:
        return ()  # Nova too takes this for a host without devices.
    if not stored:
        return ()
    versioned = "nova_object.namespace" in stored
    if versioned:
        entries = listed(fields_of(stored, "PciDevicePoolList"), "objects")
    else:
        entries = stored if isinstance(stored, list) else [stored]
    if len(entries) > MAX_POOLS:
        raise ValueError(f"{len(entries)} pools are more than the limit of {MAX_POOLS}")
    pools = []
    for entry in entries:
        if versioned:
            fields = fields_of(entry, "PciDevicePool")
            pools.append(_pool(fields, fields.get("tags", {})))
        else:
            pools.append(_pool(entry, {k: v for k, v in entry.items() if k not in ("count", "numa_node")}))
    return tuple(sorted(pools, key=lambda pool: len(pool.tags)))
