"""The sandbox on a live Nova, which asks the real Placement for allocation candidates."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from schedsvc.compute import reading
from schedsvc.compute.host import Host
from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.compute.query.demands import SHARING, Tree
from schedsvc.compute.query.request_spec import ApiSettings
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.trace import DecisionTrace
from schedsvc.insight.inspector import Unavailable, live_environment
from schedsvc.nova.db import reads
from schedsvc.nova.inspector import dry_run, servers
from schedsvc.nova.inspector.server_entries import with_allocations
from schedsvc.nova.placement import client, inventories
from schedsvc.nova.placement.inventories import ProviderTrees
from schedsvc.snapshot.hosts import HostSandbox, unreachable_cell_warnings
from schedsvc.snapshot.inventory import Inventories, Inventory, ResourceUsage
from schedsvc.snapshot.sandbox import DryRunResult


class LiveHostSandbox(HostSandbox):
    def __init__(
        self, live: dry_run.DryRunner, request_spec_of: Callable[[str], dict[str, object]], api: ApiSettings
    ) -> None:
        super().__init__(live.settings.policy, live.state.host_cache, live_environment(), api=api)
        self.default_zone = live.settings.default_zone
        self._live, self._request_spec_of = live, request_spec_of
        self._failures = live.read()
        self._trees: dict[str, Tree] = {}
        self.record_context()

    def read(self, document: Mapping[str, object], seed: int = 0) -> ComputeRequest:
        if OBJECTS.is_envelope(document.get("flavor")):  # A stored request, which nova-api completed.
            return reading.read_request(OBJECTS.flattened(document), document)
        return self.read_as_api(document)

    def request_from_entry(self, entry: Entry) -> tuple[ComputeRequest, list[str]]:
        try:
            request = self.read(self._request_spec_of(entry.resource_id or ""))
        except Unavailable:
            return super().request_from_entry(entry)
        # The stored request spec lacks what a move or rebuild adds to it.
        return request, [f"what is special to a {entry.operation}"] * (entry.operation != "boot")

    def _refusal(self, request: ComputeRequest, result: dry_run.LiveResult) -> Entry | None:
        if (why := result.refusal) is None:
            return None
        now, summary = self.environment.now, request.summary()
        return Entry(now, "try", None, None, summary, None, str(why), why.record, why.code, result.hints)

    def decide(self, request: ComputeRequest, trace: DecisionTrace | None = None) -> DryRunResult:
        result = self._live.try_request(request.spec, 1, trace)
        if refusal := self._refusal(request, result):
            return DryRunResult(refusal)
        assert result.choices is not None
        passing = (host.name for host in result.choices.passing)
        return self._result(request.summary(), result.choices.picks[0].record, passing)

    def place_many(
        self, request: ComputeRequest, count: int, tick: Callable[[], object] = int
    ) -> tuple[list[str], Entry | None]:
        """Decide one request for `count` servers, as a multi-create would."""
        result = self._live.try_request(request.spec, count)
        picks = result.choices.picks if result.choices else ()
        return [pick.chosen.host.name for pick in picks], self._refusal(request, result)

    def caveats(self, request: ComputeRequest) -> list[str]:
        return self.api_caveats(request)

    def excluded(self) -> Mapping[str, Rejection]:
        failed = {f"cell {c.name}": Rejection("cell_unreachable", why) for c, why in self._failures.items()}
        cells = self._live.clients.cells.all()
        disabled = {cell.uuid: Rejection("cell_disabled", cell.name) for cell in cells if cell.disabled}
        in_disabled = {host.name: disabled[host.cell] for host in self.hosts() if host.cell in disabled}
        return {**failed, **in_disabled, **super().excluded()}

    def all_hosts(self) -> list[Host]:
        """Leave out the hosts of a cell that failed, which would otherwise look empty."""
        failed = {cell.uuid for cell in self._failures}
        return [host for host in super().all_hosts() if host.cell not in failed]

    def load_inventories(self) -> None:
        with _reading_placement("inventories"):
            trees = ProviderTrees(self._live.clients.placement, most_read_singly=math.inf)
            self._trees = {host.name: trees.of(host) or () for host in self.all_hosts()}
        self.inventories = Inventories({h.name: _summed(h, self._trees[h.name]) for h in self.all_hosts()})

    def load_residents(self, flavors_or_types: Mapping[str, Mapping[str, object]]) -> list[str]:
        clients = self._live.clients
        answering = [cell for cell in clients.cells.all() if cell not in self._failures]
        found = servers.read(clients.api, answering, flavors_or_types)
        providers = {provider.uuid: provider for tree in self._trees.values() for provider in tree}
        with _reading_placement("allocations"):
            held = inventories.allocations_by_consumer(clients.placement, providers.values())
        self.servers = {
            name: {
                key: with_allocations(server, held.get(key, {}), providers) for key, server in on_host.items()
            }
            for name, on_host in found.by_host.items()
        }
        on_hosts = {server_id for on_host in self.servers.values() for server_id in on_host}
        self.groups = reads.read(clients.api, partial(servers.groups, on_hosts))
        failed_reads = unreachable_cell_warnings(self.excluded())
        if unreadable := found.unreadable:
            failed_reads.append(
                f"The records of {len(unreadable):,} of the servers could not be read, so no plan moves "
                f"them. The first is {unreadable[0]}."
            )
        return failed_reads


@contextmanager
def _reading_placement(what: str) -> Iterator[None]:
    try:
        yield
    except (client.Unavailable, client.Refused) as error:
        raise Unavailable(f"cannot read Placement's {what}: {error}") from None


def _summed(host: Host, tree: Tree) -> Inventory:
    """Sum the host's own providers. Sharing providers are skipped, so a shared disk is not counted twice."""
    resources, traits = dict[str, ResourceUsage](), set[str]()
    for provider in tree:
        if provider.uuid != host.uuid and SHARING in provider.traits:
            continue
        traits |= provider.traits
        for name, supply in provider.resources.items():
            usage = resources.setdefault(name, ResourceUsage(0, 0))
            usage.capacity, usage.used = usage.capacity + supply.capacity, usage.used + supply.used
            if provider.uuid == host.uuid:
                usage.max_unit = min(usage.max_unit, supply.max_unit)
    return Inventory(resources, frozenset(traits), tree if len(tree) > 1 else ())
