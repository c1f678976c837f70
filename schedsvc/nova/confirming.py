"""Check a choice that was ranked on older state. A claim checks capacity, and nothing else."""

from collections import defaultdict
from functools import cache, partial

from schedsvc.compute.host import Host
from schedsvc.compute.planning import Plan
from schedsvc.compute.request import Candidate
from schedsvc.nova.answer import SHARING, Answer
from schedsvc.nova.calls import Call
from schedsvc.nova.cells import Cell, ask_all
from schedsvc.nova.cloud import Cloud
from schedsvc.nova.offers import PlacementOffer
from schedsvc.nova.query.model import UNSUFFIXED, Query


def hosts_hold(cloud: Cloud, call: Call, plan: Plan) -> bool:
    """Read the rows of all the hosts in the reply again, and see that nothing that matters has changed."""
    by_cell: defaultdict[Cell, dict[str, Host]] = defaultdict(dict)
    for pick in plan.picks:
        for option in (pick.chosen, *pick.alternates):
            if (cell := cloud.cells.by_uuid.get(option.host.cell)) is None:
                return False
            by_cell[cell][option.host.name] = option.host
    behind = [cell for cell in by_cell if cell.listing.began < call.message.arrived]
    if ask_all(behind, lambda cell: cell.ask(partial(cell.nodes.read, names=by_cell[cell]))).failures:
        return False
    fits_hardware = bool(
        call.spec.get("numa_topology") or (call.spec.get("pci_requests") or {}).get("requests")
    )
    for cell, hosts in by_cell.items():
        for name, planned in hosts.items():
            node = cell.nodes.get(name)
            if node is None or not isinstance(now := node.found, Host) or now.service != planned.service:
                return False
            if fits_hardware and (now.numa_topology, now.pci_stats) != (
                planned.numa_topology,
                planned.pci_stats,
            ):
                return False
    return True


class _Providers:
    """The providers' traits and aggregates as they are now. What cannot be shown to hold counts as broken."""

    def __init__(self, cloud: Cloud, call: Call) -> None:
        self._read = cache(partial(cloud.placement.of_provider, request_id=call.request_id))

    def _aggregates(self, provider: str) -> frozenset[str]:
        return self._read(provider, "aggregates") or frozenset()

    def hold(self, root: str, candidate: Candidate, wanted: Query, answer: Answer) -> bool:
        mappings = candidate.get("mappings") or {}
        involved = {root, *candidate["allocations"]}.union(*mappings.values())
        for provider in involved:
            traits = self._read(provider, "traits")
            if traits is None or traits & answer.watched_traits != answer.traits(provider):
                return False
        in_tree = {provider for provider in involved if answer.root(provider) == root}
        for provider in involved - in_tree:
            reach = frozenset().union(*map(self._aggregates, in_tree))
            if SHARING not in answer.traits(provider) or reach.isdisjoint(self._aggregates(provider)):
                return False
        for suffix, group in wanted.groups.items():
            for provider in mappings.get(suffix, involved) if group.member_of or group.not_member_of else ():
                own = self._aggregates(provider)
                with_root = own | self._aggregates(root) if provider in in_tree else own
                counted = with_root if suffix == UNSUFFIXED else own
                if any(map(counted.isdisjoint, group.member_of)) or not with_root.isdisjoint(
                    group.not_member_of
                ):
                    return False
        return True


def providers_hold(cloud: Cloud, call: Call, plan: Plan, offer: PlacementOffer) -> bool:
    providers = _Providers(cloud, call)
    for pick in plan.picks:
        host, candidate = pick.chosen.host, pick.chosen.candidate
        wanted, answer = offer.source_of(host, candidate)
        if answer.asked_at < call.message.arrived and not providers.hold(
            host.uuid, candidate, wanted, answer
        ):
            return False
    return True
