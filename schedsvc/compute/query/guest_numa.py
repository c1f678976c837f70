"""Derive a guest's NUMA topology from its flavor and image, as Nova's `numa_get_constraints` does."""

import re
from dataclasses import dataclass

from oslo_utils import strutils, units

from schedsvc.compute import cpu_masks
from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.compute.numa.guest import ANY_PAGES, LARGE_PAGES, SMALL_PAGES
from schedsvc.compute.query.features import Features
from schedsvc.compute.query.image_properties import per_cell
from schedsvc.engine import fields
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.envelopes import Envelope
from schedsvc.engine.fields import BadField

_PAGE_SIZE_BY_NAME = {"small": SMALL_PAGES, "large": LARGE_PAGES, "any": ANY_PAGES}
_HYPERTHREADING = "HW_CPU_HYPERTHREADING"
_INTEGER = re.compile(r"\s*[+-]?\d{1,18}\s*")
_MAX_CELLS = 1024


@dataclass(frozen=True, slots=True)
class _Pinning:
    cpu_policy: str | None
    thread_policy: str | None
    emulator_policy: str | None
    dedicated: set[int]


def _specs_for(features: Features, scope: str, name: str) -> list[str]:
    """Return the values of the extra spec `scope:name`, in the unnumbered and the numbered groups."""
    pattern = re.compile(rf"{scope}([1-9][0-9]*)?:{name}")
    return [value for key, value in features.flavor.extra_specs.items() if pattern.match(key)]


def _amount(features: Features, resource: str) -> int:
    values = _specs_for(features, "resources", resource)
    return sum(int(value) for value in values if _INTEGER.fullmatch(value))


def _cpu_policy(features: Features, isolate_emulator: bool) -> str | None:
    """Return the CPU policy, which a flavor may also imply by requesting VCPU or PCPU resources."""
    policy, shared, dedicated = features.cpu_policy, _amount(features, "VCPU"), _amount(features, "PCPU")
    if sum(map(bool, (policy, shared, dedicated))) > 1:
        raise InvalidRequest("only one of hw:cpu_policy, resources:VCPU and resources:PCPU may be given")
    if dedicated and dedicated != (needed := features.flavor.vcpus + isolate_emulator):
        raise BadField("resources:PCPU", f"{needed}, to match the flavor's CPUs", dedicated)
    return "dedicated" if dedicated else "shared" if shared else policy


def _thread_policy(features: Features) -> str | None:
    """Return the thread policy, which a flavor or image may also imply by the hyperthreading trait."""
    image_value = ["required"] * (_HYPERTHREADING in features.image.properties.get("traits_required", ()))
    trait = next(iter(_specs_for(features, "trait", _HYPERTHREADING) + image_value), "")
    if features.thread_policy and trait:
        raise InvalidRequest(f"only one of hw:cpu_thread_policy and trait:{_HYPERTHREADING} may be given")
    return {"required": "require", "forbidden": "isolate"}.get(trait, features.thread_policy)


def _pinning(features: Features) -> _Pinning:
    all_cpus = set(range(features.flavor.vcpus))
    emulator = features.flavor.extra_specs.get("hw:emulator_threads_policy") or None
    if emulator not in (None, "share", "isolate"):
        raise BadField("hw:emulator_threads_policy", "share or isolate", emulator)
    policy, threads = _cpu_policy(features, emulator == "isolate"), _thread_policy(features)
    masked, realtime = features.masked_cpus(), features.realtime_cpus()
    if realtime == all_cpus and not emulator:
        raise InvalidRequest("hw:cpu_realtime on every CPU needs hw:emulator_threads_policy")
    if masked and (policy != "mixed" or masked == all_cpus):
        raise InvalidRequest("hw:cpu_dedicated_mask needs hw:cpu_policy = mixed, and must leave a CPU shared")
    if policy == "mixed" and bool(masked) == bool(realtime):
        raise InvalidRequest("hw:cpu_policy = mixed needs either hw:cpu_dedicated_mask or hw:cpu_realtime")
    if policy in (None, "shared") and (threads or realtime or emulator == "isolate"):
        raise InvalidRequest(
            "a thread policy, hw:cpu_realtime or an isolated emulator thread needs "
            "hw:cpu_policy = dedicated or mixed"
        )
    return _Pinning(policy, threads, emulator, all_cpus if policy == "dedicated" else masked or realtime)


