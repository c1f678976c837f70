"""The sandbox on a live Nova, where the real Placement has its say."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from schedsvc.compute import reading
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.witness import Witness
from schedsvc.insight.clouds import nova_servers
from schedsvc.insight.clouds.base import Unavailable
from schedsvc.insight.hosts import HostSandbox
from schedsvc.insight.inventory import Inventories, Inventory, Stock
from schedsvc.insight.sandbox import Trial, as_entry
from schedsvc.nova import placement, preview, wire
from schedsvc.nova.query.request_spec import ApiSettings
from schedsvc.store.database import utcnow
from schedsvc.store.decisions import Entry

_MOST_AT_ONCE = 8


class LiveHosts(HostSandbox):
    def __init__(
        self, live: preview.Preview, request_of: Callable[[str], dict[str, Any]], api: ApiSettings
    ) -> None:
        chosen = live.settings
        super().__init__(chosen.policy, live.state.census, default_zone=chosen.default_zone, api=api)
        self._live, self._request_of = live, request_of
        self._failures = live.read()
        self.note_surroundings()

    def read(self, given: dict[str, Any], seed: int = 0) -> ComputeRequest:
        if wire.OBJECTS.is_envelope(given.get("flavor")):  # A stored request, which nova-api completed.
            return reading.read_request(wire.OBJECTS.flattened(given), given)
        return self.as_from_the_api(given)

    def recall(self, entry: Entry) -> tuple[ComputeRequest, list[str]]:
        try:
            request = self.read(self._request_of(entry.resource_id or ""))
        except Unavailable:
            return super().recall(entry)
        # Nova stores neither of these in the request spec.
        lost = [f"what is special to a {entry.operation}"] * (entry.operation != "boot")
        return request, lost

    def _try(self, request: ComputeRequest, count: int, witness: Witness | None = None) -> preview.Trial:
        usual = self._live.settings
        self._live.settings = replace(usual, policy=self.policy)
        try:
            return self._live.try_request(request.spec, count, witness)
        finally:
            self._live.settings = usual

    def decide(self, request: ComputeRequest, witness: Witness | None = None) -> Trial:
        tried = self._try(request, 1, witness)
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
            for host in self.census.fleet.hosts()
            if host.cell in disabled
        }
        return {**cells, **closed, **super().absences()}

    def take_stock(self) -> None:
        try:
            self.inventories = Inventories(
                _inventories(self._live.cloud.placement, list(self.census.fleet.hosts()))
            )
        except (placement.Unavailable, placement.Refused) as error:
            raise Unavailable(f"cannot read Placement's inventories: {error}") from None

    def export(self) -> dict[str, Any]:
        answering = [cell for cell in self._live.cloud.cells.all() if cell not in self._failures]
        self.servers, closed = nova_servers.by_node(answering), self.absences()
        exported = zip(self.census.fleet.hosts(), super().export()["hosts"], strict=True)
        return {"hosts": [columns for host, columns in exported if host.name not in closed]}


def _refusal(request: ComputeRequest, tried: preview.Trial) -> Entry | None:
    if (why := tried.refusal) is None:
        return None
    return Entry(
        utcnow(), "try", None, None, request.summary(), None, str(why), why.record, why.code, tried.hints
    )


def _summary(client: placement.Placement, provider: str) -> dict[str, Any]:
    """In the form that allocation candidates come with."""
    used = client.get(f"/resource_providers/{provider}/usages")["usages"]
    resources = {
        name: {
            "capacity": int((each["total"] - each["reserved"]) * each["allocation_ratio"]),
            "used": used.get(name, 0),
        }
        for name, each in client.get(f"/resource_providers/{provider}/inventories")["inventories"].items()
    }
    return {"resources": resources, "traits": client.of_provider(provider, "traits") or ()}


def _total(host: Host, tree: Iterable[Mapping[str, Any]]) -> Inventory:
    # A summary lacks max_unit. Nova sets it to the host's physical size.
    physical = {"VCPU": host.vcpus, "MEMORY_MB": host.memory_mb, "DISK_GB": host.local_gb}
    resources, traits = dict[str, Stock](), set[str]()
    for summary in tree:
        traits.update(summary["traits"])
        for name, figures in summary["resources"].items():
            stock = resources.setdefault(name, Stock(0, 0))
            stock.capacity, stock.used = stock.capacity + figures["capacity"], stock.used + figures["used"]
            stock.max_unit = physical.get(name) or stock.max_unit
    return Inventory(resources, frozenset(traits))


def _inventories(client: placement.Placement, hosts: list[Host]) -> dict[str, Inventory]:
    """One question covers every host that has any memory left. The others take three each."""
    trees: dict[str, list[str]] = {host.uuid: [] for host in hosts}
    for provider in client.get("/resource_providers")["resource_providers"]:
        trees.get(provider["root_provider_uuid"], []).append(provider["uuid"])
    summaries = client.candidates("resources=MEMORY_MB:1")["provider_summaries"]
    missing = [provider for tree in trees.values() for provider in tree if provider not in summaries]
    with ThreadPoolExecutor(_MOST_AT_ONCE) as threads:
        summaries.update(zip(missing, threads.map(partial(_summary, client), missing), strict=True))
    return {host.name: _total(host, map(summaries.get, trees[host.uuid])) for host in hosts}
