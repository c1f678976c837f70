"""Handle messages that the broker returns because their queue is missing, or refuses to accept."""

import logging
import time
from collections.abc import Callable, Sequence

from schedsvc.engine.text import plain
from schedsvc.rpc.messages import Message, Outgoing
from schedsvc.rpc.rabbit import RequestLink

LOG = logging.getLogger(__name__)

_SCREENING_SECONDS = 600


class Returns:
    """Holds returned messages for resending: after a broker restart, a queue may not be redeclared yet."""

    def __init__(self, on_undeliverable: Callable[[Outgoing], None]) -> None:
        self._on_undeliverable = on_undeliverable
        self._returned: list[Outgoing] = []
        self._first_returned: dict[Outgoing, float] = {}

    def add(self, outgoing: Outgoing) -> None:
        self._returned.append(outgoing)

    def take_for_resending(self, timeout: float) -> list[Outgoing]:
        """Return the messages to resend. Drop those first returned `timeout` seconds ago or more."""
        now = time.monotonic()
        since = {outgoing: self._first_returned.get(outgoing, now) for outgoing in self._returned}
        self._returned.clear()
        self._first_returned = {}
        for outgoing, first in since.items():
            if now - first < timeout:
                self._first_returned[outgoing] = first
                continue
            queue = plain(outgoing.routing_key)
            LOG.error("Dropping message: queue %s still missing after %d s", queue, timeout)
            if not outgoing.is_reply:
                self._on_undeliverable(outgoing)
        return list(self._first_returned)


class Refusals:
    """Finds the messages that the broker refuses because of their size or missing permission.

    The broker refuses by closing the channel, which requeues every unacknowledged request and does not
    identify the message. So for a while after a refusal, each message is first tried on a spare channel.
    """

    def __init__(self) -> None:
        self._screen_until = 0.0

    def note(self) -> None:
        self._screen_until = time.monotonic() + _SCREENING_SECONDS

    def screen(
        self, connection: RequestLink, request: Message | None, sends: Sequence[Outgoing]
    ) -> tuple[Sequence[Outgoing], list[Outgoing]]:
        """Return the messages to send and the refused casts. A refused reply becomes an error reply."""
        if time.monotonic() >= self._screen_until:
            return sends, []
        accepted, refused = [], []
        for outgoing in sends:
            if (reason := connection.refusal_reason(outgoing)) is None:
                accepted.append(outgoing)
                continue
            self.note()
            LOG.error(
                "Dropping message of %d bytes for %s: the broker refuses it: %s",
                len(outgoing.body),
                plain(outgoing.routing_key),
                reason,
                extra={"context": request.identity()} if request else None,
            )
            if not outgoing.is_reply:
                refused.append(outgoing)
            elif request is not None:
                error = ValueError("The message broker refused the scheduler's reply; see its log.")
                accepted += [
                    reply for reply in request.reply_failure(error) if not connection.refusal_reason(reply)
                ]
        return accepted, refused
