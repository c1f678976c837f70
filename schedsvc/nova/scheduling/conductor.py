"""Whether the conductor that made a call is still waiting for its reply. Only Nova's rows can say no."""

from contextlib import suppress
from datetime import datetime

from schedsvc.compute.refusal import Refusal
from schedsvc.nova.clients import NovaClients
from schedsvc.nova.db import actions
from schedsvc.nova.db.cell_reads import CellReads
from schedsvc.nova.db.servers import Server
from schedsvc.nova.request import Call
from schedsvc.nova.reservations import progress

_USUAL_PATIENCE = 60


class TooLate(Refusal):
    def __init__(self) -> None:
        cause = "the conductor is no longer waiting for this answer"
        super().__init__(cause, code="caller_gave_up", told="The request came too late.")


class Conductor:
    def __init__(self, cloud: NovaClients, call: Call, reads: CellReads) -> None:
        self._cloud = cloud
        self._call = call
        self._reads = reads

    def may_have_timed_out(self) -> bool:
        """Nothing sends heartbeats for a call in the queue. The context is a little older than the call."""
        message = self._call.message
        with suppress(TypeError, ValueError):
            waited = message.received_at - datetime.fromisoformat(message.caller("timestamp"))
            return waited.total_seconds() > (message.heartbeat_timeout or _USUAL_PATIENCE)
        return False

    def servers(self) -> dict[str, Server]:
        self._cloud.cells.mappings.since(0).result()
        return self._cloud.servers.look_up(self._call.servers, self._reads)

    def check_is_waiting(self) -> None:
        if progress.conductor_has_moved_on(self.servers().values(), self._call.is_move):
            raise TooLate
        if self._call.is_move:
            self.check_move_is_current()

    def check_move_is_current(self) -> None:
        """The server's state cannot tell: a timed-out evacuation keeps its task, and a retry sets it anew."""
        call = self._call
        cell = self._cloud.cells.by_uuid.get(call.request.destination.cell or "")
        if actions.read(cell, call.servers[0], call.message.caller_text("request_id"), self._reads).finished:
            raise TooLate
