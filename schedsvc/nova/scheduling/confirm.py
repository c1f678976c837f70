"""Check a choice that was ranked on older state. A claim checks capacity, and nothing else."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from operator import attrgetter

from schedsvc.compute.host import Host
from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.compute.selector import HostChoices, Option
from schedsvc.engine.envelopes import Envelope
from schedsvc.nova.clients import NovaClients
from schedsvc.nova.db.cell_reads import CellReads
from schedsvc.nova.db.cells import Cell
from schedsvc.nova.placement.offers import PlacementOffer
from schedsvc.nova.placement.providers import Offered
from schedsvc.nova.request import Call
from schedsvc.nova.scheduling.gather import GatheredFacts

# What filters read from a host's rows, apart from its usage, which reservations keep up to date.
_PROPERTIES = attrgetter(
    "uuid", "service", "hypervisor_type", "hypervisor_version", "cpu_info", "supported_instances", "host_ip"
)


def _in_reply(plan: HostChoices) -> list[Option]:
    """The conductor uses an alternate without asking again, so those must be as legal as the chosen hosts."""
    alternates = {option.host.name: option for pick in plan.picks for option in pick.alternates}
    return [*(pick.chosen for pick in plan.picks), *alternates.values()]


def hosts_hold(cloud: NovaClients, call: Call, plan: HostChoices, reads: CellReads) -> bool:
    """Read the rows of all the hosts in the reply again, and see that nothing that matters has changed."""
    by_cell: defaultdict[Cell, dict[str, Host]] = defaultdict(dict)
    for option in _in_reply(plan):
        if (cell := cloud.cells.by_uuid.get(option.host.cell)) is None:
            return False
        by_cell[cell][option.host.name] = option.host
    behind = [cell for cell in by_cell if cell.listing.began < call.message.arrived]
    if len(reads.ask(behind, lambda cell: cell.ask(partial(cell.nodes.read, names=by_cell[cell])))) < len(
        behind
    ):
        return False
    fits_hardware = bool(
        call.spec.get("numa_topology") or (call.spec.get("pci_requests") or {}).get("requests")
    )
    for cell, hosts in by_cell.items():
        for name, planned in hosts.items():
            node = cell.nodes.get(name)
            if (
                node is None
                or not isinstance(now := node.found, Host)
                or _PROPERTIES(now) != _PROPERTIES(planned)
            ):
                return False
            if fits_hardware and (now.numa_topology, now.pci_stats) != (
                planned.numa_topology,
                planned.pci_stats,
            ):
                return False
    return True


def from_older_answers(call: Call, plan: HostChoices, offer: PlacementOffer) -> list[Offered]:
    """The hosts in the reply whose providers may have changed before the call was made."""
    older, hosts = [], plan.picks[0].record.considered
    for option in _in_reply(plan):
        wanted, answer = offer.source_of(option.host, option.candidate)
        if answer.asked_at < call.message.arrived:
            older.append(Offered(option.host.uuid, option.candidate, wanted, answer, hosts, call.request_id))
    return older


def uses_older_fallback(older: Sequence[Offered], offer: PlacementOffer) -> bool:
    """Dedicated CPUs are claimed as VCPU only on a host that is known to have no PCPU now."""
    return any(offer.is_fallback(each.wanted) for each in older)


def still_suit(survey: GatheredFacts, selections: Sequence[Sequence[Envelope]]) -> bool:
    """For hosts that an earlier delivery chose, and may have died before confirming."""
    usable = (cell for cell in survey.cells if cell.uuid not in survey.left_out)
    nodes = {host.uuid: host for cell in usable for host in cell.nodes.hosts()}
    offer = PlacementOffer(survey.sources, set(), count_others=False)
    for selection in (OBJECTS.fields(each) for listed in selections for each in listed):
        host = nodes.get(selection["compute_node_uuid"])
        if host is None or not host.service.up or host.service.disabled:
            return False
        if json.loads(selection["allocation_request"]) not in offer.candidates(host):
            return False
    return True
