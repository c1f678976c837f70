"""Track a host's NUMA cells and PCI devices while servers arrive and leave."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from schedsvc.compute.hardware import Hardware
from schedsvc.compute.host import Host
from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.compute.numa.cells import Core, HostCell, read_cells
from schedsvc.compute.pci.pools import DevicePool
from schedsvc.compute.pci.requests import DeviceRequest
from schedsvc.engine.contracts import Rejection
from schedsvc.snapshot.residents import CellUsage, Device

_UNKNOWN_CELL = -1
"""No guest is on this cell, so a device here serves only requests without NUMA affinity."""

Counts = NDArray[np.int64]
"""All that is free in a host's cells, as one list of numbers that can be added and subtracted."""
PoolKey = tuple[int | None, frozenset[tuple[str, str | None]]]


class Held(NamedTuple):
    """What one server uses of its host's hardware."""

    cells: Counts | None = None
    devices: tuple[DevicePool, ...] = ()


def cells_of(hardware: Hardware) -> Sequence[HostCell]:
    return () if isinstance(hardware.cells, Rejection) else hardware.cells


def pools_of(hardware: Hardware) -> Sequence[DevicePool]:
    return () if isinstance(hardware.pools, Rejection) else hardware.pools


def counts(cells: Sequence[HostCell]) -> Counts:
    numbers: list[int] = []
    for cell in cells:
        numbers += [-cell.memory_used_mb, -cell.shared_used, cell.dedicated_free]
        numbers += [core.free for core in cell.cores] + [pages.free for pages in cell.pages]
    return np.array(numbers, dtype=np.int64)


def _with_counts(cells: Sequence[HostCell], free: Counts) -> tuple[HostCell, ...]:
    numbers = iter(free.tolist())
    return tuple(
        cell._replace(
            memory_used_mb=max(-next(numbers), 0),
            shared_used=max(-next(numbers), 0),
            dedicated_free=next(numbers),
            cores=tuple(Core(core.threads, next(numbers)) for core in cell.cores),
            pages=tuple(pages._replace(free=next(numbers)) for pages in cell.pages),
        )
        for cell in cells
    )


def pool_key(pool: DevicePool) -> PoolKey:
    return pool.cell, frozenset(pool.tags.items())


def _free_by_pool(pools: Iterable[DevicePool]) -> Counter[PoolKey]:
    free: Counter[PoolKey] = Counter()
    for pool in pools:
        free[pool_key(pool)] += pool.free
    return free


def _as_pools(free: Mapping[PoolKey, int]) -> tuple[DevicePool, ...]:
    pools = (DevicePool(count, cell, dict(tags)) for (cell, tags), count in free.items())
    return tuple(sorted(pools, key=lambda pool: len(pool.tags)))


def released(hardware: Hardware, held: Held) -> Hardware:
    after = Hardware(*hardware.columns)
    after.cells, after.pools, after.in_flight = hardware.cells, hardware.pools, hardware.in_flight
    if held.cells is not None and (cells := cells_of(hardware)):
        after.cells = _with_counts(cells, counts(cells) + held.cells)
    if held.devices and not isinstance(hardware.pools, Rejection):
        after.pools = _as_pools(_free_by_pool([*hardware.pools, *held.devices]))
    return after


def difference(before: Hardware, after: Hardware) -> Held:
    devices = _free_by_pool(pools_of(before)) - _free_by_pool(pools_of(after))
    return Held(counts(cells_of(before)) - counts(cells_of(after)), _as_pools(devices))


def cells_held(reported: Hardware, usages: Sequence[CellUsage] | None = None) -> Counts:
    """Return the part of the reported cells that is in these usages or, with None, that is in use at all."""
    before = cells_of(reported)
    if not before or not OBJECTS.is_envelope(topology := json.loads(reported.columns[0] or "null")):
        return counts(before) * 0
    for cell in map(OBJECTS.fields, OBJECTS.fields(topology)["cells"]):
        pools = [OBJECTS.fields(pages) for pages in cell.get("mempages", ())]
        if usages is None:
            cell.update(memory_usage=0, cpu_usage=0, pinned_cpus=[])
            for pages in pools:
                pages["used"] = 0
        for usage in (usage for usage in usages or () if usage.id == cell["id"]):
            cell["memory_usage"] = max(cell.get("memory_usage", 0) - usage.memory_mb, 0)
            cell["cpu_usage"] = max(cell.get("cpu_usage", 0) - usage.shared_cpus, 0)
            cell["pinned_cpus"] = list(set(cell.get("pinned_cpus", ())) - set(usage.pinned_cpus))
            size_kb = usage.page_kb or min((pages["size_kb"] for pages in pools), default=0)
            for pages in (pages for pages in pools if pages["size_kb"] == size_kb):
                pages["used"] = max(pages.get("used", 0) - usage.memory_mb * 1024 // size_kb, 0)
    return counts(read_cells(json.dumps(topology))) - counts(before)


def devices_held(
    reported: Hardware, requests: Sequence[DeviceRequest], devices: Sequence[Device] | None
) -> tuple[DevicePool, ...]:
    """Return the pools that a server's devices go back to. A host omits a pool that is all in use."""
    left, held = list(devices or ()), []
    for request in requests:
        for _ in range(request.count):
            tags = dict(request.specs[0]) if len(request.specs) == 1 else {}
            pool = DevicePool(1, _UNKNOWN_CELL, tags)
            for device in left:
                own = {
                    "vendor_id": device.vendor_id,
                    "product_id": device.product_id,
                    "dev_type": device.dev_type,
                }
                if request.matches(known := DevicePool(1, device.numa_node, {**tags, **own})):
                    left.remove(device)
                    pool = known
                    break
            alike = [
                other
                for other in pools_of(reported)
                if other.cell == pool.cell and pool.tags.items() <= other.tags.items()
            ]
            held.append(alike[0]._replace(free=1) if len(alike) == 1 else pool)
    return tuple(held)


def without_servers(host: Host, empty: Hardware | None) -> Host:
    return replace(
        host,
        vcpus_used=0,
        free_ram_mb=host.memory_mb,
        disk_mb_used=0,
        free_disk_mb=host.local_gb * 1024,
        num_instances=0,
        io_ops=0,
        hardware=empty,
    )
