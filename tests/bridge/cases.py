"""Cases for a site's plugins, and the way to run them in a service's environment."""

import json
import os
import random
import subprocess

from tests.bridge.service_env import python_beside, site_variables
from tests.compute.hardware.objects import GIB, cell, guest, request_id, topology

BLAZAR = "blazarnova.scheduler.filters.blazar_filter.BlazarFilter"
FAILURE_DOMAIN = "nova_scheduler_filters.failure_domain_filter.FailureDomainFilter"
AVAILABLE = ["nova.scheduler.filters.all_filters", BLAZAR, FAILURE_DOMAIN, "example_site.filters.all_filters"]
WEIGHERS = ["nova.scheduler.weights.ram.RAMWeigher", "example_site.weights.WearWeigher"]
OWNER, STRANGER = "a" * 32, "b" * 32
AGGREGATES = [
    {"freepool": {}},
    {"lease-1": {"availability_zone": "blazar_1", "blazar:owner": OWNER}},
    {"lease-2": {"availability_zone": "held_2", STRANGER: "blazar:tenant"}},
    {"room-a1": {"failure_domain": "a", "rack": "r1"}},
    {"room-a2": {"failure_domain": "a", "rack": "r2", "wear_weight_multiplier": "0.5"}},
    {"room-b": {"failure_domain": "b", "rack": "r2"}},
    {"room-c": {"failure_domain": "c"}, "cheap": {"wear_weight_multiplier": "-7"}},
    {},
]


def run(env, module, cases):
    argv = python_beside(env, f"from tests.bridge.{module} import main; main()")
    variables = {**os.environ, **site_variables()}
    done = subprocess.run(argv, input=json.dumps(cases), env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def host(number, servers=0, wear=50, free_ram_mb=8192, pinned=0):
    return {
        "host": f"c{number}",
        "hypervisor_hostname": f"c{number}",
        "uuid": request_id(100 + number),
        "vcpus": 8,
        "vcpus_used": 0,
        "memory_mb": 65536,
        "free_ram_mb": free_ram_mb,
        "local_gb": 100,
        "local_gb_used": 0,
        "free_disk_gb": 100,
        **{f"{resource}_allocation_ratio": 1.0 for resource in ("cpu", "ram", "disk")},
        "hypervisor_type": "QEMU",
        "hypervisor_version": 1,
        "cpu_info": "{}",
        "stats": {"num_instances": str(servers), "wear": str(wear)},
        "numa_topology": topology(cell(0, dedicated=6, pinned=range(pinned))),
        "aggregates": [{"name": name, "metadata": values} for name, values in AGGREGATES[number].items()],
    }


def compute_case(filters, hosts, count=1, *, available=AVAILABLE, weighers=WEIGHERS, conf=None, **request):
    flavor = {"name": "small", "vcpus": 2, "memory_mb": GIB, "root_gb": 1, "ephemeral_gb": 0}
    chosen = {"available_filters": available, "enabled_filters": filters, "weight_classes": weighers}
    return {
        "service": "compute",
        "conf": {"filter_scheduler": chosen, **(conf or {})},
        "hosts": hosts,
        "servers": [request_id(number) for number in range(count)],
        "request": {
            "flavor": {**flavor, "extra_specs": request.pop("extra_specs", {})},
            "project_id": OWNER,
            "scheduler_hints": {},
            **request,
        },
    }


def random_compute_case(seed, api_database):
    rng = random.Random(seed)
    hosts = [
        host(number, rng.randrange(4), rng.randrange(200), rng.randrange(4096, 60000), rng.randrange(5))
        for number in range(len(AGGREGATES))
    ]
    others = ["RackFilter", "EmptiestHalfFilter", "FewServersFilter", "FewServersAtFirstFilter"]
    filters = [rng.choice(["BlazarFilter", "FailureDomainFilter", "SpareCoreFilter"]), *rng.sample(others, 1)]
    hints = {
        "reservation": rng.choice([None, None, None, "lease-1", "lease-2"]),
        "different_failure_domain": rng.choice([None, "true", "true", "true"]),
        "_nova_check_type": "rebuild" if rng.random() < 0.15 else None,
    }
    blazar = {"allow_preemptibles": rng.random() < 0.5, "blazar_az_prefix": rng.choice(["blazar_", "held_"])}
    members_on = [f"c{number}" for number in rng.sample(range(len(hosts)), rng.randrange(3))]
    return compute_case(
        rng.sample(filters, len(filters)),
        hosts,
        rng.choice([1, 2, 4]),
        conf={
            "DEFAULT": {"transport_url": "fake://"},
            "api_database": {"connection": api_database},
            "blazar:physical:host": blazar,
            "example_site": {"closed_racks": rng.choice(["r1", "r2"])},
        },
        extra_specs={"blazar:preemptible": "true"} if rng.random() < 0.3 else {},
        project_id=rng.choice([OWNER, STRANGER]),
        scheduler_hints={key: [value] for key, value in hints.items() if value},
        instance_group={
            "uuid": request_id(99),
            "policy": "anti-affinity",
            "members": [],
            "hosts": members_on,
        },
        numa_topology=guest((0, 2, GIB), policy="dedicated"),
    )
