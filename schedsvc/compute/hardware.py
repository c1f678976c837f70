"""A host's NUMA cells and PCI devices, less what the servers in flight will use of them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar, cast

from oslo_config import cfg

from schedsvc.compute.hardware_fields import PARSE_ERRORS
from schedsvc.compute.host import Host
from schedsvc.compute.numa import affinity
from schedsvc.compute.numa.cell_fit import Ratios, consume_cell
from schedsvc.compute.numa.cells import HostCell, read_cells, read_networks
from schedsvc.compute.numa.compute_search import CellMapping
from schedsvc.compute.numa.fit import HardwareRequest, fit
from schedsvc.compute.numa.guest import read_guest
from schedsvc.compute.pci.assignment import assign
from schedsvc.compute.pci.pools import DevicePool, read_pools
from schedsvc.compute.pci.requests import read_requests
from schedsvc.compute.request import Candidate, ComputeRequest
from schedsvc.engine.contracts import InvalidRequest, Rejection
from schedsvc.engine.text import describe

T = TypeVar("T")

PACK = cfg.BoolOpt(
    "packing_host_numa_cells_allocation_strategy",
    default=False,
    help="Whether compute nodes fill one NUMA cell before the next, instead of spreading guests over them.",
)
OPTIONS: dict[str, list[cfg.Opt]] = {"compute": [PACK]}

_MAX_CACHED_RESULTS = 16


def _read(read: Callable[[str | None], T], text: str | None, code: str) -> T | Rejection:
    try:
        return read(text)
    except PARSE_ERRORS as error:
        return Rejection(code, describe(error))


class Hardware:
    """A host's cells and device pools, parsed on first use. They never change, so fits are cached."""

    def __init__(self, numa_topology: str | None, pci_stats: str | None) -> None:
        self.columns = (numa_topology, pci_stats)
        self.in_flight: tuple[tuple[Mapping[str, object], Candidate], ...] = ()
        """The request spec and allocation candidate of each server that has been subtracted."""
        self._results: dict[Hashable, object] = {}

    @cached_property
    def cells(self) -> Sequence[HostCell] | Rejection:
        return _read(read_cells, self.columns[0], "bad_numa_topology")

    @cached_property
    def pools(self) -> Sequence[DevicePool] | Rejection:
        return _read(read_pools, self.columns[1], "bad_pci_stats")

    def _cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        if (result := self._results.get(key)) is None:
            if len(self._results) >= _MAX_CACHED_RESULTS:
                self._results.clear()
            result = self._results[key] = compute()
        return cast("T", result)

    def fit(self, requested: HardwareRequest, ratios: Ratios | None, pack: bool) -> CellMapping | Rejection:
        cells, pools = self.cells, self.pools
        if isinstance(cells, Rejection):
            return cells
        if isinstance(pools, Rejection):
            return pools
        return self._cached((requested, ratios, pack), lambda: fit(cells, pools, requested, ratios, pack))

    def assign_devices(self, requested: HardwareRequest) -> Sequence[DevicePool] | Rejection:
        """Return the pools that remain after the PCI requests, ignoring NUMA affinity."""
        if isinstance(pools := self.pools, Rejection):
            return pools
        return self._cached(requested.devices, lambda: assign(pools, requested.devices))

    def after_consuming(self, requested: HardwareRequest, ratios: Ratios, pack: bool) -> "Hardware":
        """Subtract a server. Its devices count even if its cells do not fit, as with no NUMA filter."""
        remaining, locality = Hardware(*self.columns), None
        remaining.cells, remaining.pools = self.cells, self.pools
        if requested.guest.cells and not isinstance(self.cells, Rejection):
            mapping = self.fit(requested, ratios, pack)
            if isinstance(mapping, Rejection):
                mapping = self.fit(requested, None, pack)
            if not isinstance(mapping, Rejection):
                changed = {cell.id: consume_cell(cell, guest_cell) for cell, guest_cell in mapping}
                remaining.cells = [changed.get(cell.id, cell) for cell in self.cells]
                locality = affinity.locality_of(self.cells, list(changed.values()))
        if not isinstance(self.pools, Rejection):
            pools = assign(self.pools, requested.devices, locality)
            remaining.pools = self.pools if isinstance(pools, Rejection) else pools
        return remaining


# This avoids parsing the JSON again when a host's new report changes only other columns.
_parsed_by_host: dict[str, Hardware] = {}


def hardware_of(host: Host) -> Hardware:
    if isinstance(host.hardware, Hardware):
        return host.hardware
    cached = _parsed_by_host.get(host.name)
    if cached is None or cached.columns != (host.numa_topology, host.pci_stats):
        cached = _parsed_by_host[host.name] = Hardware(host.numa_topology, host.pci_stats)
    return cached


def ratios_of(host: Host) -> Ratios:
    return Ratios(host.cpu_allocation_ratio, host.ram_allocation_ratio)


def hardware_request(request: ComputeRequest) -> HardwareRequest:
    def read(field: str, reader: Callable[[object], T]) -> T:
        try:
            return reader(request.spec.get(field))
        except PARSE_ERRORS as error:
            raise InvalidRequest(f"{field} cannot be read: {describe(error)}") from None

    return HardwareRequest(
        read("numa_topology", read_guest),
        read("network_metadata", read_networks),
        read("pci_requests", read_requests),
    )


def with_candidate(requested: HardwareRequest, candidate: Candidate) -> HardwareRequest:
    """Return the request with its devices restricted to those of the allocation candidate."""
    if not (requested.devices and (mappings := candidate.get("mappings"))):
        return requested
    return requested._replace(devices=tuple(device.allocated(mappings) for device in requested.devices))


def consume(
    host: Host, request: ComputeRequest, candidate: Candidate, settings: Mapping[str, object]
) -> Host:
    """Subtract a server's CPUs, pages and devices from the host, skipping what is invalid or cannot fit."""
    if not (request.spec.get("numa_topology") or request.spec.get("pci_requests")):
        return host
    try:
        requested = with_candidate(hardware_request(request), candidate)
    except PARSE_ERRORS:
        return host
    if not (requested.guest.cells or requested.devices):
        return host
    before = hardware_of(host)
    remaining = before.after_consuming(requested, ratios_of(host), bool(settings.get(PACK.dest)))
    remaining.in_flight = (*before.in_flight, (request.spec, candidate))
    return replace(host, hardware=remaining)
