"""Gather all that one decision needs from outside. This blocks, so it runs on the request's own thread."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from schedsvc.compute.host import CELL, Host
from schedsvc.compute.nova_objects import SERVICE_VERSION
from schedsvc.compute.query import prefilters
from schedsvc.compute.query.model import Query
from schedsvc.compute.query.prefilters import Networking, PrefilterContext
from schedsvc.compute.refusal import Refusal
from schedsvc.compute.request import DOMAIN_HINT, ComputeFact, ComputeFacts, ComputeRequest
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.filtering import Funnel
from schedsvc.engine.text import plain
from schedsvc.nova.clients import NovaClients
from schedsvc.nova.db.aggregates import Aggregates
from schedsvc.nova.db.cell_reads import CellReads
from schedsvc.nova.db.cells import Cell
from schedsvc.nova.db.servers import Server
from schedsvc.nova.placement.candidates import AllocationCandidates
from schedsvc.nova.placement.client import Refused
from schedsvc.nova.placement.inventories import EVERY_HOST_HAS
from schedsvc.nova.placement.offers import PlacementOffer, Source
from schedsvc.nova.request import Call
from schedsvc.nova.scheduling import no_valid_host
from schedsvc.nova.settings import Settings
from schedsvc.service.plugin_lookups import PluginLookups
from schedsvc.service.waiting import blocking

# Several request groups multiply a host's candidates, so those queries are limited, but generously.
_CANDIDATES_PER_HOST = 32
_HINTS_NAMING_HOSTS = ("group", "same_host", "different_host", DOMAIN_HINT)
_NO_SUCH_HOST = "no_such_host"


@dataclass(frozen=True, slots=True)
class GatheredFacts:
    request: ComputeRequest
    """The request with its facts, though not yet those of work in flight."""
    cells: Sequence[Cell]
    left_out: Mapping[str, Rejection]
    """By cell id, why its hosts cannot be used."""
    aggregates: Aggregates
    sources: Sequence[Source]
    """The allocation candidates. A rebuild has none."""
    servers: Mapping[str, Server]
    """The group's members and the hinted servers."""
    servers_read_at: float

    def check_for_candidates(self) -> None:
        if self.sources and not any(response.size for _, response in self.sources):
            raise Refusal.by_no_candidates(self.sources[0][0])

    def admit(self, offer: PlacementOffer | None, funnel: Funnel[Host]) -> None:
        """Drop the hosts of the cells that are left out, and those that Placement does not offer."""
        if (left_out := self.left_out) and (hosts := funnel.hosts):
            numbers = {cell: number for number, cell in enumerate(left_out, 1)}
            cell_numbers = hosts.looked_up(CELL, numbers).astype(np.intp)
            funnel.drop("Cell", cell_numbers, lambda index: left_out[hosts[index].cell])
        if offer is not None:
            offer.admit(funnel)


