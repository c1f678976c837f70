"""Run nova-compute on the fake driver, reporting the cells and devices in the JSON file `argv[1]`."""

import json
import sys
from pathlib import Path

from nova.cmd import compute  # First, because it chooses how Nova does concurrency.

# isort: split
from nova.virt import fake

HARDWARE = json.loads(Path(sys.argv.pop(1)).read_text())


class Driver(fake.FakeDriverWithoutFakeNodes):
    def get_available_resource(self, nodename):
        return {
            **super().get_available_resource(nodename),
            "numa_topology": HARDWARE[self._host]["numa_topology"],
            "pci_passthrough_devices": json.dumps(HARDWARE[self._host]["devices"]),
        }

    def update_provider_tree(self, provider_tree, nodename, allocations=None):
        super().update_provider_tree(provider_tree, nodename, allocations)
        inventory = provider_tree.data(nodename).inventory
        provider_tree.update_inventory(nodename, {**inventory, "PCPU": {"total": 64}})


fake.FakeDriverWithoutFakeNodes = Driver
sys.exit(compute.main())
