from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from schedsvc.compute.filters.base import HostFilter
from schedsvc.compute.hardware import PACK, hardware_of, needs_of, ratios_of
from schedsvc.compute.hardware_filter import HardwareFilter, Wanted
from schedsvc.compute.host import Host
from schedsvc.compute.numa.cells import Cell
from schedsvc.compute.numa.fit import Needs, fit
from schedsvc.compute.numa.room import Ratios
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Accept, Rejection
from schedsvc.engine.reasons import TOO_LARGE, Obstacle, obstacle_of


def _wants_sibling_threads(request: ComputeRequest) -> bool:
    """Flavor and image each count, even where the guest's layout follows only one of them."""
    specs, properties = request.flavor.extra_specs, request.image.properties
    return all(
        value in (specs.get(f"hw:{key}"), properties.get(f"hw_{key}"))
        for key, value in (("cpu_policy", "dedicated"), ("cpu_thread_policy", "require"))
    )


def _limits(ratios: Ratios, network_metadata: object) -> dict[str, Any]:
    """What the compute node holds its own fit to."""
    fields: dict[str, object] = {"cpu_allocation_ratio": ratios.cpu, "ram_allocation_ratio": ratios.ram}
    if network_metadata:
        fields["network_metadata"] = network_metadata
    return {
        "nova_object.name": "NUMATopologyLimits",
        "nova_object.namespace": "nova",
        "nova_object.version": "1.1",
        "nova_object.data": fields,
        "nova_object.changes": list(fields),
    }


@lru_cache(maxsize=64)
def _too_large(cells: tuple[Cell, ...], needs: Needs, ratios: Ratios) -> Rejection | None:
    why = fit(cells, (), needs, ratios, False)
    if isinstance(why, Rejection) and obstacle_of(why.code) is Obstacle.FULL:
        return Rejection(TOO_LARGE, f"even with empty NUMA cells, {why}")
    return None


class _FitsEmptyCells(HostFilter):
    def check(self, host: Host, needs: Needs) -> Rejection | None:
        if isinstance(cells := hardware_of(host).cells, Rejection) or not cells:
            return None
        return _too_large(tuple(cell.emptied() for cell in cells), needs, ratios_of(host))


class NUMATopologyFilter(HardwareFilter):
    """Each guest cell fits a host cell of its own, near the server's networks and devices."""

    option_group = "compute"
    options = (PACK,)

    @staticmethod
    def unreadable(host: Host) -> bool:
        return isinstance(hardware_of(host).cells, Rejection)

    def prepare(self, request: ComputeRequest) -> Wanted | None:
        wanted = Wanted(request, needs_of(request), _wants_sibling_threads(request))
        return wanted if wanted.needs.guest.shapes or wanted.sibling_threads else None

    def check(self, host: Host, wanted: Wanted | None) -> Rejection | Accept | None:
        hardware = hardware_of(host)
        cells = hardware.cells
        if isinstance(cells, Rejection):
            return cells
        if wanted is None:
            return None
        threaded = (core.threads > 1 for cell in cells for core in cell.cores)
        if wanted.sibling_threads and cells and not any(threaded):
            return Rejection("cpus_cannot_be_pinned", "thread policy require")
        if not wanted.needs.guest.shapes:
            return None
        if not cells:
            return Rejection("no_numa_topology")
        ratios, pack = ratios_of(host), self.settings[PACK.dest]
        kept = wanted.narrow(host, lambda needs: hardware.fit(needs, ratios, pack))
        if isinstance(kept, Rejection):
            return kept
        return Accept(kept, {"numa_topology": _limits(ratios, wanted.request.spec.get("network_metadata"))})

    def requirements(self, wanted: Wanted | None) -> Iterator[tuple[HostFilter, object]]:
        yield self, wanted
        if wanted and wanted.needs.guest.shapes:
            # A host does not report the devices that are in use.
            yield _FitsEmptyCells({}), wanted.needs._replace(devices=())
