"""Copies of the messages that another scheduler serves."""

import logging
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

from schedsvc.engine.text import describe
from schedsvc.rpc.messages import Message
from schedsvc.rpc.rabbit import TapLink, Transport

LOG = logging.getLogger(__name__)

_MOST_UNREAD = 64
_TICK = 0.25
_RECONNECT_PAUSE = 1.0


class Tap:
    """While its reader is behind, copies wait in the broker, which drops the oldest past `length`."""

    def __init__(self, transport: Transport, topic: str, length: int, stopping: threading.Event) -> None:
        self.listening = False
        self._transport, self._topic, self._length = transport, topic, length
        self._stopping = stopping
        self._unread: SimpleQueue[Message] = SimpleQueue()

    def start(self) -> None:
        threading.Thread(target=self._keep_up, name="tap", daemon=True).start()

    def take(self, seconds: float) -> Message | None:
        try:
            return self._unread.get(timeout=seconds)
        except Empty:
            return None

    def _keep_up(self) -> None:
        complaint = None
        while not self._stopping.is_set():
            try:
                self._serve()
            except Exception as error:
                if self.listening or complaint != describe(error):
                    LOG.warning("Not getting copies, and trying again: %s", complaint := describe(error))
                self.listening = False
                self._stopping.wait(_RECONNECT_PAUSE)

    def _serve(self) -> None:
        link = TapLink(self._transport)
        try:
            link.listen(self._topic, self._length, self._receive)
            self.listening = True
            while not self._stopping.is_set():
                if self._unread.qsize() < _MOST_UNREAD:
                    link.consume(_TICK)
                else:
                    self._stopping.wait(_TICK / 10)
                link.heartbeat()
            link.close()
        finally:
            link.abandon()

    def _receive(self, payload: Callable[[], object]) -> None:
        try:
            self._unread.put(Message.decode(payload()))
        except Exception as error:
            # Its text may quote the body, and with it a token.
            LOG.warning("Cannot read a copy: %s", type(error).__name__)
