"""Confirm hosts that were chosen on cached state. Placement checks only capacity when it allocates."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from operator import attrgetter

from schedsvc.compute.host import Host
from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.compute.selector import HostChoices, HostOption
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
_HARDWARE = attrgetter("numa_topology", "pci_stats")


def _in_reply(choices: HostChoices) -> list[HostOption]:
    """Return the chosen hosts and the alternates. The conductor uses an alternate without asking again."""
    alternates = {option.host.name: option for pick in choices.picks for option in pick.alternates}
    return [*(pick.chosen for pick in choices.picks), *alternates.values()]


def hosts_are_unchanged(clients: NovaClients, call: Call, choices: HostChoices, reads: CellReads) -> bool:
    """Read the rows of all the hosts in the reply again, and return whether they are unchanged."""
    by_cell: defaultdict[Cell, dict[str, Host]] = defaultdict(dict)
    for option in _in_reply(choices):
        if (cell := clients.cells.by_uuid.get(option.host.cell)) is None:
            return False
        by_cell[cell][option.host.name] = option.host
    behind = [cell for cell in by_cell if cell.listing.began < call.message.arrived]
    answered = reads.ask(behind, lambda cell: cell.ask(partial(cell.nodes.read, names=by_cell[cell])))
    if len(answered) < len(behind):
        return False
    fits_hardware = call.spec.get("numa_topology") or (call.spec.get("pci_requests") or {}).get("requests")
    for cell, hosts in by_cell.items():
        for name, planned in hosts.items():
            now = node.found if (node := cell.nodes.get(name)) else None
            if not isinstance(now, Host) or _PROPERTIES(now) != _PROPERTIES(planned):
                return False
            if fits_hardware and _HARDWARE(now) != _HARDWARE(planned):
                return False
    return True


def from_cached_responses(call: Call, choices: HostChoices, offer: PlacementOffer) -> list[Offered]:
    """Return the hosts in the reply that come from a Placement response older than the call."""
    older, hosts = [], choices.picks[0].record.considered
    for option in _in_reply(choices):
        wanted, response = offer.source_of(option.host, option.candidate)
        if response.summaries.asked_at < call.message.arrived:
            root, arrived = option.host.uuid, call.message.arrived
            older.append(Offered(root, option.candidate, wanted, response, hosts, call.request_id, arrived))
    return older


def uses_older_fallback(older: Sequence[Offered], offer: PlacementOffer) -> bool:
    """Dedicated CPUs are claimed as VCPU only on a host that is known to have no PCPU now."""
    return any(offer.is_fallback(each.wanted) for each in older)


def still_match(facts: GatheredFacts, selections: Sequence[Sequence[Envelope]]) -> bool:
    """Confirm the hosts that an earlier delivery chose. Its process may have died before doing so."""
    usable = (cell for cell in facts.cells if cell.uuid not in facts.left_out)
    nodes = {host.uuid: host for cell in usable for host in cell.nodes.hosts()}
    offer = PlacementOffer(facts.sources, set(), count_others=False)
    for selection in (OBJECTS.fields(each) for listed in selections for each in listed):
        host = nodes.get(selection["compute_node_uuid"])
        if host is None or not host.service.up or host.service.disabled:
            return False
        if json.loads(selection["allocation_request"]) not in offer.candidates(host):
            return False
    return True
