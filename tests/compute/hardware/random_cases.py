"""Generate one host and one request from a seed, sized so that near misses are common."""

import json
import random

from tests.compute.hardware import objects
from tests.compute.hardware.objects import GIANT_KB, GIB, HUGE_KB

PHYSNETS = ["red", "blue", "green"]
PRODUCTS = ["1520", "154C"]


def _sometimes(rng, chance, *values):
    return rng.choice(values) if rng.random() < chance else None


def _networks(rng, chance):
    physnets = [name for name in PHYSNETS if rng.random() < chance]
    return objects.networks(*physnets, tunneled=rng.random() < chance)


def _pages(rng, used_mb):
    huge = [
        objects.pages(size, 4 * GIB, rng.choice([0, 0, 0, 2, 3, 4]) * GIB, rng.choice([0, 0, 0, 1]))
        for size, chance in ((HUGE_KB, 0.85), (GIANT_KB, 0.5))
        if rng.random() < chance
    ]
    return rng.sample([objects.pages(4, 8 * GIB, used_mb), *huge], len(huge) + 1)


def _topology(rng, count):
    threads, per_socket = rng.choice([1, 2, 2, 4]), rng.choice([1, 2, 2, None])
    one_cpu_set, first_id = rng.random() < 0.25, rng.choice([0, 0, 0, 1])
    cells = []
    for index in range(count):
        dedicated, used_mb = rng.choice([0, 4, 6, 8, 8, 12, 16]), rng.choice([0, 0, 1, 2, 5, 7]) * GIB
        busy = rng.choice([0, 0, 0.2, 0.5])
        cell = objects.cell(
            first_id + index,
            shared=0 if one_cpu_set else rng.choice([0, 2, 4, 4, 8]),
            dedicated=dedicated,
            threads=threads,
            pinned=[cpu for cpu in range(dedicated) if rng.random() < busy],
            memory_usage=used_mb,
            cpu_usage=rng.choice([0, 0, 1, 3, 7]),
            mempages=_pages(rng, used_mb),
            network_metadata=_networks(rng, 0.25),
            socket=per_socket and index // per_socket,
        )
        fields = cell["nova_object.data"]
        if one_cpu_set:
            fields["cpuset"] = fields["pcpuset"]
        if rng.random() < 0.05:
            del fields["network_metadata"]
        cells.append(cell)
    return objects.topology(*cells)


def _legacy_topology(rng, count):
    cells = [
        {
            "id": index,
            "cpus": rng.choice(["0-3", "0-3,^1", "0,2", "4", ""]),
            "cpu_usage": rng.randrange(4),
            "mem": {"total": 4 * GIB, "used": rng.randrange(4) * GIB},
        }
        for index in range(count)
    ]
    return json.dumps({"cells": cells})


def _pools(rng, cell_count, tracked):
    pools = []
    for number in range(rng.choice([0, 2, 4, 6, 8, 8, 12, 12])):
        tags = {
            "physical_network": _sometimes(rng, 0.6, "red", "Blue"),
            "remote_managed": _sometimes(rng, 0.2, "true", "false"),
            "live_migratable": _sometimes(rng, 0.4, "true", "false"),
            "rp_uuid": f"rp{number - (rng.random() < 0.02)}" if tracked and rng.random() < 0.9 else None,
        }
        pools.append(
            objects.pool(
                rng.choice([0, 1, 1, 2, 2, 3, 4, 8, 60]),
                rng.choice([None, *range(cell_count), *range(cell_count)]),
                _sometimes(rng, 0.2, PRODUCTS[1]) or PRODUCTS[0],
                _sometimes(rng, 0.25, "type-PF", "type-PCI", "vdpa") or "type-VF",
                **{key: value for key, value in tags.items() if value},
            )
        )
    return pools


def _stored_pools(rng, pools):
    if rng.random() < 0.9:
        return objects.pools(*pools)
    flat = [dict(pool["nova_object.data"]) for pool in pools]
    flat = [{**pool.pop("tags"), **pool} for pool in flat]
    return rng.choice([json.dumps(flat), json.dumps(flat), json.dumps(flat and flat[0]), "{not json", None])


