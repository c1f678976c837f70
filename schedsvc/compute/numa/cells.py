"""A host's NUMA cells. CPUs are only counted here, because the compute node chooses the actual ones."""

import json
from functools import lru_cache
from typing import NamedTuple

from schedsvc.compute import cpu_masks
from schedsvc.compute.hardware_fields import cpu_set, fields_of, integer, list_field, optional_integer
from schedsvc.engine import fields

MAX_CELLS = 256


class Core(NamedTuple):
    threads: int
    free: int
    """The number of dedicated threads that no guest has pinned."""


# Equal cores share one object to save memory: there are many cores and few distinct values.
_interned_core = lru_cache(maxsize=256)(Core)


class Pages(NamedTuple):
    size_kb: int
    total: int
    free: int


class Networks(NamedTuple):
    physnets: frozenset[str] = frozenset()
    tunneled: bool = False


class HostCell(NamedTuple):
    id: int
    memory_mb: int
    memory_used_mb: int
    shared_cpus: int
    shared_used: int
    dedicated_free: int = 0
    cores: tuple[Core, ...] = ()
    pages: tuple[Pages, ...] = ()
    """The pools of memory pages, sorted by ascending page size."""
    networks: Networks = Networks()
    socket: int | None = None
    legacy_cpu_set: bool = False
    """Whether shared and dedicated guests use the same CPUs, as with the old `vcpu_pin_set`."""
    dedicated_cpus: int = 0

    def emptied(self) -> "HostCell":
        """Return the cell without guests. Shared threads and reserved pages count as free, to be safe."""
        return self._replace(
            memory_used_mb=0,
            shared_used=0,
            dedicated_free=max(self.dedicated_cpus, self.dedicated_free),
            cores=tuple(_interned_core(core.threads, core.threads) for core in self.cores),
            pages=tuple(pages._replace(free=pages.total) for pages in self.pages),
        )


def read_networks(envelope: object) -> Networks:
    if envelope is None:
        return Networks()
    data = fields_of(envelope, "NetworkMetadata")
    return Networks(frozenset(map(str, list_field(data, "physnets"))), bool(data.get("tunneled")))


def _pages(envelope: object) -> Pages:
    data = fields_of(envelope, "NUMAPagesTopology")
    size, total = integer(data, "size_kb", least=1), integer(data, "total")
    return Pages(size, total, total - integer(data, "used", 0) - integer(data, "reserved", 0))


def _cell(envelope: object) -> HostCell:
    data = fields_of(envelope, "NUMACell")
    shared, dedicated = cpu_set(data.get("cpuset", ()), "cpuset"), cpu_set(data.get("pcpuset", ()), "pcpuset")
    free = dedicated - cpu_set(data.get("pinned_cpus", ()), "pinned_cpus")
    siblings = [cpu_set(core, "siblings") for core in list_field(data, "siblings")]
    return HostCell(
        id=integer(data, "id"),
        memory_mb=integer(data, "memory"),
        memory_used_mb=integer(data, "memory_usage", 0),
        shared_cpus=len(shared),
        shared_used=integer(data, "cpu_usage", 0),
        dedicated_free=len(free),
        cores=tuple(_interned_core(len(core), len(core & free)) for core in siblings),
        pages=tuple(sorted(map(_pages, list_field(data, "mempages")))),
        networks=read_networks(data.get("network_metadata")),
        socket=optional_integer(data, "socket"),
        legacy_cpu_set=shared == dedicated,
        dedicated_cpus=len(dedicated),
    )


def _legacy_cell(entry: object) -> HostCell:
    """Parse the plain JSON format that predates versioned objects. It has no pinning or page data."""
    data = fields.mapping(entry, "cells")
    memory = fields.mapping(data.get("mem", {}), "mem")
    return HostCell(
        id=integer(data, "id"),
        memory_mb=integer(memory, "total", 0),
        memory_used_mb=integer(memory, "used", 0),
        shared_cpus=len(cpu_masks.parse(fields.text(data.get("cpus", ""), "cpus"), "cpus")),
        shared_used=integer(data, "cpu_usage", 0),
    )


def read_cells(text: str | None) -> tuple[HostCell, ...]:
    """Parse the column `compute_nodes.numa_topology`."""
    if not text:
        return ()
    stored = json.loads(text)
    legacy = isinstance(stored, dict) and "nova_object.name" not in stored
    entries = list_field(stored if legacy else fields_of(stored, "NUMATopology"), "cells")
    if len(entries) > MAX_CELLS:
        raise ValueError(f"{len(entries)} cells are more than the limit of {MAX_CELLS}")
    cells = tuple(map(_legacy_cell if legacy else _cell, entries))
    if len({cell.id for cell in cells}) < len(cells):
        raise ValueError("two cells have the same id")
    return cells
