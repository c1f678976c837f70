"""Read a JSON list of cases and print stock's result for each. This runs in Nova's environment."""

import copy
import itertools
import json
import logging
import sys
import time

import nova.conf
from nova import exception, objects

objects.register_all()

from nova.objects import pci_device_pool  # noqa: E402
from nova.pci.stats import PciDeviceStats  # noqa: E402
from nova.scheduler.filters.numa_topology_filter import NUMATopologyFilter  # noqa: E402
from nova.scheduler.filters.pci_passthrough_filter import PciPassthroughFilter  # noqa: E402
from nova.scheduler.host_manager import HostState  # noqa: E402
from nova.scheduler.weights.pci import PCIWeigher  # noqa: E402
from nova.virt import hardware  # noqa: E402

from_primitive = objects.base.NovaObject.obj_from_primitive


def host_of(case):
    host = HostState("host", "node", None)
    if text := case["numa_topology"]:
        text = text if "nova_object.name" in text else objects.NUMATopology.from_legacy_object(text)
        host.numa_topology = objects.NUMATopology.obj_from_db_obj(text)
    host.pci_stats = PciDeviceStats(host.numa_topology, pci_device_pool.from_pci_stats(case["pci_stats"]))
    host.cpu_allocation_ratio, host.ram_allocation_ratio = case["ratios"]
    host.allocation_candidates = [
        {"mappings": mapping, "index": i} for i, mapping in enumerate(case["mappings"])
    ]
    return host


def spec_of(case):
    return objects.RequestSpec(
        instance_uuid="00000000-0000-4000-8000-000000000000",
        flavor=objects.Flavor(
            extra_specs=case["extra_specs"], root_gb=1, ephemeral_gb=0, memory_mb=1, vcpus=1
        ),
        image=objects.ImageMeta(properties=objects.ImageMetaProps()),
        **{name: value and from_primitive(value) for name, value in case["spec"].items()},
    )


def candidates_left(stock_filter, host, spec):
    return [c["index"] for c in host.allocation_candidates] if stock_filter.host_passes(host, spec) else []


def fits_cell(spec, limits, index, host_cell):
    """Run stock's check of one cell on a fresh copy, so that no state carries over from another cell."""
    reserved = int(spec.numa_topology.emulator_threads_isolated and index == 0)
    try:
        return hardware._numa_fit_instance_cell(
            host_cell, spec.numa_topology.cells[index].obj_clone(), limits, reserved
        )
    except exception.MemoryPageSizeNotSupported:
        return None


def really_fits(host, spec, mapping):
    """Run stock's own checks on every permutation, without the cache that its search keeps."""
    limits, cells, count = host.limits["numa_topology"], host.numa_topology.cells, len(spec.numa_topology)
    fits = {(i, cell.id): fits_cell(spec, limits, i, cell) for i in range(count) for cell in cells}
    networks = limits.network_metadata if "network_metadata" in limits else None
    requests = spec.pci_requests.requests if spec.pci_requests else []
    return any(
        all(fits[i, cell.id] for i, cell in enumerate(chosen))
        and hardware._numa_cells_support_network_metadata(host.numa_topology, chosen, networks)
        and (not requests or host.pci_stats.support_requests(requests, mapping, chosen))
        for chosen in itertools.permutations(cells, count)
    )


def usage(host):
    cells = [
        {
            "memory": cell.memory_usage,
            "shared": cell.cpu_usage,
            "free_threads": [len(core) for core in cell.free_siblings],
            "free_pages": sorted([pages.size_kb, pages.free] for pages in cell.mempages),
        }
        for cell in (host.numa_topology.cells if host.numa_topology else [])
    ]
    return {"cells": cells, "pools": [[p["numa_node"], p["count"]] for p in host.pci_stats.pools]}


def consumed(host, spec, mapping):
    """Return the usage after stock consumes the request, or None if it fails or uses a cell that is full."""
    before, wanted = copy.copy(host), spec.obj_clone()
    spec.get_request_group_mapping = lambda: mapping
    try:
        host._locked_consume_from_request(spec)
        for index, cell in enumerate(spec.numa_topology.cells if spec.numa_topology else []):
            (host_cell,) = (other for other in before.numa_topology.cells if other.id == cell.id)
            unfinished = len(cell.cpu_pinning or {}) < len(cell.pcpuset) or (cell.pagesize or 0) < 0
            if unfinished or not fits_cell(wanted, host.limits["numa_topology"], index, host_cell):
                return None
        return usage(host)
    except (exception.CPUPinningInvalid, exception.CPUPinningUnknown, NotImplementedError):
        return None


def soundly_passes(case, spec, mapping):
    """Return the host if the filter passes it on this one candidate and the guest really fits."""
    host = host_of({**case, "mappings": [mapping]})
    if not NUMATopologyFilter().host_passes(host, spec):
        return None
    return host if not host.limits or really_fits(host, spec, mapping) else None


def answer(case):
    nova.conf.CONF.set_override("packing_host_numa_cells_allocation_strategy", case["pack"], "compute")
    spec, host = spec_of(case), host_of(case)
    started = time.process_time()
    result = {"numa": candidates_left(NUMATopologyFilter(), host, spec)}
    if case.get("timed"):
        return {**result, "seconds": time.process_time() - started}
    result["weight"] = PCIWeigher()._weigh_object(host, spec)
    result["pci"] = candidates_left(PciPassthroughFilter(), host_of(case), spec)
    by_mapping = {}
    for mapping in case["mappings"]:
        if (key := str(mapping)) not in by_mapping:
            by_mapping[key] = soundly_passes(case, spec, mapping)
    passed = {i: host for i, mapping in enumerate(case["mappings"]) if (host := by_mapping[str(mapping)])}
    result["sound"] = list(passed)
    if passed and (limits := passed[min(passed)].limits.get("numa_topology")):
        result["limits"] = limits.obj_to_primitive()
    if both := [index for index in passed if index in result["pci"]]:
        result["after"] = consumed(passed[both[0]], spec, case["mappings"][both[0]])
    return result


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    nova.conf.CONF([], default_config_files=[], default_config_dirs=[])
    json.dump([answer(case) for case in json.load(sys.stdin)], sys.stdout, default=sorted)
