"""Consume requests from the broker. Each is answered and acknowledged in one AMQP transaction."""

from __future__ import annotations

import contextlib
import logging
import math
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from schedsvc.engine.text import describe, plain
from schedsvc.rpc import rabbit
from schedsvc.rpc.messages import Message, Outgoing, Undecodable
from schedsvc.rpc.rabbit import FanoutLink, RequestLink, Transport
from schedsvc.rpc.undeliverable import Refusals, Returns

LOG = logging.getLogger(__name__)

_TICK = 0.5
_RECONNECT_PAUSE = 1.0
_IDS_REMEMBERED = 64
# A broker that dies can keep a cast and yet forget the acknowledgement that was committed with it.
_DOUBTFUL_SECONDS = 10
_MOST_DOUBTFUL = 10_000
_PROBE_SECONDS = 5
_FANOUT_SILENCE_SECONDS = 2
_SOCKET_BUFFER_BYTES = 64 << 10


class Blockage(NamedTuple):
    """Something that holds up requests."""

    since: float
    """When it began, on the monotonic clock."""
    why: str
    down: bool = False
    """It is known to be out of service, and not just slow so far."""

    @property
    def seconds(self) -> float:
        return max(0.0, time.monotonic() - self.since)


@dataclass(slots=True, eq=False)
class _Session:
    """The state of one connection to the broker."""

    alive: bool = True
    held: dict[int, Message] = field(default_factory=dict)
    """Each unacknowledged delivery, by tag, oldest first."""
    cast_for: deque[tuple[float, str]] = field(default_factory=lambda: deque(maxlen=_MOST_DOUBTFUL))
    """The latest requests for which a cast was committed, and when."""


@dataclass(frozen=True, slots=True)
class Receipt:
    """A handle with which to acknowledge one delivery."""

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
"""It is called on the server's threads, and must not block. A fanout has no receipt."""


def _has_cast(sends: Sequence[Outgoing]) -> bool:
    return not all(each.is_reply for each in sends)


