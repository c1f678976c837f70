"""RabbitMQ connections. This is the only module that uses private parts of oslo.messaging's driver.

The driver's listener acknowledges on receipt and publishes on other connections, so it cannot do both in
one transaction. This module uses the driver's connections and queue declarations, so that TLS, failover
and queue types match the rest of the cloud, but operates the channel itself.
"""

import contextlib
import copy
import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import amqp
import oslo_messaging
from amqp import spec
from kombu.messaging import Producer
from oslo_config import cfg
from oslo_messaging._drivers import common, impl_rabbit

from schedsvc.config.loading import ConfigError, option_label, validate
from schedsvc.engine.text import describe, plain, quoted
from schedsvc.rpc.messages import Outgoing

Transport: TypeAlias = oslo_messaging.Transport

_MAX_TAP_QUEUE_BYTES = 64 << 20
_TAP_PREFETCH = 8
_WAIT_STEP_SECONDS = 0.5
# This far exceeds a quorum queue's leader election, because a timeout leaves a commit's outcome unknown.
ANSWER_SECONDS = 60


def open_transport(conf: cfg.ConfigOpts) -> Transport:
    """Validate the messaging options and return a transport, without connecting."""
    label = option_label("transport_url")
    try:
        url = oslo_messaging.TransportURL.parse(conf)
    except Exception:
        validate(conf)
        raise ConfigError(f"{label} is not a transport URL") from None
    if url.transport not in ("rabbit", "kombu"):
        raise ConfigError(f"{label}: the scheme {quoted(url.transport)} is not supported; use rabbit://")
    try:
        transport = oslo_messaging.get_rpc_transport(conf, url)
    except Exception as error:
        validate(conf)
        raise ConfigError(f"{label}: {describe(error)}") from None
    validate(conf)
    _check_queue_options(transport)
    return transport


def _check_queue_options(transport: Transport) -> None:
    """Reject invalid combinations early. The driver finds them on connecting, which is retried forever."""
    section, options = "[oslo_messaging_rabbit]", transport._driver.conf.oslo_messaging_rabbit
    if options.rabbit_ha_queues and (options.rabbit_quorum_queue or options.rabbit_transient_quorum_queue):
        raise ConfigError(f"{section} rabbit_ha_queues: true is not valid together with quorum queues")
    if options.rabbit_stream_fanout and not (
        options.rabbit_transient_quorum_queue and options.rabbit_qos_prefetch_count > 0
    ):
        raise ConfigError(
            f"{section} rabbit_stream_fanout: true needs rabbit_transient_quorum_queue = true "
            "and a rabbit_qos_prefetch_count above 0"
        )


def addresses(transport: Transport) -> list[str]:
    """Return `host:port` for each broker in the transport URL."""
    hosts = transport._driver._url.hosts
    return [f"{host.hostname}:{host.port or 5672}" for host in hosts] or ["localhost:5672"]


def count_consumers(transport: Transport, broker: int, queue: str) -> int | None:
    """Return a queue's consumer count, or None if there is no such queue.

    `broker` is an index into `addresses`. This tries to log in once, and declares nothing.
    """
    url = copy.copy(transport._driver._url)
    url.hosts = url.hosts[broker : broker + 1]
    connection = impl_rabbit.Connection(transport._driver.conf, url, common.PURPOSE_LISTEN, retry=0)
    try:
        return int(connection.channel.queue_declare(queue, passive=True).consumer_count)
    except amqp.NotFound:
        return None
    finally:
        with contextlib.suppress(Exception):
            connection.close()


def is_refusal(error: BaseException) -> bool:
    """Return whether the broker refused a publish, because of the message's size or missing permission."""
    refusals = (amqp.AccessRefused, amqp.PreconditionFailed)
    return isinstance(error, refusals) and error.method_sig == spec.Basic.Publish


def is_partial_commit(error: BaseException) -> bool:
    """Return whether a transaction committed, except for a message that a queue rejected."""
    return isinstance(error, amqp.PreconditionFailed) and error.method_sig == spec.Tx.Commit


