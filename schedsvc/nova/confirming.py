"""Check a choice that was ranked on older state. A claim checks capacity, and nothing else."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from schedsvc.compute.host import Host
from schedsvc.compute.planning import Plan
from schedsvc.nova.calls import Call
from schedsvc.nova.cells import Cell, ask_all
from schedsvc.nova.cloud import Cloud
from schedsvc.nova.offers import PlacementOffer
from schedsvc.nova.providers import Offered
from schedsvc.nova.survey import Survey
from schedsvc.nova.wire import OBJECTS
from schedsvc.rpc.objects import Envelope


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


def from_older_answers(call: Call, plan: Plan, offer: PlacementOffer) -> list[Offered]:
    """The choices whose providers may have changed before the call was made."""
    older = []
    for pick in plan.picks:
        host, candidate = pick.chosen.host, pick.chosen.candidate
        wanted, answer = offer.source_of(host, candidate)
        if answer.asked_at < call.message.arrived:
            older.append(
                Offered(host.uuid, candidate, wanted, answer, pick.record.considered, call.request_id)
            )
    return older


def still_suit(survey: Survey, selections: Sequence[Sequence[Envelope]]) -> bool:
    """For hosts that an earlier delivery chose, and may have died before confirming."""
    nodes = {host.uuid: host for cell in survey.cells for host in cell.nodes.hosts()}
    for listed in selections:
        hosts = [nodes.get(OBJECTS.fields(each)["compute_node_uuid"]) for each in listed]
        if not all(host and host.service.up and not host.service.disabled for host in hosts):
            return False
        candidate = json.loads(OBJECTS.fields(listed[0])["allocation_request"])
        assert hosts[0] is not None
        if not any(candidate in answer.candidates(hosts[0], wanted) for wanted, answer in survey.sources):
            return False
    return True
