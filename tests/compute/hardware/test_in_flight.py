"""The service places several servers before any compute node has reported one."""

import pytest

from tests.compute.hardware.objects import (
    GIB,
    HUGE_KB,
    cell,
    device,
    devices,
    guest,
    pages,
    pool,
    pools,
    topology,
)
from tests.lab.nova.conductor import NoValidHost

CELLS = topology(cell(0, shared=8, mempages=[pages(4, GIB), pages(HUGE_KB, GIB)]))


def test_separate_requests_see_the_pages_and_devices_that_earlier_ones_took(sim):
    sim.reset(3)
    for name in ("sim1", "sim2"):
        sim.update("compute_nodes", name, numa_topology=CELLS, pci_stats=pools(pool(1, 0)))
    sim.update("compute_nodes", "sim3", numa_topology="{cut short")
    sim.start_scheduler({"filter_scheduler": {"enabled_filters": "NUMATopologyFilter,PciPassthroughFilter"}})

    layout = guest((1, 0, GIB), pagesize=HUGE_KB)
    for wanted in ({"numa_topology": layout}, {"pci_requests": devices(device())}):
        chosen = [sim.conductor.select(**wanted) for _ in range(2)]
        assert sorted(selection.host for selection in chosen) == ["sim1", "sim2"]
        with pytest.raises(NoValidHost):
            sim.conductor.select(**wanted)
        limits = chosen[0].fields["limits"]["nova_object.data"]["numa_topology"]
        ratios = {"cpu_allocation_ratio": 4.0, "ram_allocation_ratio": 1.0}
        assert (limits and limits["nova_object.data"]) == (ratios if "numa_topology" in wanted else None)
