"""A host's NUMA cells. CPUs are counted, not named: the compute node picks the actual ones."""

import json
from functools import lru_cache
from typing import NamedTuple

from schedsvc.compute.hardware_fields import Fields, cpu_set, fields_of, listed, number, optional_number

MAX_CELLS = 256
_MAX_CPU = 65535


class Core(NamedTuple):
    threads: int
    free: int
    """Dedicated threads that no guest has pinned."""


# A fleet has a great many cores, of very few kinds.
_shared_core = lru_cache(maxsize=256)(Core)


class Pages(NamedTuple):
    size_kb: int
    total: int
    free: int


class Networks(NamedTuple):
    physnets: frozenset[str] = frozenset()
    tunneled: bool = False


class Cell(NamedTuple):
    id: int
    memory_mb: int
    memory_used_mb: int
    shared_cpus: int
    shared_used: int
    dedicated_free: int = 0
    cores: tuple[Core, ...] = ()
    pages: tuple[Pages, ...] = ()
    """Smallest first."""
    networks: Networks = Networks()
    socket: int | None = None
    one_cpu_set: bool = False
    """Shared and dedicated guests draw on the same CPUs, as under the old `vcpu_pin_set`."""
    dedicated_cpus: int = 0

    def emptied(self) -> "Cell":
        """With no guest. It errs towards room: shared threads and reserved pages count as free."""
        return self._replace(
            memory_used_mb=0,
            shared_used=0,
            dedicated_free=max(self.dedicated_cpus, self.dedicated_free),
            cores=tuple(_shared_core(core.threads, core.threads) for core in self.cores),
            pages=tuple(pages._replace(free=pages.total) for pages in self.pages),
        )


def read_networks(envelope: object) -> Networks:
    if envelope is None:
        return Networks()
    fields = fields_of(envelope, "NetworkMetadata")
    return Networks(frozenset(map(str, listed(fields, "physnets"))), bool(fields.get("tunneled")))


def _pages(envelope: object) -> Pages:
    fields = fields_of(envelope, "NUMAPagesTopology")
    size, total = number(fields, "size_kb"), number(fields, "total")
    if size <= 0:
        raise ValueError(f"size_kb is {size}, not a page size")
    return Pages(size, total, total - number(fields, "used", 0) - number(fields, "reserved", 0))


def _cell(envelope: object) -> Cell:
    fields = fields_of(envelope, "NUMACell")
    shared, dedicated = cpu_set(fields, "cpuset"), cpu_set(fields, "pcpuset")
    free = dedicated - cpu_set(fields, "pinned_cpus")
    siblings = [frozenset(map(int, core)) for core in listed(fields, "siblings")]
    return Cell(
        id=number(fields, "id"),
        memory_mb=number(fields, "memory"),
        memory_used_mb=number(fields, "memory_usage", 0),
        shared_cpus=len(shared),
        shared_used=number(fields, "cpu_usage", 0),
        dedicated_free=len(free),
        cores=tuple(_shared_core(len(core), len(core & free)) for core in siblings),
        pages=tuple(sorted(map(_pages, listed(fields, "mempages")))),
        networks=read_networks(fields.get("network_metadata")),
        socket=optional_number(fields, "socket"),
        one_cpu_set=shared == dedicated,
        dedicated_cpus=len(dedicated),
    )


def _count_cpus(text: str) -> int:
    """How many CPUs a list such as `0-7,^2,12` names."""
    named: set[int] = set()
    excluded: set[int] = set()
    for rule in filter(None, map(str.strip, text.split(","))):
        first, dash, last = rule.removeprefix("^").partition("-")
        low, high = int(first), int(last if dash else first)
        if not low <= high <= _MAX_CPU:
            raise ValueError(f"{rule} is not a range of CPUs up to {_MAX_CPU}")
        (excluded if rule.startswith("^") else named).update(range(low, high + 1))
    return len(named - excluded)


def _legacy_cell(fields: Fields) -> Cell:
    """The plain JSON that came before versioned objects. It knows nothing of pinning or pages."""
    memory = fields.get("mem", {})
    return Cell(
        id=number(fields, "id"),
        memory_mb=number(memory, "total", 0),
        memory_used_mb=number(memory, "used", 0),
        shared_cpus=_count_cpus(fields.get("cpus", "")),
        shared_used=number(fields, "cpu_usage", 0),
    )


def read_cells(text: str | None) -> tuple[Cell, ...]:
    """From `compute_nodes.numa_topology`."""
    if not text:
        return ()
    stored = json.loads(text)
    legacy = isinstance(stored, dict) and "nova_object.name" not in stored
    entries = listed(stored if legacy else fields_of(stored, "NUMATopology"), "cells")
    if len(entries) > MAX_CELLS:
        raise ValueError(f"{len(entries)} cells are more than the limit of {MAX_CELLS}")
    cells = tuple(map(_legacy_cell if legacy else _cell, entries))
    if len({cell.id for cell in cells}) < len(cells):
        raise ValueError("two cells have the same id")
    return cells
