"""GPUs on simulated hosts, each a child provider, as `[pci] report_in_placement` has them."""

from tests.compute.hardware import objects
from tests.lab.nova import specs
from tests.lab.nova.cloud import FILTERS

RESOURCE = "CUSTOM_PCI_8086_1520"
OPTIONS = {"filter_scheduler": {"enabled_filters": f"{FILTERS},PciPassthroughFilter,NUMATopologyFilter"}}


def add(sim, each=8):
    sim.placement("PUT", f"/resource_classes/{RESOURCE}")
    ((kind,),) = sim.sql("placement", "SELECT id FROM resource_classes WHERE name = :name", name=RESOURCE)
    units = dict.fromkeys(("total", "min_unit", "max_unit", "step_size", "allocation_ratio"), 1)
    for root, name in enumerate(sim.nodes, 1):
        gpus = {100_000 + root * each + number: specs.new_id() for number in range(each)}
        tree = {"generation": 1, "root_provider_id": root, "parent_provider_id": root}
        rows = {
            "resource_providers": [{"id": n, "uuid": gpu, "name": gpu, **tree} for n, gpu in gpus.items()],
            "inventories": [
                {"resource_provider_id": n, "resource_class_id": kind, "reserved": 0, **units} for n in gpus
            ],
        }
        for table, listed in rows.items():
            sim.insert("placement", table, *listed)
        sim.add_traits(gpus.values(), "COMPUTE_MANAGED_PCI_DEVICE", "OWNER_NOVA")
        pools = (objects.pool(1, 0, dev_type="type-PCI", rp_uuid=gpu) for gpu in gpus.values())
        sim.update("compute_nodes", name, pci_stats=objects.pools(*pools))


def request(count):
    """The request spec's fields. Each GPU is a group, so a host of 8 has 1,680 candidates for 4."""
    wanted = objects.device(count, alias="gpu")
    wanted["nova_object.data"]["request_id"] = prefix = specs.new_id()
    traits = {"required_traits": ["COMPUTE_MANAGED_PCI_DEVICE"]}
    groups = [specs.request_group(f"{prefix}-{number}", {RESOURCE: 1}, **traits) for number in range(count)]
    return {"pci_requests": objects.devices(wanted), "requested_resources": groups}
