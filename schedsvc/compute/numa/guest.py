"""The NUMA topology that a server requests."""

from typing import NamedTuple

from schedsvc.compute.hardware_fields import cpu_set, fields_of, integer, list_field, optional_integer
from schedsvc.engine.fields import BadField

# Nova's encoding of the `hw:mem_page_size` values small, large and any.
SMALL_PAGES, LARGE_PAGES, ANY_PAGES = -1, -2, -3


class GuestCell(NamedTuple):
    """The resources that one guest NUMA cell needs from a host cell. Equal cells are interchangeable."""

    memory_mb: int
    shared_cpus: int = 0
    dedicated_cpus: int = 0
    emulator_cpus: int = 0
    page_kb: int | None = None
    cpu_policy: str = "shared"
    thread_policy: str | None = None

    @property
    def is_pinned(self) -> bool:
        return self.cpu_policy != "shared"

    @property
    def is_floating(self) -> bool:
        return self.cpu_policy != "dedicated"


class GuestTopology(NamedTuple):
    cells: tuple[GuestCell, ...] = ()
    ids: tuple[int, ...] = ()


def read_guest(envelope: object) -> GuestTopology:
    """Parse a request spec's `numa_topology`. The result has no cells if the server requests none."""
    if envelope is None:
        return GuestTopology()
    topology = fields_of(envelope, "InstanceNUMATopology")
    isolate_emulator = topology.get("emulator_threads_policy") == "isolate"
    cells: list[GuestCell] = []
    ids: list[int] = []
    for entry in list_field(topology, "cells"):
        cell = fields_of(entry, "InstanceNUMACell")
        policy = cell.get("cpu_policy") or "shared"
        if policy not in ("shared", "dedicated", "mixed"):
            raise BadField("cpu_policy", "shared, dedicated or mixed", policy)
        shared, dedicated = (len(cpu_set(cell.get(name, ()), name)) for name in ("cpuset", "pcpuset"))
        if policy == "dedicated" and not dedicated:
            # A topology stored before mixed guests existed lists its pinned CPUs in cpuset.
            shared, dedicated = 0, shared
        ids.append(integer(cell, "id", len(cells)))
        cells.append(
            GuestCell(
                memory_mb=integer(cell, "memory"),
                shared_cpus=shared,
                dedicated_cpus=dedicated,
                emulator_cpus=int(isolate_emulator and policy != "shared" and not cells),
                page_kb=optional_integer(cell, "pagesize") or None,
                cpu_policy=str(policy),
                thread_policy=str(cell["cpu_thread_policy"]) if cell.get("cpu_thread_policy") else None,
            )
        )
    return GuestTopology(tuple(cells), tuple(ids))
