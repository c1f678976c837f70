"""Run our filters and our resource consumption on the cases that stock.py takes."""

from schedsvc.compute import hardware
from schedsvc.compute.host import Host
from schedsvc.compute.numa.filter import NUMATopologyFilter
from schedsvc.compute.pci.filter import PciPassthroughFilter
from schedsvc.compute.request import ComputeRequest, Flavor, Offer
from schedsvc.engine.contracts import Rejection


class Candidates(Offer):
    def __init__(self, mappings):
        self._candidates = [{"allocations": {}, "mappings": mapping} for mapping in mappings]

    def candidates(self, host):
        return self._candidates


def make_case(numa_topology=None, pci_stats=None, *, guest=None, devices=None, networks=None, **rest):
    spec = {"numa_topology": guest, "pci_requests": devices}
    return {
        "numa_topology": numa_topology,
        "pci_stats": pci_stats,
        "ratios": [1.0, 1.0],
        "spec": {**spec, "network_metadata": networks} if networks else spec,
        "extra_specs": {},
        "mappings": [{}],
        "pack": False,
        **rest,
    }


def host_of(case, name="host"):
    cpu, ram = case["ratios"]
    texts = {key: case[key] for key in ("numa_topology", "pci_stats")}
    return Host(name, name, name, cpu_allocation_ratio=cpu, ram_allocation_ratio=ram, **texts)


def request_of(case):
    flavor = Flavor(extra_specs=case["extra_specs"])
    return ComputeRequest(flavor, spec=case["spec"], offer=Candidates(case["mappings"]))


def settings_of(case):
    return {hardware.PACK.dest: case["pack"]}


def _verdict(filter_class, case, host):
    plugin = filter_class(settings_of(case))
    return plugin.check(host or host_of(case), plugin.prepare(request_of(case)))


def numa_verdict(case, host=None):
    return _verdict(NUMATopologyFilter, case, host)


def pci_verdict(case, host=None):
    return _verdict(PciPassthroughFilter, case, host)


def candidates_left(case, verdict):
    if isinstance(verdict, Rejection):
        return []
    if verdict is None or verdict.candidates is None:
        return list(range(len(case["mappings"])))
    return sorted(verdict.candidates)


def consumed(case, host=None, candidate=0):
    chosen = {"mappings": case["mappings"][candidate]}
    return hardware.consume(host or host_of(case), request_of(case), chosen, settings_of(case))


def usage(host):
    remaining = hardware.hardware_of(host)
    cells = [
        {
            "memory": cell.memory_used_mb,
            "shared": cell.shared_used,
            "free_threads": [core.free for core in cell.cores],
            "free_pages": [[pages.size_kb, pages.free] for pages in cell.pages],
        }
        for cell in remaining.cells
    ]
    return {"cells": cells, "pools": [[pool.cell, pool.free] for pool in remaining.pools]}