def _kibibytes(size: str) -> int:
    if size in _PAGE_SIZE_BY_NAME:
        return _PAGE_SIZE_BY_NAME[size]
    try:
        return int(size) if size.isdigit() else int(strutils.string_to_bytes(size) // units.Ki)
    except (ValueError, OverflowError):
        raise BadField("hw:mem_page_size", "small, large, any or a size such as 2MB", size) from None


def _page_size(features: Features) -> int | None:
    flavor_value, image_value = features.both_values("hw:mem_page_size")
    if image_value and flavor_value not in ("any", "large"):
        raise InvalidRequest("an image may set hw_mem_page_size only if the flavor's is any or large")
    if features.flag("hw:locked_memory") and not flavor_value:
        raise InvalidRequest("hw:locked_memory needs hw:mem_page_size")
    return _kibibytes(image_value or flavor_value) if flavor_value else None


def _cell_count(features: Features) -> int | None:
    values = [value for value in features.both_values("hw:numa_nodes") if value is not None]
    if sum(map(bool, values)) > 1:
        raise InvalidRequest("the flavor has hw:numa_nodes, so the image may not set it")
    cells = fields.whole(max(values, key=bool), "hw:numa_nodes", least=1) if values else None
    if cells and cells > _MAX_CELLS:
        raise BadField("hw:numa_nodes", f"at most {_MAX_CELLS}", cells)
    return cells


def _layout(features: Features, cells: int) -> list[tuple[set[int], int]]:
    """Return the CPUs and the memory of each guest cell."""
    flavor, properties = features.flavor, features.image.properties
    cpus = [cpu_masks.parse(value, "hw:numa_cpus") for value in per_cell(flavor.extra_specs, "hw:numa_cpus")]
    memory = [fields.whole(value, "hw:numa_mem") for value in per_cell(flavor.extra_specs, "hw:numa_mem")]
    if (cpus and "hw_numa_cpus" in properties) or (memory and "hw_numa_mem" in properties):
        raise InvalidRequest("the flavor has hw:numa_cpus or hw:numa_mem, so the image may not set the same")
    cpus = cpus or list(map(set, properties.get("hw_numa_cpus", ())))
    memory = memory or properties.get("hw_numa_mem", [])
    if not (cpus or memory):
        if flavor.vcpus % cells or flavor.memory_mb % cells:
            raise InvalidRequest(
                f"the flavor's CPUs and memory cannot be split evenly over {cells} NUMA nodes"
            )
        size = flavor.vcpus // cells
        return [(set(range(n * size, (n + 1) * size)), flavor.memory_mb // cells) for n in range(cells)]
    if not len(cpus) == len(memory) == cells:
        raise InvalidRequest(
            f"hw:numa_cpus and hw:numa_mem must both be given for each of {cells} NUMA nodes"
        )
    if sorted(cpu for cell_cpus in cpus for cpu in cell_cpus) != list(range(flavor.vcpus)):
        raise InvalidRequest(f"hw:numa_cpus must name each of the flavor's {flavor.vcpus} CPUs once")
    if sum(memory) != flavor.memory_mb:
        raise InvalidRequest(
            f"hw:numa_mem adds up to {sum(memory)} MB, but the flavor has {flavor.memory_mb}"
        )
    return list(zip(cpus, memory, strict=True))


def topology(features: Features) -> Envelope | None:
    """Return a request spec's `numa_topology`. Raise InvalidRequest where nova-api would refuse."""
    if features.flavor.vcpus > cpu_masks.MAX_CPUS:
        raise BadField("flavor.vcpus", f"at most {cpu_masks.MAX_CPUS}", features.flavor.vcpus)
    pinning, count, page_size = _pinning(features), _cell_count(features), _page_size(features)
    if not (count or page_size or pinning.dedicated or features.pmem_labels):
        return None
    cells = [
        {
            "id": number,
            "cpuset": sorted(cpus - pinning.dedicated),
            "pcpuset": sorted(cpus & pinning.dedicated),
            "memory": memory,
            "pagesize": page_size,
            "cpu_policy": pinning.cpu_policy,
            "cpu_thread_policy": pinning.thread_policy,
        }
        for number, (cpus, memory) in enumerate(_layout(features, count or 1))
    ]
    data = {
        "cells": [OBJECTS.make("InstanceNUMACell", "1.6", cell) for cell in cells],
        "emulator_threads_policy": pinning.emulator_policy,
    }
    return OBJECTS.make("InstanceNUMATopology", "1.3", data)