def _payload(channel: amqp.Channel, raw: amqp.Message) -> object:
    message = channel.message_to_python(raw)
    message.accept = {"application/json"}
    return message.payload


class _Link:
    def __init__(self, transport: Transport) -> None:
        """Connect, blocking until a broker is reachable under the driver's retry and failover settings."""
        self._driver = transport._driver
        self._oslo: impl_rabbit.Connection = self._driver._connection_pool.create(common.PURPOSE_LISTEN)

    def heartbeat(self) -> None:
        if self._oslo._heartbeat_supported_and_enabled():
            self._oslo._heartbeat_check()

    def close(self) -> None:
        with contextlib.suppress(Exception):
            # Cancel the consumers first, or the broker may deliver to them or cancel them during the close.
            for tag in list(self._oslo.channel.callbacks):
                self._oslo.channel.basic_cancel(tag)
            self._oslo.close()

    def abandon(self) -> None:
        """Drop the socket without the closing handshake, which a dead broker would never complete."""
        with contextlib.suppress(Exception):
            self._oslo.connection.collect(socket_timeout=1)


class FanoutLink(_Link):
    """Consumes fanout casts. It acknowledges on receipt, because the next report replaces a lost one."""

    def listen(self, topic: str, on_message: Callable[[object], None]) -> None:
        def receive(message: impl_rabbit.RabbitMessage) -> None:
            message.acknowledge()
            on_message(dict(message))

        self._oslo.declare_fanout_consumer(topic, receive)

    def consume(self, seconds: float) -> bool:
        """Receive messages and return whether connected. This may block while the driver reconnects."""
        with contextlib.suppress(common.Timeout):
            self._oslo.consume(timeout=seconds)
        return bool(self._oslo.connection.connected and not self._oslo._new_tags)


