"""Rebuild the request that each server was built with. Servers with equal requests share one."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import msgspec

from schedsvc.compute.filters.aggregate import TENANT_KEY
from schedsvc.compute.hardware import hardware_request
from schedsvc.compute.numa.fit import HardwareRequest
from schedsvc.compute.query.model import Query
from schedsvc.compute.request import DOMAIN_HINT, ComputeFacts, ComputeRequest
from schedsvc.snapshot import case_requests, inventory
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.inventory import PlacementQueries
from schedsvc.snapshot.residents import Server

RELATIVE_HINTS = ("same_host", "different_host", DOMAIN_HINT)


@dataclass(frozen=True, eq=False)
class SharedRequest:
    request: ComputeRequest
    """It lacks the server's id, its group and the hints that name other servers."""
    query: Query
    amounts: Mapping[str, int]
    hardware: HardwareRequest | None

    @property
    def devices(self) -> int:
        return sum(device.count for device in self.hardware.devices) if self.hardware else 0


class SharedRequests:
    def __init__(self, sandbox: HostSandbox, flavors: Mapping[str, Mapping[str, object]]) -> None:
        self._sandbox, self._flavors = sandbox, flavors
        self._by_key: dict[Hashable, SharedRequest] = {}
        self._classes = {name for each in sandbox.inventories.by_host.values() for name in each.resources}
        aggregates = sandbox.context.aggregates
        named = (
            value for each in aggregates for k, value in each.metadata.items() if k.startswith(TENANT_KEY)
        )
        self._named_projects = {project.strip().lower() for value in named for project in value.split(",")}
        modules = (type(plugin).__module__ for _, plugin in sandbox.policy.filters)
        self.has_site_filters = not all(module.startswith("schedsvc.compute.") for module in modules)

    def of(self, server: Server, is_new: bool = False) -> SharedRequest:
        """Return the server's request. Raise CaseError if Nova would not accept it."""
        project = server.project_id
        # The built-in filters treat alike all projects that no aggregate names.
        project_matters = self.has_site_filters or (project or "").lower() in self._named_projects
        hints = {
            key: hint for key, hint in (server.scheduler_hints or {}).items() if key not in RELATIVE_HINTS
        }
        details = (
            server.image_properties,
            server.numa_topology,
            server.network_metadata,
            server.pci_requests,
        )
        key = msgspec.json.encode(
            [
                (server.flavor, server.availability_zone, server.disk_format, server.is_bfv, is_new),
                (project_matters and project, hints, server.requested_resources, details),
            ],
            enc_hook=sorted,
        )
        if key not in self._by_key:
            self._by_key[key] = self._build(msgspec.structs.replace(server, scheduler_hints=hints), is_new)
        return self._by_key[key]

    def _build(self, server: Server, is_new: bool) -> SharedRequest:
        sandbox = self._sandbox if is_new else self._sandbox.as_stored()
        request = sandbox.read_as_api(
            case_requests.of_server(server, self._flavors, sandbox.api.pci_in_placement)
        )
        offer = inventory.build_queries(request, sandbox.context, sandbox.switches)
        # Dedicated CPUs have a second query, for clouds whose hosts do not report PCPU.
        queries = offer.queries[-1:] if "PCPU" not in self._classes else offer.queries[:1]
        request = replace(request, offer=PlacementQueries(queries, offer.refusal), facts=ComputeFacts())
        query, hardware = next(iter(queries), Query()), hardware_request(request)
        needs_hardware = hardware.guest.cells or hardware.devices
        return SharedRequest(request, query, inventory.totals(query), hardware if needs_hardware else None)
