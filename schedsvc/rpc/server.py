"""Take requests from the broker, and give each back its answer and acknowledgement in one transaction."""

from __future__ import annotations

import contextlib
import logging
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from schedsvc.engine.text import describe, plain
from schedsvc.rpc.messages import Message, Outgoing, Undecodable
from schedsvc.rpc.rabbit import FanoutLink, ProbeLink, RequestLink, Transport

LOG = logging.getLogger(__name__)

_TICK = 0.5
_RECONNECT_PAUSE = 1.0
_IDS_REMEMBERED = 64
# A broker that dies can keep a cast and yet forget the acknowledgement that was committed with it.
_DOUBTFUL_SECONDS = 10
_MOST_DOUBTFUL = 10_000


@dataclass(slots=True, eq=False)
class _Session:
    """The life of one connection."""

    alive: bool = True
    held: dict[int, str] = field(default_factory=dict)
    """The message id of each unacknowledged delivery, by tag."""
    cast_for: deque[tuple[float, str]] = field(default_factory=lambda: deque(maxlen=_MOST_DOUBTFUL))
    """The latest requests for which a cast was committed, and when."""


@dataclass(frozen=True, slots=True)
class Receipt:
    """The right to acknowledge one delivery."""

    _session: _Session
    _tag: int

    @property
    def valid(self) -> bool:
        """False once the connection has gone, and the broker has taken the message back."""
        return self._session.alive

    @property
    def pending(self) -> bool:
        """True until the acknowledgement is committed, or the connection has gone."""
        return self.valid and self._tag in self._session.held


Settlement = tuple[Receipt | None, Sequence[Outgoing]]
Receiver = Callable[[Message, Receipt | None], None]
"""Called on the server's threads, and must not block. A fanout has no receipt."""


