"""Messages that the broker returns for want of a queue, or refuses outright."""

import logging
import time
from collections.abc import Callable, Sequence

from schedsvc.engine.text import plain
from schedsvc.rpc.messages import Message, Outgoing
from schedsvc.rpc.rabbit import RequestLink

LOG = logging.getLogger(__name__)

_SCREENING_SECONDS = 600


class Returns:
    """After a broker restart we may be back before the receiver has declared its queue again."""

    def __init__(self, on_undeliverable: Callable[[Outgoing], None]) -> None:
        self._on_undeliverable = on_undeliverable
        self._returned: list[Outgoing] = []
        self._first_returned: dict[Outgoing, float] = {}

    def add(self, outgoing: Outgoing) -> None:
        self._returned.append(outgoing)

    def take_for_resending(self, patience: float) -> list[Outgoing]:
        """Those that have been coming back for `patience` seconds are given up instead."""
        now = time.monotonic()
        since = {outgoing: self._first_returned.get(outgoing, now) for outgoing in self._returned}
        self._returned.clear()
        self._first_returned = {}
        for outgoing, first in since.items():
            if now - first < patience:
                self._first_returned[outgoing] = first
                continue
            queue = plain(outgoing.routing_key)
            LOG.error("Dropping a message: the queue for %s is still missing after %d s", queue, patience)
            if not outgoing.is_reply:
                self._on_undeliverable(outgoing)
        return list(self._first_returned)


class Refusals:
    """The broker closes the channel on a message that is too large, or that we may not send.

    That returns every request that we hold, and does not say which message was at fault. So for a while
    afterwards, each message is first tried on a spare channel.
    """

    def __init__(self) -> None:
        self._screen_until = 0.0

    def note(self) -> None:
        self._screen_until = time.monotonic() + _SCREENING_SECONDS

    def screen(
        self, link: RequestLink, request: Message | None, sends: Sequence[Outgoing]
    ) -> tuple[Sequence[Outgoing], list[Outgoing]]:
        """What to send, with an error in place of a refused reply, and the casts that are refused."""
        if time.monotonic() >= self._screen_until:
            return sends, []
        accepted, refused = [], []
        for outgoing in sends:
            if (why := link.refusal_of(outgoing)) is None:
                accepted.append(outgoing)
                continue
            self.note()
            LOG.error(
                "The broker refuses a message of %d bytes for %s, so it is not sent: %s",
                len(outgoing.body),
                plain(outgoing.routing_key),
                why,
                extra={"context": request.identity()} if request else None,
            )
            if not outgoing.is_reply:
                refused.append(outgoing)
            elif request is not None:
                error = ValueError("The message broker refused the scheduler's reply; see its log.")
                accepted += [each for each in request.reply_failure(error) if not link.refusal_of(each)]
        return accepted, refused