def _guest(rng, host_cells, legacy_host):
    policy = None if legacy_host else rng.choice([None, "shared", "dedicated", "dedicated", "mixed"])

    def size():
        shared = 0 if policy == "dedicated" else rng.choice([1, 1, 2, 3])
        dedicated = {"dedicated": rng.choice([1, 2, 2, 3, 4, 6]), "mixed": rng.randrange(4)}.get(policy, 0)
        return shared, dedicated, rng.choice([512, GIB, GIB, GIB, 2 * GIB, 3 * GIB, 1025])

    count = min(rng.choice([1, 1, 1, 2, 2, 3, 4]), host_cells + (rng.random() < 0.1)) or 1
    pinned = policy in ("dedicated", "mixed")
    return objects.guest(
        *([size() for _ in range(count)] if rng.random() < 0.3 else [size()] * count),
        policy=policy,
        thread_policy=_sometimes(rng, 0.5 * pinned, "prefer", "require", "isolate"),
        pagesize=_sometimes(rng, 0.4, -1, -2, -3, 4, HUGE_KB, GIANT_KB),
        emulator=_sometimes(rng, 0.3 * pinned, "isolate", "isolate", "share"),
    )


def _spec(rng):
    tags = {
        "vendor_id": "8086",
        "product_id": _sometimes(rng, 0.6, PRODUCTS[0], PRODUCTS[0], PRODUCTS[1].lower()),
        "dev_type": _sometimes(rng, 0.2, "type-VF", "type-PF", "vdpa"),
        "physical_network": _sometimes(rng, 0.15, "red", "blue"),
        "remote_managed": _sometimes(rng, 0.06, "True", "False"),
        "live_migratable": _sometimes(rng, 0.08, "true", "false"),
        "resource_class": _sometimes(rng, 0.1, "CUSTOM_NIC"),
        "rp_uuids": _sometimes(rng, 0.03, "rp0", "rp0,rp1"),
    }
    return {key: value for key, value in tags.items() if value}


def _devices(rng):
    return [
        objects.device(
            rng.choice([1, 1, 1, 2, 3]),
            *[_spec(rng) for _ in range(rng.choice([1, 1, 1, 2]))],
            number=number,
            alias=_sometimes(rng, 0.7, "nic"),
            policy=rng.choice([None, "legacy", "required", "preferred", "socket"]),
        )
        for number in range(rng.choice([0, 0, 0, 0, 1, 1, 1, 2, 3]))
    ]


def _mappings(rng, requests, pool_count):
    wanted = [request["nova_object.data"] for request in requests]
    return {
        f"{request['request_id']}-{index}": [f"rp{rng.randrange(pool_count or 1)}"]
        for request in wanted
        if request["alias_name"]
        for index in range(request["count"])
    }


def random_case(seed):
    rng = random.Random(seed)
    cell_count = rng.choice([0, 1, 2, 2, 2, 2, 3, 3, 4, 4, 4, 6, 6])
    legacy, tracked = rng.random() < 0.04, rng.random() < 0.3
    topology = (_legacy_topology if legacy else _topology)(rng, cell_count)
    pools, requests = _pools(rng, cell_count, tracked), _devices(rng)
    if legacy:
        # Stock raises on what such a host does not record, such as sockets.
        requests = [request for request in requests if request["nova_object.data"]["numa_policy"] != "socket"]
    threads = {"hw:cpu_policy": "dedicated", "hw:cpu_thread_policy": "require"}
    spec = {
        "numa_topology": _guest(rng, cell_count, legacy) if rng.random() < 0.85 else None,
        "pci_requests": objects.devices(*requests) if requests or rng.random() < 0.5 else None,
    }
    if rng.random() < 0.4:
        spec["network_metadata"] = _networks(rng, 0.4)
    return {
        "numa_topology": topology if cell_count or rng.random() < 0.5 else None,
        "pci_stats": _stored_pools(rng, pools),
        "ratios": [rng.choice([1.0, 1.5, 4.0]), rng.choice([0.9, 1.0, 1.5])],
        "spec": spec,
        "extra_specs": threads if rng.random() < 0.04 else {},
        "mappings": [_mappings(rng, requests, len(pools)) for _ in range(4)] if tracked else [{}],
        "pack": rng.random() < 0.5,
    }
