"""Write small snapshots by hand. A flavor named `c4` has 4 vCPUs, and CPUs are all that runs out."""

import json

FLAVORS = {f"c{n}": {"vcpus": n, "memory_mb": 1024, "root_gb": 1} for n in range(1, 9)}


def server(uuid, flavor="c2", **details):
    return {"uuid": uuid, "flavor": flavor, "project_id": "p", "availability_zone": None, **details}


def special(specs):
    return {"name": "special", **FLAVORS["c2"], "extra_specs": specs}


def cpu(*features, vendor="Intel"):
    return json.dumps({"arch": "x86_64", "vendor": vendor, "features": features})


def host(name, *servers, vcpus=8, zone=None, rack=None, **columns):
    used = sum(
        (FLAVORS[s["flavor"]] if isinstance(s["flavor"], str) else s["flavor"])["vcpus"] for s in servers
    )
    metadata = {"availability_zone": zone, "rack": rack}
    return {
        "host": name,
        "vcpus": vcpus,
        "vcpus_used": used,
        "cpu_allocation_ratio": 1,
        "memory_mb": 100 * 1024,
        "free_ram_mb": (100 - len(servers)) * 1024,
        "local_gb": 100,
        "local_gb_used": len(servers),
        "free_disk_gb": 100 - len(servers),
        "supported_instances": [["x86_64", "qemu", "hvm"]],
        "stats": {"num_instances": len(servers)},
        "aggregates": [{"name": value, "metadata": {key: value}} for key, value in metadata.items() if value],
        "instances": list(servers),
        **columns,
    }


def snapshot(*hosts, **keys):
    return {"service": "compute", "flavors": FLAVORS, "hosts": list(hosts), **keys}


def group(policy, *members, **rules):
    return {"uuid": policy, "policy": policy, "rules": rules, "members": list(members)}


def volume(pool, size=10, **details):
    return {"host": pool, "size": size, "volume_type": "plain", "availability_zone": "nova", **details}


def pools(totals, volumes, **keys):
    """`totals` has each pool's size, by its full name."""
    backends = {}
    for name, total in totals.items():
        used = sum(each["size"] for each in volumes.values() if each["host"] == name)
        backend, _, pool = name.partition("#")
        sizes = {"total_capacity_gb": total, "free_capacity_gb": total - used, "allocated_capacity_gb": used}
        backends.setdefault(backend, []).append({"pool_name": pool, **sizes})
    hosts = [{"host": name, "capabilities": {"pools": listed}} for name, listed in backends.items()]
    return {"service": "volume", "volume_types": {"plain": {}}, "hosts": hosts, "volumes": volumes, **keys}


def waves(plan):
    return [sorted(f"{move.id}>{move.destination}" for move in wave.moves) for wave in plan.waves]


def stuck(plan):
    return {each.id: each.code for each in plan.stuck}
