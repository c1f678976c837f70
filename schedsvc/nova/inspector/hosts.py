"""The sandbox on a live Nova, which asks the real Placement for allocation candidates."""

import math
from collections.abc import Callable, Mapping

from schedsvc.compute import reading
from schedsvc.compute.host import Host
from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.compute.query.request_spec import ApiSettings
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.trace import DecisionTrace
from schedsvc.insight.inspector import Unavailable, live_environment
from schedsvc.nova.inspector import dry_run, servers
from schedsvc.nova.placement import client
from schedsvc.nova.placement.candidates import SHARING
from schedsvc.nova.placement.inventories import ProviderTrees
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.inventory import Inventories, Inventory, ResourceUsage
from schedsvc.snapshot.sandbox import DryRunResult, ExportedFleet


class LiveHostSandbox(HostSandbox):
    def __init__(
        self, live: dry_run.DryRunner, request_spec_of: Callable[[str], dict[str, object]], api: ApiSettings
    ) -> None:
        super().__init__(live.settings.policy, live.state.host_cache, live_environment(), api=api)
        self.default_zone = live.settings.default_zone
        self._live, self._request_spec_of = live, request_spec_of
        self._failures = live.read()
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

    def load_inventories(self) -> None:
        try:
            trees = ProviderTrees(self._live.clients.placement, most_read_singly=math.inf)
            self.inventories = Inventories({host.name: _summed(host, trees) for host in self.hosts()})
        except (client.Unavailable, client.Refused) as error:
            raise Unavailable(f"cannot read Placement's inventories: {error}") from None

    def export(self) -> ExportedFleet:
        answering = [cell for cell in self._live.clients.cells.all() if cell not in self._failures]
        self.servers, left_out = servers.by_node(answering), self.excluded()
        exported = zip(self.hosts(), super().export()["hosts"], strict=True)
        return {"hosts": [columns for host, columns in exported if host.name not in left_out]}


def _summed(host: Host, trees: ProviderTrees) -> Inventory:
    """Sum the host's own providers. Sharing providers are skipped, so a shared disk is not counted twice."""
    resources, traits = dict[str, ResourceUsage](), set[str]()
    for provider in trees.of(host) or ():
        if provider.uuid != host.uuid and SHARING in provider.traits:
            continue
        traits |= provider.traits
        for name, supply in provider.resources.items():
            usage = resources.setdefault(name, ResourceUsage(0, 0))
            usage.capacity, usage.used = usage.capacity + supply.capacity, usage.used + supply.used
            if provider.uuid == host.uuid:
                usage.max_unit = min(usage.max_unit, supply.max_unit)
    return Inventory(resources, frozenset(traits))
