"""Receive copies of the messages sent to another scheduler, for shadow mode."""

import logging
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

from schedsvc.engine.text import describe
from schedsvc.rpc.messages import Message
from schedsvc.rpc.rabbit import TapLink, Transport

LOG = logging.getLogger(__name__)

_MAX_UNREAD = 64
_POLL_SECONDS = 0.25
_RECONNECT_SECONDS = 1.0


class Tap:
    """Buffers copies for a reader. If it falls behind, the broker keeps only the newest `length`."""

    def __init__(self, transport: Transport, topic: str, length: int, stopping: threading.Event) -> None:
        self.listening = False
        self._transport, self._topic, self._length = transport, topic, length
        self._stopping = stopping
        self._unread: SimpleQueue[Message] = SimpleQueue()

    def start(self) -> None:
        threading.Thread(target=self._run, name="tap", daemon=True).start()

    def take(self, seconds: float) -> Message | None:
        try:
            return self._unread.get(timeout=seconds)
        except Empty:
            return None

    def _run(self) -> None:
        last_error = None
        while not self._stopping.is_set():
            try:
                self._consume()
            except Exception as error:
                if self.listening or last_error != describe(error):
                    LOG.warning("Shadow cannot consume from the broker; retrying: %s", describe(error))
                self.listening, last_error = False, describe(error)
                self._stopping.wait(_RECONNECT_SECONDS)

    def _consume(self) -> None:
        connection = TapLink(self._transport)
        try:
            connection.listen(self._topic, self._length, self._receive)
            self.listening = True
            while not self._stopping.is_set():
                if self._unread.qsize() < _MAX_UNREAD:
                    connection.consume(_POLL_SECONDS)
                else:
                    self._stopping.wait(_POLL_SECONDS / 10)
                connection.heartbeat()
            connection.close()
        finally:
            connection.abandon()

    def _receive(self, payload: Callable[[], object]) -> None:
        try:
            self._unread.put(Message.decode(payload()))
        except Exception as error:
            # Log only the type: the error's text may quote the body, which holds a token.
            LOG.warning("Shadow is skipping a message that it cannot decode: %s", type(error).__name__)
