"""Tell from Nova's rows whether the conductor that made a call is still waiting for its reply."""

from contextlib import suppress
from datetime import datetime

from schedsvc.compute.refusal import Refusal
from schedsvc.nova.clients import NovaClients
from schedsvc.nova.db import actions
from schedsvc.nova.db.cell_reads import CellReads
from schedsvc.nova.db.servers import Server
from schedsvc.nova.request import Call
from schedsvc.nova.reservations import progress

_DEFAULT_RPC_TIMEOUT = 60


class TooLate(Refusal):
    def __init__(self) -> None:
        cause = "the conductor is no longer waiting for this answer"
        super().__init__(cause, code="caller_gave_up", tenant_message="The request came too late.")


class Conductor:
    def __init__(self, clients: NovaClients, call: Call, reads: CellReads) -> None:
        self._clients = clients
        self._call = call
        self._reads = reads

    def may_have_timed_out(self) -> bool:
        """Return whether the call is older than its timeout. Nothing sends heartbeats while it is queued."""
        message = self._call.message
        with suppress(TypeError, ValueError):
            waited = message.received_at - datetime.fromisoformat(message.caller("timestamp"))
            return waited.total_seconds() > (message.heartbeat_timeout or _DEFAULT_RPC_TIMEOUT)
        return False

    def servers(self) -> dict[str, Server]:
        self._clients.cells.mappings.since(0).result()
        return self._clients.servers.look_up(self._call.servers, self._reads)

    def check_is_waiting(self) -> None:
        if progress.conductor_has_moved_on(self.servers().values(), self._call.is_move):
            raise TooLate
        if self._call.is_move:
            self.check_move_is_current()

    def check_move_is_current(self) -> None:
        """Raise if the move's action has ended. The task state outlasts a timed-out evacuation."""
        call = self._call
        cell = self._clients.cells.by_uuid.get(call.request.destination.cell or "")
        if actions.read(cell, call.servers[0], call.message.caller_text("request_id"), self._reads).finished:
            raise TooLate
