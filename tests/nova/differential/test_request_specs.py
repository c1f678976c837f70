"""From a flavor and an image, a dry run arrives at the request and the query that Nova does."""

import json
import random
from collections import Counter

import pytest

from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.compute.query import image_properties
from schedsvc.frontends import offline
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.inventory import demand_of
from tests.cli.samples import host
from tests.nova.differential.oracle import ask_stock
from tests.nova.differential.random_queries import EXTRA_SPECS, PROPERTIES, TRUTH, some

CARD = {"vendor_id": "10de", "product_id": "1db4", "device_type": "type-PCI"}
ALIASES = [
    {"name": "gpu", **CARD},
    {"name": " nic ", **CARD, "device_type": "type-VF", "numa_policy": "preferred", "live_migratable": "yes"},
    {"name": "fpga", **CARD, "resource_class": "my fpga", "traits": "HW_GPU_API_VULKAN,big one,custom_x"},
]
PAGES = ["small", "large", "any", "2048", "2MB", "1GB", "1GiB", "4KB", "huge", "0"]
HARDWARE = {
    "hw:cpu_policy": ["dedicated", "dedicated", "mixed", "shared"],
    "hw:mem_page_size": PAGES,
    "hw:numa_nodes": ["1", "2", "2", "4", "0", "two"],
    "pci_passthrough:alias": ["gpu:1", "gpu:2, nic:1", "fpga:3", "nic: 2", "gpu", "gpu:0"],
}
RARER = {
    "hw:locked_memory": TRUTH,
    "trait:HW_CPU_HYPERTHREADING": ["required", "forbidden"],
    "resources:PCPU": ["4", "5", "8"],
    "resources2:VCPU": ["1"],
}
MORE_PROPERTIES = {
    "hw_mem_page_size": PAGES,
    "hw_numa_nodes": ["1", "2", "0"],
    "hw_locked_memory": TRUTH,
    "trait:HW_CPU_HYPERTHREADING": ["required", "forbidden"],
    "architecture": ["AMD64", "aarch64", "i386"],
    "hypervisor_type": ["QEMU", "xapi"],
    "hypervisor_version_requires": [">=6000000"],
    "vm_mode": ["HV", "pv"],
    "vmware_adaptertype": ["ide", "lsiLogicsas", "paraVirtual"],
    "vmware_ostype": ["ubuntu64Guest"],
    "hw_vif_model": ["VirtualE1000", "VIRTIO"],
    "os_type": ["Linux", "windows"],
    "os_distro": ["ubuntu"],
    "hw_qemu_guest_agent": ["yes", "no", "odd"],
    "xenapi_use_agent": TRUTH,
    "hw_video_ram": ["16", " 8"],
    "traits_required": ["CUSTOM_IGNORED"],
    "hw_not_novas": ["x"],
    "licence": ["site"],
}
# nova-api checks these pairs for reasons that have no bearing on where a server goes. We do not.
NOT_CHECKED = ("ncryption", "InvalidMachineType", "StatelessFirmwareRequired", "InvalidVideoMode")


def uneven_cells(rng, flavor, separator):
    first = rng.randint(0, flavor["vcpus"] - 2)
    layout = {
        "numa_cpus.0": f"0-{first}",
        "numa_cpus.1": f"0-{flavor['vcpus'] - rng.choice([1, 1, 1, 1, 1, 0, 2])},^0-{first}",
        "numa_mem.0": "1024",
        "numa_mem.1": str(flavor["memory_mb"] - rng.choice([1024] * 6 + [512])),
        "numa_nodes": "2",
    }
    return {f"hw{separator}{key}": value for key, value in layout.items() if rng.random() < 0.97}


