"""Random options, fleets and requests, in the case format."""

import json
import random
import uuid

from tests.nova.differential.random_queries import ids, some

FILTERS = """ComputeFilter ComputeCapabilitiesFilter ImagePropertiesFilter ServerGroupAntiAffinityFilter
ServerGroupAffinityFilter AggregateInstanceExtraSpecsFilter AggregateImagePropertiesIsolation
AggregateMultiTenancyIsolation AggregateTypeAffinityFilter IoOpsFilter AggregateIoOpsFilter NumInstancesFilter
AggregateNumInstancesFilter SameHostFilter DifferentHostFilter SimpleCIDRAffinityFilter IsolatedHostsFilter
JsonFilter MetricsFilter AllHostsFilter""".split()  # noqa: SIM905
WEIGHERS = """ram.RAMWeigher cpu.CPUWeigher disk.DiskWeigher io_ops.IoOpsWeigher pci.PCIWeigher
affinity.ServerGroupSoftAffinityWeigher affinity.ServerGroupSoftAntiAffinityWeigher
compute.BuildFailureWeigher cross_cell.CrossCellWeigher hypervisor_version.HypervisorVersionWeigher
num_instances.NumInstancesWeigher image_props.ImagePropertiesWeigher metrics.MetricsWeigher""".split()  # noqa: SIM905
SIGNED = ("ram", "cpu", "disk", "io_ops", "build_failure", "cross_cell_move", "hypervisor_version")
SIGNED += ("num_instances", "image_props")
UNSIGNED = ("pci", "soft_affinity", "soft_anti_affinity")
CELLS = [str(uuid.UUID(int=number)) for number in (1, 2)]
IMAGES = [str(uuid.UUID(int=number)) for number in (11, 12)]
METADATA = {
    "disk": ["ssd", "hdd, ssd", "hdd", "", "10"],
    "speed": ["10", "40,100", "fast"],
    "availability_zone": ["east"],
    "os_distro": ["ubuntu", "windows, rhel"],
    "hw_vif_multiqueue_enabled": ["True", "true"],
    "filter_tenant_id": ["p1", "p2, p1", "p2"],
    "filter_tenant_id_b": ["p1"],
    "instance_type": ["small", "large, small", "large"],
    "max_io_ops_per_host": ["1", "9", "many"],
    "max_instances_per_host": ["2", "100", "2.5"],
    **{f"{name}_weight_multiplier": ["2", "-1.5", "0", "x"] for name in (*SIGNED, *UNSIGNED, "metrics")},
}
EXTRA_SPECS = {
    "disk": ["ssd", "<or> hdd <or> ssd", "s!= ssd", "<in> s"],
    "aggregate_instance_extra_specs:speed": [">= 20", "= 10", "== 40", "!= 10", "s>= 2", "<= x", "<or>"],
    "capabilities:cpu_info:arch": ["x86_64", "s== aarch64"],
    "capabilities:cpu_info:features": ["<all-in> aes avx", "<in> sse", "<all-in>"],
    "capabilities:cpu_info:topology:cores": [">= 8", "8", "<is> 8"],
    "capabilities:cpu_info:arch:deeper": ["x"],
    "capabilities:free_ram_mb": [">= 4096", "= 1"],
    "capabilities:stats:rack": ["r1", "s< r2"],
    "capabilities:host": ["s!= h1", "<in> h"],
    "capabilities:service:disabled": ["False"],
    "capabilities:supported_instances": ["<in> kvm"],
    "rack": ["r1", "<or> r1 <or> r2"],
    "hypervisor_type": ["QEMU"],
    "cpu_allocation_ratio": ["4.0", ">= 2"],
    "num_instances": ["<= 3"],
    "hw:maxphysaddr_bits": ["40", "46"],
    "quota:cpu_shares": ["512"],
}
SHARED = {
    "os_distro": ["ubuntu", "rhel"],
    "os_type": ["linux", "windows"],
    "hw_vif_multiqueue_enabled": [True],
}
PROPERTIES = {
    "hw_architecture": ["x86_64", "aarch64", "i686"],
    "img_hv_type": ["kvm", "qemu", "vmware"],
    "hw_vm_mode": ["hvm", "exe"],
    "img_hv_requested_version": [">=6.0", ">=4.0, <8.0", "!=8.2.0"],
}
QUERIES = [
    [">=", "$free_ram_mb", 4096],
    ["and", ["<", "$num_instances", 4], ["not", ["=", "$host", "h2"]]],
    ["or", ["in", "$hypervisor_hostname", "h1", "h3.example"], [">", "$free_disk_mb", 100000]],
    ["=", "$stats.rack", "r1"],
    ["=", "$service.disabled", False],
    [">", "$hypervisor_type", 3],
    ["<=", "$nothing", "$vcpus_used", "$vcpus_total"],
]
PLATFORMS = [
    ["x86_64", "kvm", "hvm"],
    ["amd64", "QEMU", "hv"],
    ["i386", "qemu", "hvm"],
    ["aarch64", "kvm", "hvm"],
]