class TapLink(_Link):
    """Receives copies of a topic's messages. It declares only its own queue, and publishes nothing."""

    def listen(self, topic: str, length: int, on_message: Callable[[Callable[[], object]], None]) -> None:
        """Bind one queue to both exchanges, which preserves order. Raise LookupError if one is missing."""
        channel = self._channel = self._oslo.channel
        limits = {
            "x-max-length": length,
            "x-max-length-bytes": _MAX_TAP_QUEUE_BYTES,
            "x-overflow": "drop-head",
        }
        queue = f"schedsvc-shadow.{topic}.{uuid.uuid4().hex}"
        channel.queue_declare(queue, exclusive=True, arguments={"x-queue-type": "classic", **limits})
        for exchange in (self._driver._default_exchange, f"{topic}_fanout"):
            try:
                channel.queue_bind(queue, exchange, topic)
            except amqp.NotFound:
                raise LookupError(
                    f"exchange {exchange} is missing; is the stock scheduler running?"
                ) from None

        def receive(raw: amqp.Message) -> None:
            channel.basic_ack(raw.delivery_tag)
            on_message(partial(_payload, channel, raw))

        # Without acknowledgements and a prefetch limit, the broker would buffer beyond the queue's limits.
        channel.basic_qos(0, _TAP_PREFETCH, False)
        channel.basic_consume(queue, callback=receive)

    def consume(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            self._channel.connection.drain_events(timeout=seconds)


class RequestLink(_Link):
    """One transactional channel for requests. It never reconnects, as errors invalidate delivery tags."""

    blocked_since: float | None = None
    """When the broker blocked publishers because of a memory or disk alarm, or None if it has not."""

    def listen(
        self,
        queues: list[str],
        prefetch: int,
        on_message: Callable[[Callable[[], object], int, bool], None],
        on_return: Callable[[Outgoing], None],
    ) -> None:
        """Start consuming. `on_message` gets a body decoder, the delivery tag and the redelivered flag."""
        self._exchange = self._driver._default_exchange
        for queue in queues:
            self._oslo.declare_topic_consumer(self._exchange, queue)
        channel = self._channel = self._oslo.channel
        self._prefetch = prefetch
        channel.basic_qos(0, prefetch, False)
        self._producer = self._transactional_producer(channel)
        channel.connection.on_blocked = lambda _reason: setattr(self, "blocked_since", time.monotonic())
        channel.connection.on_unblocked = lambda: setattr(self, "blocked_since", None)

        def returned(_error: object, exchange: str, routing_key: str, raw: amqp.Message) -> None:
            # kombu expects every message to have this, and a returned one does not.
            raw.delivery_info = {}
            body = channel.message_to_python(raw).body
            on_return(Outgoing(routing_key, body.encode() if isinstance(body, str) else body, not exchange))

        def receive(raw: amqp.Message) -> None:
            redelivered = bool(raw.delivery_info.get("redelivered"))
            on_message(partial(_payload, channel, raw), raw.delivery_tag, redelivered)

        # The driver's handler for returned messages raises, which would close the connection.
        channel.events["basic_return"].clear()
        channel.events["basic_return"].add(returned)
        for consumer, tag in self._oslo._consumers.items():
            consumer.queue.consume(callback=receive, consumer_tag=str(tag))

    @staticmethod
    def _transactional_producer(channel: amqp.Channel) -> Producer:
        # The driver turns publisher confirms on, and a channel cannot have both them and transactions.
        channel.basic_publish = channel._basic_publish
        channel.tx_select()
        return Producer(channel, auto_declare=False)

    @property
    def missing_queue_patience(self) -> float:
        return float(self._driver.missing_destination_retry_timeout)

    def fileno(self) -> int:
        return int(self._channel.connection.sock.fileno())

    def drain(self) -> None:
        """Run the callbacks for everything that has arrived, without blocking."""
        with contextlib.suppress(TimeoutError):
            while True:
                self._channel.connection.drain_events(timeout=0)

    def publish(self, outgoing: Outgoing) -> None:
        self._publish(self._producer, outgoing)

    def refusal_reason(self, outgoing: Outgoing) -> str | None:
        """Return why the broker would refuse the message, or None, by publishing it and rolling back."""
        channel = self._channel.connection.channel()
        try:
            self._publish(self._transactional_producer(channel), outgoing)
            self._call_broker(channel, spec.Tx.Rollback, spec.Tx.RollbackOk)
            reason = None
        except amqp.ChannelError as error:
            if not is_refusal(error):
                raise
            reason = plain(error.reply_text)
        channel.close()
        return reason

    def _publish(self, producer: Producer, outgoing: Outgoing) -> None:
        producer.publish(
            outgoing.body,
            exchange="" if outgoing.is_reply else self._exchange,
            routing_key=outgoing.routing_key,
            content_type="application/json",
            content_encoding="utf-8",
            compression=self._oslo.kombu_compression,
            mandatory=True,
        )

    def acknowledge(self, tag: int) -> None:
        self._channel.basic_ack(tag)

    def round_trip(self) -> None:
        """Wait until the broker has accepted everything sent so far, using a request with no effect."""
        self._call_broker(self._channel, spec.Basic.Qos, spec.Basic.QosOk, "lBb", (0, self._prefetch, False))

    def commit(self) -> None:
        self._call_broker(self._channel, spec.Tx.Commit, spec.Tx.CommitOk)

    def _call_broker(self, channel: amqp.Channel, method: object, reply: object, *arguments: object) -> None:
        """Send an AMQP method and wait for its reply, with the heartbeats and timeout that py-amqp lacks.

        The timeout starts again after a memory or disk alarm.
        """
        channel.send_method(method, *arguments)
        waited = 0.0
        while waited < ANSWER_SECONDS:
            with contextlib.suppress(TimeoutError):
                channel.wait(reply, timeout=_WAIT_STEP_SECONDS)
                return
            self.heartbeat()
            waited = waited + _WAIT_STEP_SECONDS if self.blocked_since is None else 0
        raise TimeoutError(f"the broker did not respond within {ANSWER_SECONDS} s")
