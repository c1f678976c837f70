"""Tell from Placement and the cells what stock made of a call."""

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
    """For each server in turn. Empty for a refusal."""
    known: bool = True
    """False if the servers went, or failed, before their hosts were seen."""


def read(cloud: NovaClients, call: Call, source: str | None) -> Outcome | None:
    """None while stock is still at work. `source` is the node on which the server was when the call came."""
    last = call.servers[-1]
    # The row first: a server that has moved on from waiting has its allocation by then, if it got one.
    server = cloud.servers.look_up([last]).get(last, Server())
    waiting = server.task_state in AWAITING_A_HOST
    if call.request.is_rebuild:
        return None if waiting else _of_rebuild(cloud, server)
    picks = []
    for each in reversed(call.servers):
        if not (pick := _pick(cloud, call, each)):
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


def _nodes(cloud: NovaClients) -> Mapping[str, Host]:
    return {host.uuid: host for cell in cloud.cells.all() for host in cell.nodes.hosts()}


def _pick(cloud: NovaClients, call: Call, server: str) -> tuple[Host, Candidate] | None:
    if not (held := cloud.placement.holding(server).allocations):
        return None
    nodes = _nodes(cloud)
    # An evacuation keeps its source.
    sources = {p for p in held if p in nodes and nodes[p].host in call.request.ignore_hosts}
    taken = {
        provider: {"resources": amounts} for provider, amounts in held.items() if provider not in sources
    }
    host = next((nodes[provider] for provider in taken if provider in nodes), None)
    return (host, {"allocations": taken, "mappings": {"": list(taken)}}) if host else None


def _of_rebuild(cloud: NovaClients, server: Server) -> Outcome:
    if server.vm_state == "error" and server.task_state is None:
        return Outcome()
    own = [host for host in _nodes(cloud).values() if (host.host, host.node) == (server.host, server.node)]
    return Outcome([(host, {"allocations": {}, "mappings": {}}) for host in own[:1]], known=bool(own))