class Server:
    def __init__(
        self,
        transport: Transport,
        topic: str,
        host: str,
        prefetch: int,
        receiver: Receiver,
        on_doubt: Callable[[Sequence[str]], None] = lambda _: None,
    ) -> None:
        """`on_doubt` is told, on losing the broker, which requests may come back though their casts went."""
        self._on_doubt = on_doubt
        self._session = _Session(alive=False)
        self._transport = transport
        self._topic = topic
        self._queues = [topic, f"{topic}.{host}"]
        self._prefetch = prefetch
        self._receiver = receiver
        self._outbox: deque[Settlement] = deque()
        self._recent_ids: deque[tuple[str, _Session]] = deque(maxlen=_IDS_REMEMBERED)
        self._returned: list[Outgoing] = []
        self._undeliverable_since: dict[Outgoing, float] = {}
        self._bell, self._bell_push = socket.socketpair()
        self._bell.setblocking(False)
        self._bell_push.setblocking(False)
        self._stopping = threading.Event()
        self._hearing_requests = threading.Event()
        self._hearing_fanouts = threading.Event()
        self._threads = [
            threading.Thread(target=self._keep_up, args=(serve,), name=name, daemon=True)
            for name, serve in (("requests", self._serve_requests), ("fanouts", self._serve_fanouts))
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    @property
    def listening(self) -> bool:
        return self._hearing_requests.is_set() and self._hearing_fanouts.is_set()

    def settle(self, settlements: Iterable[Settlement]) -> None:
        """Send each list and acknowledge its request, together. Nothing is sent for a void receipt."""
        self._outbox.extend(settlements)
        self._ring()

    def empty_queues(self, queues: Collection[str]) -> set[str]:
        """Those with nothing waiting, or that do not exist. Ours counts only while we hold no request."""
        session = self._session
        if not self.listening:
            return set()
        link = ProbeLink(self._transport)
        try:
            empty = {queue for queue in queues if not link.depth(queue)}
            link.close()
        finally:
            link.abandon()
        return empty - {self._topic} if session.held or not session.alive else empty

    def stop(self, patience: float = 5) -> None:
        """Send what is settled. The broker takes back whatever is not."""
        self._stopping.set()
        self._ring()
        deadline = time.monotonic() + patience
        for thread, connected in zip(
            self._threads, (self._hearing_requests, self._hearing_fanouts), strict=True
        ):
            if connected.is_set():
                thread.join(max(0, deadline - time.monotonic()))

    def _ring(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._bell_push.send(b".")

    def _keep_up(self, serve: Callable[[], None]) -> None:
        while not self._stopping.is_set():
            try:
                serve()
            except Exception as error:
                LOG.warning("Lost the broker, reconnecting: %s", describe(error))
                self._stopping.wait(_RECONNECT_PAUSE)

    def _serve_fanouts(self) -> None:
        link = FanoutLink(self._transport)
        try:
            link.listen(self._topic, lambda payload: self._receive(lambda: payload, None, False))
            self._hearing_fanouts.set()
            while not self._stopping.is_set():
                link.consume(_TICK)
            link.close()
        finally:
            self._hearing_fanouts.clear()
            link.abandon()

    def _serve_requests(self) -> None:
        link = RequestLink(self._transport)
        session = self._session = _Session()
        try:
            link.listen(
                self._queues,
                self._prefetch,
                lambda payload, tag, again: self._receive(payload, Receipt(session, tag), again),
                self._returned.append,
            )
            self._hearing_requests.set()
            LOG.info("Listening on %s", " and ".join(self._queues))
            self._pump(link)
            session.alive = False
            session.cast_for.clear()
            link.close()
        finally:
            session.alive = False
            if session.cast_for:
                since = session.cast_for[-1][0] - _DOUBTFUL_SECONDS
                self._on_doubt([message_id for at, message_id in session.cast_for if at >= since])
            self._hearing_requests.clear()
            link.abandon()

    def _pump(self, link: RequestLink) -> None:
        next_tick, bell, poller = 0.0, self._bell.fileno(), select.poll()
        for descriptor in (link.fileno(), bell):
            poller.register(descriptor, select.POLLIN)
        while not self._stopping.is_set():
            self._flush(link)
            link.drain()
            if (now := time.monotonic()) >= next_tick:
                next_tick = now + _TICK
                link.heartbeat()
                self._resend_returned(link.missing_queue_patience, now)
            if not self._outbox and bell in dict(poller.poll(_TICK * 1000)):
                self._bell.recv(4096)
        self._flush(link)

    def _flush(self, link: RequestLink) -> None:
        batch = [self._outbox.popleft() for _ in range(len(self._outbox))]
        batch = [(receipt, sends) for receipt, sends in batch if (receipt.valid if receipt else sends)]
        for receipt, sends in batch:
            for outgoing in sends:
                link.publish(outgoing)
            if receipt is not None:
                link.acknowledge(receipt._tag)
        if not batch:
            return
        session, now = self._session, time.monotonic()
        tags = {receipt._tag: sends for receipt, sends in batch if receipt}
        for tag, sends in tags.items():
            if (message_id := session.held.get(tag)) and not all(each.is_reply for each in sends):
                session.cast_for.append((now, message_id))
        link.commit()
        for tag in tags:
            session.held.pop(tag, None)

    def _resend_returned(self, patience: float, now: float) -> None:
        """After a broker restart we may be back before the receiver has declared its queue again."""
        since = {outgoing: self._undeliverable_since.get(outgoing, now) for outgoing in self._returned}
        self._returned.clear()
        self._undeliverable_since = {}
        for outgoing, first in since.items():
            if now - first < patience:
                self._undeliverable_since[outgoing] = first
                self._outbox.append((None, [outgoing]))
            else:
                LOG.error("Gave up a message: no queue for %s in %d s", plain(outgoing.routing_key), patience)

    def _receive(self, payload: Callable[[], object], receipt: Receipt | None, redelivered: bool) -> None:
        try:
            message = Message.decode(payload(), redelivered)
        except Exception as error:
            # Other errors may quote the body, and with it a token.
            LOG.error(
                "Dropped a message: %s", error if isinstance(error, Undecodable) else type(error).__name__
            )
            self.settle([(receipt, ())])
            return
        if receipt is not None:
            # A sender that is unsure of a publish repeats it.
            earlier = [session for message_id, session in self._recent_ids if message_id == message.id]
            if receipt._session in earlier or (earlier and not redelivered):
                LOG.warning("Dropped a second copy of %s %s", plain(message.method), message.id)
                self.settle([(receipt, ())])
                return
            self._recent_ids.append((message.id, receipt._session))
            receipt._session.held[receipt._tag] = message.id
        self._receiver(message, receipt)
