"""Find out whether a backend has worked through its queue.

cinder-volume starts its messages in order. So once it answers a call, it has started every cast that was
in the same queue before that call.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

_SECONDS_BETWEEN_CALLS = 1


@dataclass(frozen=True, slots=True)
class _Call:
    sent_at: float
    reply: Future[object]


class QueueProbes:
    """Sends one call at a time to each backend, shared by all the requests that wait for it."""

    def __init__(self, call_backend: Callable[[str], Future[object]]) -> None:
        self._call_backend = call_backend
        self._latest: dict[str, _Call] = {}

    def answered_since(self, backend: str, since: float) -> bool:
        """Return whether the backend has answered a call sent after `since`. If not, send one."""
        call, now = self._latest.get(backend), time.monotonic()
        if call is not None:
            if not call.reply.done():
                return False
            if call.sent_at >= since and call.reply.exception() is None:
                return True
            if now < call.sent_at + _SECONDS_BETWEEN_CALLS:
                return False
        self._latest[backend] = _Call(now, self._call_backend(backend))
        return False
