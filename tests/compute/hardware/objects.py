"""Build Nova's NUMA and PCI objects in their serialized form."""

import json

GIB = 1024
HUGE_KB, GIANT_KB = 2048, 1048576
_VERSIONS = {
    "InstanceNUMACell": "1.6",
    "InstanceNUMATopology": "1.3",
    "InstancePCIRequest": "1.4",
    "InstancePCIRequests": "1.1",
    "NUMACell": "1.5",
    "NUMAPagesTopology": "1.1",
    "NUMATopology": "1.2",
    "NetworkMetadata": "1.0",
    "PciDevicePool": "1.1",
    "PciDevicePoolList": "1.1",
}


def envelope(name, **fields):
    return {
        "nova_object.name": name,
        "nova_object.namespace": "nova",
        "nova_object.version": _VERSIONS[name],
        "nova_object.data": fields,
    }


def networks(*physnets, tunneled=False):
    return envelope("NetworkMetadata", physnets=list(physnets), tunneled=tunneled)


def pages(size_kb, megabytes, used_mb=0, reserved=0):
    total, used = megabytes * 1024 // size_kb, used_mb * 1024 // size_kb
    return envelope("NUMAPagesTopology", size_kb=size_kb, total=total, used=used, reserved=reserved)


def cell(number, shared=0, dedicated=0, threads=1, pinned=(), memory=8 * GIB, **fields):
    """Build a host cell. `pinned` counts from its first dedicated CPU, and siblings have adjacent ids."""
    cpus = list(range(number * 100, number * 100 + shared + dedicated))
    defaults = {
        "id": number,
        "cpuset": cpus[dedicated:],
        "pcpuset": cpus[:dedicated],
        "pinned_cpus": [cpus[index] for index in pinned],
        "siblings": [cpus[first : first + threads] for first in range(0, len(cpus), threads)],
        "memory": memory,
        "memory_usage": 0,
        "cpu_usage": 0,
        "mempages": [pages(4, memory)],
        "network_metadata": networks(),
        "socket": 0,
    }
    return envelope("NUMACell", **{**defaults, **fields})


def topology(*cells):
    return json.dumps(envelope("NUMATopology", cells=list(cells)))


def pool(count, numa_node=None, product_id="1520", dev_type="type-VF", **tags):
    tags = {"dev_type": dev_type, **tags}
    return envelope(
        "PciDevicePool", vendor_id="8086", product_id=product_id, numa_node=numa_node, count=count, tags=tags
    )


def pools(*entries):
    return json.dumps(envelope("PciDevicePoolList", objects=list(entries)))


def guest(*sizes, policy=None, thread_policy=None, pagesize=None, emulator=None):
    """Build a guest topology. Each size is one cell's shared CPUs, dedicated CPUs and megabytes."""
    cells, first = [], 0
    for number, (shared, dedicated, memory) in enumerate(sizes):
        cpus = list(range(first, first := first + shared + dedicated))
        cells.append(
            envelope(
                "InstanceNUMACell",
                id=number,
                cpuset=cpus[:shared],
                pcpuset=cpus[shared:],
                memory=memory,
                pagesize=pagesize,
                cpu_policy=policy,
                cpu_thread_policy=thread_policy,
            )
        )
    return envelope("InstanceNUMATopology", cells=cells, emulator_threads_policy=emulator)


def request_id(number):
    return f"{number:08}-0000-4000-8000-000000000000"


def device(count=1, *specs, number=0, alias="nic", policy=None):
    return envelope(
        "InstancePCIRequest",
        count=count,
        spec=list(specs) or [{"vendor_id": "8086", "product_id": "1520"}],
        alias_name=alias,
        request_id=request_id(number),
        numa_policy=policy,
    )


def devices(*requests):
    return envelope("InstancePCIRequests", requests=list(requests))