def random_case(seed):
    rng = random.Random(seed)
    busy = rng.choice([0, 0.03, 0.08])
    specs = some(rng, EXTRA_SPECS | RARER, busy) | some(rng, HARDWARE, 0.3)
    if specs.get("hw:cpu_policy") in ("dedicated", "mixed"):
        specs |= some(rng, {k: v for k, v in EXTRA_SPECS.items() if "thread" in k or "realtime" in k}, 0.25)
    if specs.get("hw:cpu_policy") == "mixed" and rng.random() < 0.7:
        specs["hw:cpu_dedicated_mask"] = rng.choice(EXTRA_SPECS["hw:cpu_dedicated_mask"])
    sizes = {"vcpus": rng.choice([4, 4, 8, 3]), "memory_mb": rng.choice([2048, 4096]), "root_gb": 10}
    flavor = {"name": "f", **sizes, "ephemeral_gb": rng.choice([0, 5]), "swap": rng.choice([0, 1025])}
    properties = some(rng, PROPERTIES, busy / 2) | some(rng, MORE_PROPERTIES, rng.choice([0, 0.1]))
    specs |= uneven_cells(rng, flavor, ":") if rng.random() < 0.12 else {}
    properties |= uneven_cells(rng, flavor, "_") if rng.random() < 0.08 else {}
    in_placement = rng.random() < 0.5
    aliases = ALIASES + [{**ALIASES[0], "product_id": "1db5"}] * (not in_placement)
    conf = {
        "pci": {"alias": list(map(json.dumps, aliases))},
        "filter_scheduler": {"pci_in_placement": in_placement},
        "scheduler": {"image_metadata_prefilter": rng.random() < 0.5},
    }
    return {"conf": conf, "flavor": {**flavor, "extra_specs": specs}, "properties": properties}


def comparable(value):
    """Normalize a value: sort the lists that encode sets, and drop null fields as if they were unset."""
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return sorted(value) if all(isinstance(each, int) for each in value) else list(map(comparable, value))
    return value


def layout(topology):
    names = ("id", "cpuset", "pcpuset", "memory", "pagesize", "cpu_policy", "cpu_thread_policy")
    return topology and [
        topology["emulator_threads_policy"],
        *(comparable({name: cell.get(name) for name in names}) for cell in topology["cells"]),
    ]


def devices(requests):
    names = ("count", "spec", "alias_name", "numa_policy", "request_id")
    return [{name: each[name] for name in names} for each in requests["requests"]]


@pytest.mark.parametrize(
    "count", [500, pytest.param(20_000, marks=[pytest.mark.long, pytest.mark.timeout(7200)])]
)
def test_the_request_and_its_query_equal_novas(nova_env, tmp_path, count):
    cases = [random_case(seed) for seed in range(count)]
    names, *answers = ask_stock(nova_env, "stock_api.py", ["names", *cases], tmp_path)
    assert set(names) == image_properties.NAMES - {"vmware_adaptertype"}
    sandboxes, counts = {}, Counter()
    for seed, (case, stock) in enumerate(zip(cases, answers, strict=True)):
        if (key := json.dumps(case["conf"])) not in sandboxes:
            hosts = [host("a", service={"version": 74})]
            sandboxes[key] = offline.sandbox({"service": "compute", "conf": case["conf"], "hosts": hosts})
        try:
            spec = {"flavor": case["flavor"], "image": {"properties": case["properties"]}}
            request, refused = sandboxes[key].read(spec), None
        except CaseError as error:
            request, refused = None, error
        if "invalid" in stock:
            unchecked = any(word in stock["invalid"] for word in NOT_CHECKED)
            assert refused or unchecked, f"seed {seed}: {stock['invalid']}"
            counts["invalid"] += 1
        elif stock["queries"] is None:
            counts["refused by stock's scheduler"] += 1
        else:
            assert not refused, f"seed {seed}: {refused}"
            ours, theirs = OBJECTS.flattened(dict(request.spec)), OBJECTS.flattened(stock["spec"])
            assert comparable(request.image.properties) == comparable(theirs["image"]["properties"]), seed
            assert image_properties.read(request.image.properties) == request.image.properties, seed
            assert layout(ours["numa_topology"]) == layout(theirs["numa_topology"]), seed
            assert devices(ours["pci_requests"]) == devices(theirs["pci_requests"]), seed
            queries = [list(map(list, query.parameters())) for query in demand_of(request).queries]
            assert queries == stock["queries"], seed
            counts["equal"] += 1
            counts["with cells"] += bool(ours["numa_topology"])
            counts["with devices in Placement"] += bool(ours["requested_resources"])
    print(dict(counts))
    assert counts["equal"] > 0.4 * count
    assert min(counts["invalid"], counts["with cells"]) > 0.15 * count
    assert counts["with devices in Placement"] > 0.03 * count