def configuration(seed):
    rng = random.Random(f"conf {seed}")
    chosen = [f"nova.scheduler.weights.{name}" for name in rng.sample(WEIGHERS, rng.randint(1, 5))]
    options = {
        **{f"{name}_weight_multiplier": [-2.0, 0.0, 0.5, 3.0] for name in SIGNED},
        **{f"{name}_weight_multiplier": [0.0, 2.5] for name in UNSIGNED},
        "weight_classes": [chosen],
        "max_io_ops_per_host": [2, 4],
        "max_instances_per_host": [3, 6],
        "image_properties_default_architecture": ["x86_64", "aarch64"],
        "isolated_images": [IMAGES[:1]],
        "isolated_hosts": [["h1", "h2"]],
        "restrict_isolated_hosts_to_isolated_images": [False],
        "aggregate_image_properties_isolation_namespace": ["os"],
        "aggregate_image_properties_isolation_separator": ["_"],
        "image_props_weight_setting": [["os_distro=2", "os_type=-0.5", "odd"]],
    }
    metrics = {
        "weight_setting": [["cpu.percent=-1.0"], ["cpu.frequency=0.01", "cpu.percent=0", "odd=x"]],
        "required": [False],
        "weight_multiplier": [0.0, -2.0],
        "weight_of_unavailable": [-5.0],
    }
    return {
        "DEFAULT": some(rng, {"cpu_allocation_ratio": [8.0], "initial_cpu_allocation_ratio": [2.0]}, 0.3),
        "filter_scheduler": {"enabled_filters": rng.sample(FILTERS, rng.randint(4, 14))}
        | some(rng, options, 0.35),
        "metrics": some(rng, metrics, 0.5),
        "scheduler": {"max_attempts": rng.randint(1, 4)},
    }


