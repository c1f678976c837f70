"""The base class of the standalone RPC methods: reading arguments, and handling errors."""

from collections.abc import Sequence
from typing import Any

from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.text import plain
from schedsvc.rpc.messages import RemoteError
from schedsvc.service.operation import Done, Operation, PoisonMessage
from schedsvc.standalone import outcomes, request
from schedsvc.standalone.cycle import Cycle
from schedsvc.standalone.outcomes import FAULT, Row
from schedsvc.standalone.settings import Settings

NO_VALID_HOST = "NoValidHost"

_LONGEST_FAULT = 2000


def remote(name: str, text: str) -> RemoteError:
    return RemoteError("schedsvc.client", name, text)


def fault(name: str, text: object) -> dict[str, str]:
    return {"name": name, "message": plain(text, _LONGEST_FAULT)}


def fault_of(error: Exception) -> dict[str, str]:
    if isinstance(error, InvalidRequest):
        return fault("InvalidRequest", error)
    if isinstance(error, RemoteError):
        return fault(error.name, error)
    return fault("Error", error if isinstance(error, PoisonMessage) else "The scheduler failed; see its log.")


class StandaloneOperation(Operation[Cycle]):
    def decode(self, settings: Settings) -> None:
        """Check the arguments, on the thread that received them."""

    @property
    def args(self) -> dict[str, Any]:
        return self.message.args

    @property
    def caller_context(self) -> dict[str, Any]:
        """Return the context for a call on the same caller's behalf."""
        return {key.removeprefix("_context_"): value for key, value in self.message.context.items()}

    def fault_ids(self) -> Sequence[str]:
        """Return the ids under which the sender of a cast looks for its fault, besides its request id."""
        return ()

    def fail(self, cycle: Cycle, error: Exception) -> Done:
        """Reply to a call with the error. For a cast, store it, but never over a request that was placed."""
        if self.message.reply_queue is None:
            request_id = self.message.caller("request_id")
            ids = [*self.fault_ids(), request_id if request.is_id(request_id) else self.message.id]
            taken = {row.id for row in outcomes.find(cycle.db, ids).values() if row.state != FAULT}
            free = [each for each in dict.fromkeys(ids) if each not in taken]
            rows = [Row(each, FAULT, self.message.id, fault=fault_of(error)) for each in free]
            outcomes.save(cycle.db, rows, cycle.now)
        if isinstance(error, InvalidRequest):
            error = remote("InvalidRequest", plain(error, _LONGEST_FAULT))
        return Done(self.message.reply_failure(error))
