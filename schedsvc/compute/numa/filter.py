from collections.abc import Iterator
from functools import lru_cache

from schedsvc.compute.filters.base import HostFilter
from schedsvc.compute.hardware import PACK, hardware_of, hardware_request, ratios_of
from schedsvc.compute.hardware_filter import HardwareFilter, PreparedRequest
from schedsvc.compute.host import Host
from schedsvc.compute.numa.cell_fit import Ratios
from schedsvc.compute.numa.cells import HostCell
from schedsvc.compute.numa.fit import HardwareRequest, fit
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Accept, Rejection
from schedsvc.engine.reasons import TOO_LARGE, Obstacle, obstacle_of


def _wants_sibling_threads(request: ComputeRequest) -> bool:
    """Return whether the flavor or the image requires siblings, even if the topology follows the other."""
    specs, properties = request.flavor.extra_specs, request.image.properties
    return all(
        value in (specs.get(f"hw:{key}"), properties.get(f"hw_{key}"))
        for key, value in (("cpu_policy", "dedicated"), ("cpu_thread_policy", "require"))
    )


def _limits(ratios: Ratios, network_metadata: object) -> dict[str, object]:
    """Return the NUMATopologyLimits that the compute node applies when it repeats the fit."""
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
def _too_large(cells: tuple[HostCell, ...], requested: HardwareRequest, ratios: Ratios) -> Rejection | None:
    result = fit(cells, (), requested, ratios, False)
    if isinstance(result, Rejection) and obstacle_of(result.code) is Obstacle.FULL:
        return Rejection(TOO_LARGE, f"even with empty NUMA cells, {result}")
    return None


class _FitsEmptyCells(HostFilter):
    def check(self, host: Host, requested: HardwareRequest) -> Rejection | None:
        if isinstance(cells := hardware_of(host).cells, Rejection) or not cells:
            return None
        return _too_large(tuple(cell.emptied() for cell in cells), requested, ratios_of(host))


class NUMATopologyFilter(HardwareFilter):
    """Pass hosts with a separate NUMA cell for each guest cell, near the server's networks and devices."""

    option_group = "compute"
    options = (PACK,)

    @staticmethod
    def has_invalid_data(host: Host) -> bool:
        return isinstance(hardware_of(host).cells, Rejection)

    def prepare(self, request: ComputeRequest) -> PreparedRequest | None:
        prepared = PreparedRequest(request, hardware_request(request), _wants_sibling_threads(request))
        return prepared if prepared.requested.guest.cells or prepared.sibling_threads else None

    def check(self, host: Host, prepared: PreparedRequest | None) -> Rejection | Accept | None:
        hardware = hardware_of(host)
        cells = hardware.cells
        if isinstance(cells, Rejection):
            return cells
        if prepared is None:
            return None
        threaded = (core.threads > 1 for cell in cells for core in cell.cores)
        if prepared.sibling_threads and cells and not any(threaded):
            return Rejection("cpus_cannot_be_pinned", "thread policy require")
        if not prepared.requested.guest.cells:
            return None
        if not cells:
            return Rejection("no_numa_topology")
        ratios, pack = ratios_of(host), self.settings[PACK.dest]
        kept = prepared.filter_candidates(host, lambda requested: hardware.fit(requested, ratios, pack))
        if isinstance(kept, Rejection):
            return kept
        return Accept(kept, {"numa_topology": _limits(ratios, prepared.request.spec.get("network_metadata"))})

    def requirements(self, prepared: PreparedRequest | None) -> Iterator[tuple[HostFilter, object]]:
        yield self, prepared
        if prepared and prepared.requested.guest.cells:
            # Devices are left out, because a host does not report those that are in use.
            yield _FitsEmptyCells({}), prepared.requested._replace(devices=())