class Server:
    def __init__(
        self,
        transport: Transport,
        topic: str,
        host: str,
        prefetch: int,
        receiver: Receiver,
        on_doubt: Callable[[Sequence[str]], None] = lambda _: None,
        on_undeliverable: Callable[[Outgoing], None] = lambda _: None,
    ) -> None:
        """When the connection is lost, `on_doubt` gets the requests that may be redelivered though cast.

        `on_undeliverable` gets each dropped cast that certainly reached no queue. It must not block.
        """
        self._on_doubt = on_doubt
        self._on_undeliverable = on_undeliverable
        self._session = _Session(alive=False)
        self._transport = transport
        self._topic = topic
        self._queues = [topic, f"{topic}.{host}"]
        self._prefetch = prefetch
        self._receiver = receiver
        self._outbox: deque[Settlement] = deque()
        self._recent_ids: deque[tuple[str, _Session]] = deque(maxlen=_IDS_REMEMBERED)
        self._returns = Returns(on_undeliverable)
        self._refusals = Refusals()
        self._connection: RequestLink | None = None
        self._disconnected: Blockage | None = None
        self._unanswered: Blockage | None = None
        self._fanouts_alive_at = 0.0
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_reader.setblocking(False)
        self._wakeup_writer.setblocking(False)
        self._stopping = threading.Event()
        self._consuming_requests = threading.Event()
        self._consuming_fanouts = threading.Event()
        self._threads = [
            threading.Thread(target=self._serve_until_stopped, args=(serve,), name=name, daemon=True)
            for name, serve in (("requests", self._serve_requests), ("fanouts", self._serve_fanouts))
        ]

    def start(self) -> None:
        self._fanouts_alive_at = time.monotonic()
        self._disconnected = Blockage(time.monotonic(), "no connection to it yet", down=True)
        for thread in self._threads:
            thread.start()

    @property
    def listening(self) -> bool:
        return self._consuming_requests.is_set() and self._consuming_fanouts.is_set()

    def blockage(self) -> Blockage | None:
        """Return what is wrong with the broker, if anything. Any thread may ask."""
        if (connection := self._connection) is None:
            return self._disconnected or Blockage(math.inf, "not started", down=True)
        if (since := connection.blocked_since) is not None:
            return Blockage(since, "it blocks publishers; clear its memory or disk alarm", down=True)
        fanouts = Blockage(self._fanouts_alive_at, "no connection for fanouts, which bring reports")
        if not self._consuming_fanouts.is_set():
            return fanouts._replace(down=True)
        return self._unanswered or (fanouts if fanouts.seconds > _FANOUT_SILENCE_SECONDS else None)

    def oldest_request(self) -> Blockage | None:
        """Return the request that has been unacknowledged for longest. Any thread may ask."""
        session = self._session
        held = list(session.held.values())
        if not (held and session.alive):
            return None
        name = f"{plain(held[0].method)} {held[0].caller_text('request_id') or held[0].id}"
        return Blockage(held[0].arrived, f"{name}, the oldest of {len(held)} that this replica holds")

    def settle(self, settlements: Iterable[Settlement]) -> None:
        """Send each list together with its request's acknowledgement, unless that request was taken back."""
        self._outbox.extend(settlements)
        self._wake()

    def stop(self, timeout: float = 5) -> None:
        """Send what has been settled. The broker takes back the other requests."""
        self._stopping.set()
        self._wake()
        deadline = time.monotonic() + timeout
        for thread, connected in zip(
            self._threads, (self._consuming_requests, self._consuming_fanouts), strict=True
        ):
            if connected.is_set():
                thread.join(max(0, deadline - time.monotonic()))

    def _wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._wakeup_writer.send(b".")

    def _serve_until_stopped(self, serve: Callable[[], None]) -> None:
        while not self._stopping.is_set():
            try:
                serve()
            except Exception as error:
                if rabbit.is_refusal(error):
                    self._refusals.note()
                LOG.warning("Lost the broker, reconnecting: %s", describe(error))
                self._stopping.wait(_RECONNECT_PAUSE)

    def _serve_fanouts(self) -> None:
        connection = FanoutLink(self._transport)
        try:
            connection.listen(self._topic, lambda payload: self._receive(lambda: payload, None, False))
            self._fanouts_alive_at = time.monotonic()
            self._consuming_fanouts.set()
            while not self._stopping.is_set():
                if connection.consume(_TICK):
                    self._fanouts_alive_at = time.monotonic()
            connection.close()
        finally:
            self._consuming_fanouts.clear()
            connection.abandon()

    def _serve_requests(self) -> None:
        connection = RequestLink(self._transport)
        session = self._session = _Session()
        try:
            connection.listen(
                self._queues,
                self._prefetch,
                lambda payload, tag, redelivered: self._receive(payload, Receipt(session, tag), redelivered),
                self._returns.add,
            )
            self._connection, self._disconnected = connection, None
            self._consuming_requests.set()
            LOG.info("Listening on %s", " and ".join(self._queues))
            self._run_connection(connection)
            session.alive = False
            session.cast_for.clear()
            connection.close()
        finally:
            session.alive = False
            self._consuming_requests.clear()
            since = self._unanswered.since if self._unanswered else time.monotonic()
            self._disconnected = self._disconnected or Blockage(since, "the connection is lost", down=True)
            self._connection = self._unanswered = None
            if session.cast_for:
                since = session.cast_for[-1][0] - _DOUBTFUL_SECONDS
                self._on_doubt([message_id for at, message_id in session.cast_for if at >= since])
            connection.abandon()

    def _run_connection(self, connection: RequestLink) -> None:
        next_tick, next_probe, wakeup, poller = 0.0, 0.0, self._wakeup_reader.fileno(), select.poll()
        for descriptor in (connection.fileno(), wakeup):
            poller.register(descriptor, select.POLLIN)
        while not self._stopping.is_set():
            self._flush(connection)
            if (now := time.monotonic()) >= next_probe:
                # Heartbeats take two minutes to show that a broker has gone silent.
                next_probe = now + _PROBE_SECONDS
                with self._awaiting("it does not answer"):
                    connection.round_trip()
            connection.drain()
            if now >= next_tick:
                next_tick = now + _TICK
                connection.heartbeat()
                returned = self._returns.take_for_resending(connection.missing_queue_patience)
                self._outbox.extend((None, [outgoing]) for outgoing in returned)
            if not self._outbox and wakeup in dict(poller.poll(_TICK * 1000)):
                self._wakeup_reader.recv(4096)
        self._flush(connection)

    @contextlib.contextmanager
    def _awaiting(self, why: str) -> Iterator[None]:
        """After an error the blockage stays, so that the lost connection is timed from its start."""
        self._unanswered = Blockage(time.monotonic(), why)
        yield
        self._unanswered = None

    def _flush(self, connection: RequestLink) -> None:
        batch = [self._outbox.popleft() for _ in range(len(self._outbox))]
        batch = [(receipt, sends) for receipt, sends in batch if (receipt.valid if receipt else sends)]
        if not batch:
            return
        try:
            with self._awaiting("it does not take what we publish"):
                sent, refused = self._stage(connection, batch)
        except Exception:
            # Nothing was committed. The broker redelivers requests, but only we have the other messages.
            self._outbox.extend(each for each in batch if each[0] is None)
            raise
        with self._awaiting("it does not answer a commit"):
            self._commit(connection, sent)
        for outgoing in refused:
            self._on_undeliverable(outgoing)

    def _stage(
        self, connection: RequestLink, batch: list[Settlement]
    ) -> tuple[list[Settlement], list[Outgoing]]:
        """Publish and acknowledge, uncommitted. Return that, and the casts that the broker refuses."""
        staged: list[Settlement] = []
        refused: list[Outgoing] = []
        is_large = sum(len(each.body) for _, sends in batch for each in sends) > _SOCKET_BUFFER_BYTES
        for receipt, wanted in batch:
            request = self._session.held.get(receipt._tag) if receipt else None
            sends, unsent = self._refusals.screen(connection, request, wanted)
            for outgoing in sends:
                connection.publish(outgoing)
                if is_large:
                    # Wait out an alarm here. With a full socket, TCP would give the connection up.
                    connection.round_trip()
                    is_large = False
            if receipt is not None:
                connection.acknowledge(receipt._tag)
            staged.append((receipt, sends))
            refused += unsent
        if any(_has_cast(sends) for _, sends in staged):
            # An alarm, a refusal or a dead broker then shows before the commit, and leaves no cast in doubt.
            connection.round_trip()
        return staged, refused

    def _commit(self, connection: RequestLink, staged: list[Settlement]) -> None:
        session, now = self._session, time.monotonic()
        tags = {receipt._tag: sends for receipt, sends in staged if receipt}
        for tag, sends in tags.items():
            if (request := session.held.get(tag)) and _has_cast(sends):
                session.cast_for.append((now, request.id))
        try:
            connection.commit()
        except Exception as error:
            if rabbit.is_partial_commit(error):
                keys = sorted({each.routing_key for _, sends in staged for each in sends})
                LOG.error(
                    "A queue that is full or down rejected a message, which is lost. It was for one of: %s",
                    plain(", ".join(keys), 1000),
                )
            raise
        for tag in tags:
            session.held.pop(tag, None)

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
            receipt._session.held[receipt._tag] = message
        message.fanout = receipt is None
        self._receiver(message, receipt)
