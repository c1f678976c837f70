"""A host's NUMA cells and PCI devices, and what a server in flight takes of them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar, cast

from oslo_config import cfg

from schedsvc.compute.hardware_fields import UNREADABLE
from schedsvc.compute.host import Host
from schedsvc.compute.numa import affinity
from schedsvc.compute.numa.cells import Cell, read_cells, read_networks
from schedsvc.compute.numa.fit import Needs, fit
from schedsvc.compute.numa.guest import read_guest
from schedsvc.compute.numa.rehearsal import Seats
from schedsvc.compute.numa.room import Ratios, occupied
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

_MOST_REMEMBERED = 16


def _read(read: Callable[[str | None], T], text: str | None, code: str) -> T | Rejection:
    try:
        return read(text)
    except UNREADABLE as error:
        return Rejection(code, describe(error))


class Hardware:
    """What a host reports, read on first use. It never changes, so it can remember its answers."""

    def __init__(self, numa_topology: str | None, pci_stats: str | None) -> None:
        self.texts = (numa_topology, pci_stats)
        self.in_flight: tuple[tuple[Mapping[str, Any], Candidate], ...] = ()
        """The spec and the candidate of each server that has been taken off."""
        self._answers: dict[Hashable, object] = {}

    @cached_property
    def cells(self) -> Sequence[Cell] | Rejection:
        return _read(read_cells, self.texts[0], "bad_numa_topology")

    @cached_property
    def pools(self) -> Sequence[DevicePool] | Rejection:
        return _read(read_pools, self.texts[1], "bad_pci_stats")

    def _remembered(self, question: Hashable, work: Callable[[], T]) -> T:
        if (answer := self._answers.get(question)) is None:
            if len(self._answers) >= _MOST_REMEMBERED:
                self._answers.clear()
            answer = self._answers[question] = work()
        return cast("T", answer)

    def fit(self, needs: Needs, ratios: Ratios | None, pack: bool) -> Seats | Rejection:
        cells, pools = self.cells, self.pools
        if isinstance(cells, Rejection):
            return cells
        if isinstance(pools, Rejection):
            return pools
        return self._remembered((needs, ratios, pack), lambda: fit(cells, pools, needs, ratios, pack))

    def serve(self, needs: Needs) -> Sequence[DevicePool] | Rejection:
        """The devices alone, from any cell."""
        if isinstance(pools := self.pools, Rejection):
            return pools
        return self._remembered(needs.devices, lambda: assign(pools, needs.devices))

    def less(self, needs: Needs, ratios: Ratios, pack: bool) -> "Hardware":
        """Devices are taken even if the cells do not fit, as they are when the NUMA filter is off."""
        left, near = Hardware(*self.texts), None
        left.cells, left.pools = self.cells, self.pools
        if needs.guest.shapes and not isinstance(self.cells, Rejection):
            seats = self.fit(needs, ratios, pack)
            if isinstance(seats, Rejection):
                seats = self.fit(needs, None, pack)
            if not isinstance(seats, Rejection):
                changed = {cell.id: occupied(cell, shape) for cell, shape in seats}
                left.cells = [changed.get(cell.id, cell) for cell in self.cells]
                near = affinity.locality(self.cells, list(changed.values()))
        if not isinstance(self.pools, Rejection):
            pools = assign(self.pools, needs.devices, near)
            left.pools = self.pools if isinstance(pools, Rejection) else pools
        return left


# One entry to a host, so that a report which changes only other figures is not parsed again.
_reported: dict[str, Hardware] = {}


def hardware_of(host: Host) -> Hardware:
    if isinstance(host.hardware, Hardware):
        return host.hardware
    known = _reported.get(host.name)
    if known is None or known.texts != (host.numa_topology, host.pci_stats):
        known = _reported[host.name] = Hardware(host.numa_topology, host.pci_stats)
    return known


def ratios_of(host: Host) -> Ratios:
    return Ratios(host.cpu_allocation_ratio, host.ram_allocation_ratio)


def needs_of(request: ComputeRequest) -> Needs:
    def read(field: str, reader: Callable[[object], T]) -> T:
        try:
            return reader(request.spec.get(field))
        except UNREADABLE as error:
            raise InvalidRequest(f"{field} cannot be read: {describe(error)}") from None

    return Needs(
        read("numa_topology", read_guest),
        read("network_metadata", read_networks),
        read("pci_requests", read_requests),
    )


def with_candidate(needs: Needs, candidate: Candidate) -> Needs:
    """The needs, held to the devices that Placement chose."""
    if not (needs.devices and (mappings := candidate.get("mappings"))):
        return needs
    return needs._replace(devices=tuple(each.allocated(mappings) for each in needs.devices))


def consume(host: Host, request: ComputeRequest, candidate: Candidate, settings: Mapping[str, Any]) -> Host:
    """The host less the server's CPUs, pages and devices. What cannot be read or fitted is not taken."""
    if not (request.spec.get("numa_topology") or request.spec.get("pci_requests")):
        return host
    try:
        needs = with_candidate(needs_of(request), candidate)
    except UNREADABLE:
        return host
    if not (needs.guest.shapes or needs.devices):
        return host
    before = hardware_of(host)
    left = before.less(needs, ratios_of(host), bool(settings.get(PACK.dest)))
    left.in_flight = (*before.in_flight, (request.spec, candidate))
    return replace(host, hardware=left)