def _host(rng, name, aggregates):
    memory, disk = rng.choice([8192, 65536]), rng.choice([100, 1000])
    cpu_info = {"arch": rng.choice(["x86_64", "aarch64"]), "features": rng.sample(["aes", "avx", "sse"], 2)}
    cpu_info |= some(rng, {"topology": [{"cores": 4}, {"cores": 8}], "maxphysaddr": [{"bits": 42}]}, 0.8)
    counts = {"num_instances": "01258", "io_workload": "0013", "failed_builds": "00002", "rack": ["r1", "r2"]}
    figures = {"cpu.percent": [0.07, 0.29, 0.9], "cpu.frequency": [2400, 3100]}
    stamp = {"timestamp": "2026-01-01T00:00:00", "source": "x"}
    return {
        "host": name,
        "hypervisor_hostname": rng.choice([name, f"{name}.example"]),
        "uuid": ids(rng, 1, 1)[0],
        "vcpus": rng.choice([8, 32]),
        "vcpus_used": rng.randint(0, 40),
        "memory_mb": memory,
        "free_ram_mb": rng.randint(-memory // 4, memory),
        "memory_mb_used": 0,
        "local_gb": disk,
        "local_gb_used": 5,
        "free_disk_gb": rng.randint(-10, disk),
        "host_ip": f"10.0.{rng.randint(0, 2)}.5",
        "disk_available_least": rng.choice([None, rng.randint(-10, disk)]),
        **{f"{kind}_allocation_ratio": rng.choice([None, 0.0, 1.5, 4.0]) for kind in ("cpu", "ram", "disk")},
        "hypervisor_type": rng.choice(["QEMU", "QEMU", "ironic"]),
        "hypervisor_version": rng.choice([0, 4002000, 8002000, 8002000]),
        "cpu_info": rng.choice([json.dumps(cpu_info)] * 9 + ["?"]),
        "supported_instances": rng.sample(PLATFORMS, rng.choice([0, 2, 3, 4, 4])),
        "stats": some(rng, counts, 0.85),
        "metrics": [
            {"name": key, "value": value, **stamp} for key, value in some(rng, figures, 0.93).items()
        ],
        "service": {
            "disabled": rng.random() < 0.08,
            "forced_down": rng.random() < 0.04,
            "up": rng.random() < 0.92,
        },
        "cell": rng.choice(CELLS),
        "aggregates": [each for each in aggregates if rng.random() < 0.45],
        "instances": [{"uuid": each, "image_properties": some(rng, SHARED, 0.6)} for each in ids(rng, 3)],
    }


def _group(rng, servers, homes):
    members = [*rng.sample(sorted(homes), min(len(homes), rng.randint(0, 4))), *servers]
    return {
        "uuid": ids(rng, 1, 1)[0],
        "policy": rng.choice(
            ["affinity", "anti-affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"]
        ),
        "members": members,
        "hosts": sorted({homes[each] for each in members if each in homes}),
        "rules": some(rng, {"max_server_per_host": [2, 3]}, 0.3),
    }


def case(seed):
    rng = random.Random(seed)
    aggregates = [{"name": f"a{n}", "metadata": some(rng, METADATA, 0.15)} for n in range(rng.randint(0, 4))]
    hosts = [_host(rng, f"h{number}", aggregates) for number in range(1, rng.randint(2, 10))]
    homes = {each["uuid"]: host["host"] for host in hosts for each in host["instances"]}
    servers = ids(rng, rng.choice([1, 1, 4]), 1)
    if homes and rng.random() < 0.15:
        servers = [rng.choice(sorted(homes))]
    known = [*homes, *ids(rng, 1, 1)]
    hints = {
        **{hint: [rng.sample(known, min(len(known), 3))] for hint in ("same_host", "different_host")},
        "build_near_host_ip": [["10.0.1.9"]],
        "cidr": [["/23"], ["/16"]],
        "query": [[json.dumps(query)] for query in QUERIES],
    }
    rebuild = {"_nova_check_type": ["rebuild"]} if len(servers) == 1 and rng.random() < 0.1 else {}
    destinations = [
        {"host": "h1", "node": rng.choice([None, "h1"])},
        {"cell": CELLS[0], "allow_cross_cell_move": True},
    ]
    request = {
        "flavor": {"name": rng.choice(["small", "large"]), "vcpus": rng.choice([1, 8]), "swap": 512}
        | {
            "memory_mb": rng.choice([512, 16384]),
            "root_gb": rng.choice([0, 40]),
            "ephemeral_gb": rng.choice([0, 9]),
        }
        | {"extra_specs": some(rng, EXTRA_SPECS, rng.choice([0, 0.04, 0.1]))},
        "image": {
            "id": rng.choice(IMAGES),
            "properties": some(rng, PROPERTIES, 0.2) | some(rng, SHARED, 0.4),
        },
        "project_id": rng.choice(["p1", "p1", "p2"]),
        "scheduler_hints": some(rng, hints, 0.12) | rebuild,
        "instance_group": _group(rng, servers, homes) if rng.random() < 0.45 else None,
        "requested_destination": rng.choice([None] * 8 + destinations),
        "ignore_hosts": rng.choice([None] * 5 + [["H1", "h2"]]),
        "force_hosts": rng.choice([None] * (2 if rebuild else 15) + [["H2", "h3"]]),
        "force_nodes": rng.choice([None] * 25 + [["h2", "h3.example"]]),
    }
    return {"seed": seed, "hosts": hosts, "servers": servers, "request": request}