class Gatherer:
    """Gathers one call's facts. What cannot change within the call is looked up once."""

    def __init__(
        self, clients: NovaClients, settings: Settings, call: Call, reads: CellReads | None = None
    ) -> None:
        self._clients = clients
        self._settings = settings
        self._call = call
        self._reads = reads or CellReads()
        self._networking: Networking | None = None
        self._lookups = PluginLookups()

    def gather(self, since: float) -> GatheredFacts:
        """Use state read at `since` or later. Aggregates and servers are always as new as the request."""
        clients, call, reads = self._clients, self._call, self._reads
        aggregates = clients.aggregates.since(max(since, call.message.arrived))
        clients.cells.mappings.since(since).result()
        cells = clients.cells.all()
        eligible = self._eligible(cells)
        if len(eligible) == 1:
            reads.needed.add(eligible[0].uuid)
        reads.ask_skipped_again()
        unlisted = self._list_nodes_unless_slow(eligible, since)
        queries = [] if call.request.is_rebuild else self.queries(cells, aggregates.result())
        host_count = sum(len(cell.nodes) for cell in cells)
        sources = [(query, self._candidates(query, since, host_count)) for query in queries]
        if unlisted and any(response.size for _, response in sources):
            reads.list_nodes(unlisted, since)
        reachable = [cell for cell in eligible if cell not in reads.failures]
        request = replace(call.request, gathered=self._run_lookups(reachable))
        facts, read_at = self._facts(eligible), time.monotonic()
        if request.group is not None:
            members = request.group.members | clients.servers.members(request.group.uuid)
            request = replace(request, group=replace(request.group, members=members))
        of_group = {*request.group.members, *call.servers} if request.group else set()
        servers = clients.servers.look_up(request.hinted_servers | of_group, reads)
        whereabouts = {uuid: server.hosts for uuid, server in servers.items() if server.hosts}
        facts = replace(facts, whereabouts=whereabouts, aggregates=aggregates.result().by_host)
        request = replace(request, facts=facts)
        if unlocated := self._unlocated_peers(request, servers):
            if reads.need_skipped(cells):
                return self.gather(since)
            _check_affinity_is_known(request, unlocated)
        # After every read: whatever a cell failed to tell is about its own hosts, so those are left out.
        left_out = self._left_out(cells)
        return GatheredFacts(request, cells, left_out, aggregates.result(), sources, servers, read_at)

    def _list_nodes_unless_slow(self, cells: list[Cell], since: float) -> list[Cell]:
        """Return the large cells whose new listing can wait: without candidates, a call needs no hosts."""
        call, reads = self._call, self._reads
        can_wait = not (call.request.is_rebuild or _names_a_host(call.request))
        cached_since = call.message.arrived - self._settings.max_age
        later = [c for c in cells if can_wait and c.is_large and cached_since <= c.listing.began < since]
        reads.list_nodes([cell for cell in cells if cell not in later], since)
        if later:
            # The query depends on them.
            reads.ask(later, lambda cell: cell.ask(cell.nodes.read_versions))
        return later

    def wait_for_skipped_cells(self, refusal: Refusal) -> bool:
        """Make the next `gather` wait for skipped cells that might change this refusal, if there are any."""
        about_hosts = refusal.record is not None or refusal.code == _NO_SUCH_HOST
        return about_hosts and self._reads.need_skipped(self._eligible(self._clients.cells.all()))

    def _unlocated_peers(self, request: ComputeRequest, servers: Mapping[str, Server]) -> list[str]:
        """Return the servers that this one should be beside, and whose cell may not have answered."""
        peers = set(request.hints.get("same_host", ()))
        if request.group is not None and request.group.policy in ("affinity", "soft-affinity"):
            peers |= request.group.members - {*self._call.servers}
        return sorted(
            uuid for uuid in peers & servers.keys() if servers[uuid].unsure and not servers[uuid].gone
        )

    def _ineligible(self, cell: Cell) -> Rejection | None:
        destination = self._call.request.destination
        only = None if destination.allow_cross_cell_move else destination.cell
        if only is not None:
            return None if cell.uuid == only else Rejection("in_another_cell", cell.name)
        return Rejection("cell_disabled", cell.name) if cell.disabled else None

    def _eligible(self, cells: list[Cell]) -> list[Cell]:
        return [cell for cell in cells if self._ineligible(cell) is None]

    def _left_out(self, cells: list[Cell]) -> dict[str, Rejection]:
        unreachable = {
            cell.uuid: Rejection("cell_unreachable", cell.name, found=why)
            for cell, why in self._reads.failures.items()
        }
        return unreachable | {cell.uuid: why for cell in cells if (why := self._ineligible(cell)) is not None}

    def queries(self, cells: list[Cell], aggregates: Aggregates) -> list[Query]:
        call, switches = self._call, self._settings.switches
        if self._networking is None:
            routed = switches.query_placement_for_routed_network_aggregates
            self._networking = self._clients.neutron.networking(call, routed)
        oldest = min(filter(None, (cell.nodes.oldest_version for cell in cells)), default=0)
        version = max((cell.nodes.newest_version for cell in cells), default=0) or SERVICE_VERSION
        node = self._named_node(cells)
        context = PrefilterContext(
            aggregates.all, oldest, self._networking, node, version, self._any_host_has
        )
        return prefilters.queries(call.request, call.spec, context, switches)

    def _any_host_has(self, trait: str) -> bool:
        try:
            query = f"resources={EVERY_HOST_HAS}:1&required={trait}&limit=1"
            return bool(
                self._clients.placement.candidates(query, self._call.request_id)["allocation_requests"]
            )
        except Refused:
            # This Placement is older than the trait.
            return False

    def _candidates(self, query: Query, since: float, hosts: int) -> AllocationCandidates:
        call, settings = self._call, self._settings
        fresh = since >= call.message.arrived
        if not fresh and (matching := self._clients.providers.matching(query, since)):
            # A newer response exists if the cached providers had no room for this query, but Placement had.
            return self._clients.candidates.newer_than(query, matching.summaries.asked_at) or matching
        get = partial(self._clients.candidates.get, query, since, settings.max_age, req_id=call.request_id)
        limited = query.is_granular and not _wants_particular_hosts(call.request)
        limit = max(settings.least_limit, _CANDIDATES_PER_HOST * hosts) if limited else None
        try:
            if fresh and (empty := self._clients.providers.ask_if_none(query, call.request_id)):
                return empty
            response = get(limit)
            return get(None) if fresh and limit and response.size >= limit else response
        except Refused as error:
            raise no_valid_host.because_of_placement(error, query) from None

    def _named_node(self, cells: list[Cell]) -> str | None:
        request = self._call.request
        wanted = request.destination
        host = wanted.host or next(iter(request.force_hosts), None)
        node = wanted.node or next(iter(request.force_nodes), None)
        if not (host or node):
            return None
        matches = [
            each.uuid
            for cell in cells
            for each in cell.nodes.hosts()
            if (not host or each.host.lower() == host.lower().rstrip())
            and (not node or each.node.lower() == node.lower().rstrip())
        ]
        if not matches:
            named = f"host: {plain(host)} node: {plain(node)}"
            cause = f"no cell has a usable compute node with {named}"
            raise Refusal(cause, code=_NO_SUCH_HOST, tenant_message=f"No such host - {named} ")
        return matches[0] if len(matches) == 1 else None

    def _facts(self, cells: list[Cell]) -> ComputeFacts:
        servers, needs, reads = self._clients.servers, self._settings.policy.needs, self._reads
        image = self._call.request.image
        properties = image.properties if ComputeFact.SHARED_IMAGE_PROPERTIES in needs else {}
        return ComputeFacts(
            residents=servers.residents_of(cells, reads) if ComputeFact.RESIDENTS in needs else {},
            shared_image_properties=servers.shared_image_properties(properties, cells, reads),
        )

    def _run_lookups(self, cells: list[Cell]) -> dict[object, object]:
        def hosts() -> list[str]:
            return sorted({host.host for cell in cells for host in cell.nodes.hosts()})

        return blocking(partial(self._lookups.gathered, self._settings.policy, self._call.request, hosts))


def _names_a_host(request: ComputeRequest) -> bool:
    wanted = request.destination
    return bool(wanted.host or wanted.node or request.force_hosts or request.force_nodes)


def _wants_particular_hosts(request: ComputeRequest) -> bool:
    """Return whether a limit on Placement's candidates could hide the wanted hosts. Nova then sets none."""
    hinted = any(hint in request.hints for hint in _HINTS_NAMING_HOSTS)
    return _names_a_host(request) or request.group is not None or hinted


def _check_affinity_is_known(request: ComputeRequest, unlocated: list[str]) -> None:
    """Refuse if no member's host is known, because the affinity group would then look empty."""
    group = request.group
    if group is None or group.policy != "affinity" or group.hosts:
        return
    members = [uuid for uuid in unlocated if uuid in group.members]
    if members and not request.count_by_host(group.members - {request.server}):
        cause = f"the host of its affinity group is unknown: the cell of member {members[0]} does not answer"
        raise Refusal(cause, code="cell_unreachable")
