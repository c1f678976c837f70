"""The NUMA layout that a server asks for."""

from typing import NamedTuple

from schedsvc.compute.hardware_fields import cpu_set, fields_of, listed, number, optional_number

# What `hw:mem_page_size` becomes when it is a word.
SMALL_PAGES, LARGE_PAGES, ANY_PAGES = -1, -2, -3


class Shape(NamedTuple):
    """What one guest cell needs of a host cell. Cells of equal shape are interchangeable."""

    memory_mb: int
    shared_cpus: int = 0
    dedicated_cpus: int = 0
    emulator_cpus: int = 0
    page_kb: int | None = None
    cpu_policy: str = "shared"
    thread_policy: str | None = None

    @property
    def pins(self) -> bool:
        return self.cpu_policy != "shared"

    @property
    def floats(self) -> bool:
        return self.cpu_policy != "dedicated"


class Guest(NamedTuple):
    shapes: tuple[Shape, ...] = ()
    ids: tuple[int, ...] = ()


def read_guest(envelope: object) -> Guest:
    """From a request's `numa_topology`. It has no cells if the server has no layout."""
    if envelope is None:
        return Guest()
    topology = fields_of(envelope, "InstanceNUMATopology")
    own_emulator_cpu = topology.get("emulator_threads_policy") == "isolate"
    shapes: list[Shape] = []
    ids: list[int] = []
    for entry in listed(topology, "cells"):
        cell = fields_of(entry, "InstanceNUMACell")
        policy = cell.get("cpu_policy") or "shared"
        if policy not in ("shared", "dedicated", "mixed"):
            raise ValueError(f"{policy} is not a CPU policy")
        shared, dedicated = len(cpu_set(cell, "cpuset")), len(cpu_set(cell, "pcpuset"))
        if policy == "dedicated" and not dedicated:
            # A layout stored before mixed guests existed lists its pinned CPUs in cpuset.
            shared, dedicated = 0, shared
        ids.append(number(cell, "id", len(shapes)))
        shapes.append(
            Shape(
                memory_mb=number(cell, "memory"),
                shared_cpus=shared,
                dedicated_cpus=dedicated,
                emulator_cpus=int(own_emulator_cpu and policy != "shared" and not shapes),
                page_kb=optional_number(cell, "pagesize") or None,
                cpu_policy=policy,
                thread_policy=str(cell["cpu_thread_policy"]) if cell.get("cpu_thread_policy") else None,
            )
        )
    return Guest(tuple(shapes), tuple(ids))
