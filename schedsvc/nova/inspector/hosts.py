"""The sandbox on a live Nova, where the real Placement has its say."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from schedsvc.compute import reading
from schedsvc.compute.host import Host
from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.compute.query.request_spec import ApiSettings
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.trace import DecisionTrace
from schedsvc.insight.inspector import Unavailable
from schedsvc.nova.inspector import dry_run, servers
from schedsvc.nova.placement import client
from schedsvc.nova.placement.candidates import SHARING
from schedsvc.nova.placement.inventories import ProviderTrees
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.inventory import Inventories, Inventory, Stock
from schedsvc.snapshot.sandbox import Trial, as_entry
from schedsvc.store.database import utcnow


class LiveHosts(HostSandbox):
    def __init__(
        self, live: dry_run.Preview, request_of: Callable[[str], dict[str, Any]], api: ApiSettings
    ) -> None:
        chosen = live.settings
        super().__init__(chosen.policy, live.state.host_cache, default_zone=chosen.default_zone, api=api)
        self._live, self._request_of = live, request_of
        self._failures = live.read()
        self.note_surroundings()

    def read(self, given: dict[str, Any], seed: int = 0) -> ComputeRequest:
        if OBJECTS.is_envelope(given.get("flavor")):  # A stored request, which nova-api completed.
            return reading.read_request(OBJECTS.flattened(given), given)
        return self.as_from_the_api(given)

    def recall(self, entry: Entry) -> tuple[ComputeRequest, list[str]]:
        try:
            request = self.read(self._request_of(entry.resource_id or ""))
        except Unavailable:
            return super().recall(entry)
        # Nova stores neither of these in the request spec.
        lost = [f"what is special to a {entry.operation}"] * (entry.operation != "boot")
        return request, lost

    def _try(self, request: ComputeRequest, count: int, trace: DecisionTrace | None = None) -> dry_run.Trial:
        usual = self._live.settings
        self._live.settings = replace(usual, policy=self.policy)
        try:
            return self._live.try_request(request.spec, count, trace)
        finally:
            self._live.settings = usual

    def decide(self, request: ComputeRequest, trace: DecisionTrace | None = None) -> Trial:
        tried = self._try(request, 1, trace)
        if refusal := _refusal(request, tried):
            return Trial(refusal)
        assert tried.plan is not None
        entry = as_entry(request.summary(), tried.plan.picks[0].record)
        return Trial(entry, sorted(host.name for host in tried.plan.passing))

    def series(
        self, request: ComputeRequest, count: int, tick: Callable[[], object] = int
    ) -> tuple[list[str], Entry | None]:
        """As one request for that many servers."""
        tried = self._try(request, count)
        return [pick.chosen.host.name for pick in (tried.plan.picks if tried.plan else ())], _refusal(
            request, tried
        )

    def caveats(self, request: ComputeRequest) -> list[str]:
        return self.api_caveats(request)

    def absences(self) -> Mapping[str, Rejection]:
        cells = {
            f"cell {cell.name}": Rejection("cell_unreachable", why) for cell, why in self._failures.items()
        }
        disabled = {cell.uuid: cell.name for cell in self._live.cloud.cells.all() if cell.disabled}
        closed = {
            host.name: Rejection("cell_disabled", disabled[host.cell])
            for host in self.host_cache.fleet.hosts()
            if host.cell in disabled
        }
        return {**cells, **closed, **super().absences()}

    def take_stock(self) -> None:
        try:
            trees = ProviderTrees(self._live.cloud.placement, most_read_singly=math.inf)
            self.inventories = Inventories({h.name: _total(h, trees) for h in self.host_cache.fleet.hosts()})
        except (client.Unavailable, client.Refused) as error:
            raise Unavailable(f"cannot read Placement's inventories: {error}") from None

    def export(self) -> dict[str, Any]:
        answering = [cell for cell in self._live.cloud.cells.all() if cell not in self._failures]
        self.servers, closed = servers.by_node(answering), self.absences()
        exported = zip(self.host_cache.fleet.hosts(), super().export()["hosts"], strict=True)
        return {"hosts": [columns for host, columns in exported if host.name not in closed]}


def _refusal(request: ComputeRequest, tried: dry_run.Trial) -> Entry | None:
    if (why := tried.refusal) is None:
        return None
    return Entry(
        utcnow(), "try", None, None, request.summary(), None, str(why), why.record, why.code, tried.hints
    )


def _total(host: Host, trees: ProviderTrees) -> Inventory:
    """Over the host's own providers, so that a shared disk does not count once for each host."""
    resources, traits = dict[str, Stock](), set[str]()
    for provider in trees.of(host) or ():
        if provider.uuid != host.uuid and SHARING in provider.traits:
            continue
        traits |= provider.traits
        for name, supply in provider.resources.items():
            stock = resources.setdefault(name, Stock(0, 0))
            stock.capacity, stock.used = stock.capacity + supply.capacity, stock.used + supply.used
            if provider.uuid == host.uuid:
                stock.max_unit = min(stock.max_unit, supply.max_unit)
    return Inventory(resources, frozenset(traits))
