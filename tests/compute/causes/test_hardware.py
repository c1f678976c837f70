"""The diagnosis of a refusal finds causes in NUMA cells and PCI devices."""

import pytest

from schedsvc.compute.causes import diagnosed
from schedsvc.compute.host_cache import HostCache
from schedsvc.compute.numa.filter import NUMATopologyFilter
from schedsvc.compute.pci.filter import PciPassthroughFilter
from schedsvc.compute.selector import HostSelector
from schedsvc.engine.policy import Policy
from tests.compute.hardware.objects import GIB, cell, device, devices, guest, pool, pools, topology
from tests.compute.hardware.ours import host_of, make_case, request_of, settings_of

CELLS = topology(cell(0, dedicated=4, pinned=[0, 1]))


def pinned(cpus):
    return {"guest": guest((0, cpus, GIB), policy="dedicated")}


@pytest.mark.parametrize(
    ("requested", "servers", "code"),
    [
        (pinned(3), 1, "not_enough_dedicated_cpus"),
        (pinned(2), 2, "not_enough_dedicated_cpus"),
        (pinned(5), 1, "too_large"),
        ({"devices": devices(device(2))}, 1, "not_enough_pci_devices"),
    ],
)
def test_the_one_host_with_the_hardware_gives_the_cause(requested, servers, code):
    case = make_case(CELLS, pools(pool(1)), **requested)
    host_cache = HostCache(settings := settings_of(case))
    for host in (host_of(make_case(), "plain1"), host_of(make_case(), "plain2"), host_of(case, "special")):
        host_cache.put(host)
    policy = Policy([("NUMA", NUMATopologyFilter(settings)), ("PCI", PciPassthroughFilter(settings))], [])
    choices = HostSelector(policy, host_cache).select(
        request_of(case), [f"server{n}" for n in range(servers)]
    )
    diagnosis = diagnosed(choices, policy, host_cache).diagnosis
    assert (diagnosis.rejection.code, diagnosis.causes[0].miss.host, diagnosis.unsuited) == (
        code,
        "special",
        2,
    )
    assert host_cache.fleet.get("special") == host_cache.reported["special"]
