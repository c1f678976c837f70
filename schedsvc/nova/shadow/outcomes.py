"""Infers from Placement and the cell databases how the stock scheduler answered a call."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from schedsvc.compute.host import Host
from schedsvc.compute.request import Candidate
from schedsvc.nova.clients import NovaClients
from schedsvc.nova.db.servers import Server
from schedsvc.nova.request import Call
from schedsvc.nova.reservations.progress import AWAITING_A_HOST


@dataclass(frozen=True, slots=True)
class Outcome:
    picks: list[tuple[Host, Candidate]] = field(default_factory=list)
    """The host and allocation of each server, in the call's order. It is empty for a refusal."""
    known: bool = True  # False if the servers were deleted, or failed, before their hosts were seen.


def read(clients: NovaClients, call: Call, source: str | None) -> Outcome | None:
    """Return stock's answer, or None if it has none yet. `source` is the node that the server started on."""
    last = call.servers[-1]
    # Read the row first: once it shows that scheduling is over, any allocation is already in Placement.
    server = clients.servers.look_up([last]).get(last, Server())
    waiting = server.task_state in AWAITING_A_HOST
    if call.request.is_rebuild:
        return None if waiting else _rebuild_outcome(clients, server)
    picks = []
    for uuid in reversed(call.servers):
        if not (pick := _allocated_host(clients, call, uuid)):
            break
        picks.append(pick)
    else:
        # A move that is refused gets its old allocation back.
        if picks[0][0].node != source or server.moving_to == source or server.vm_state == "resized":
            return Outcome(picks[::-1])
    if server.buried:
        return Outcome()
    if server.gone or (server.vm_state == "error" and not (call.is_move or waiting)):
        return Outcome(known=False)
    return Outcome() if server.exists and call.is_move and server.task_state is None else None


def _nodes(clients: NovaClients) -> Mapping[str, Host]:
    return {host.uuid: host for cell in clients.cells.all() for host in cell.nodes.hosts()}


def _allocated_host(clients: NovaClients, call: Call, server: str) -> tuple[Host, Candidate] | None:
    if not (held := clients.placement.allocations_of(server).allocations):
        return None
    nodes = _nodes(clients)
    # An evacuated server keeps its allocation on the source node.
    sources = {uuid for uuid in held if uuid in nodes and nodes[uuid].host in call.request.ignore_hosts}
    taken = {uuid: {"resources": amounts} for uuid, amounts in held.items() if uuid not in sources}
    host = next((nodes[provider] for provider in taken if provider in nodes), None)
    return (host, {"allocations": taken, "mappings": {"": list(taken)}}) if host else None


def _rebuild_outcome(clients: NovaClients, server: Server) -> Outcome:
    if server.vm_state == "error" and server.task_state is None:
        return Outcome()
    location = server.host, server.node
    hosts = [host for host in _nodes(clients).values() if (host.host, host.node) == location]
    return Outcome([(host, {"allocations": {}, "mappings": {}}) for host in hosts[:1]], known=bool(hosts))
