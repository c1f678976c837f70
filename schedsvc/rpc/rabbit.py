"""All that touches the private parts of oslo.messaging's RabbitMQ driver.

Its own listener acknowledges on receipt and publishes on other connections. We keep its connections
and its queue declarations, so that TLS, failover and queue types match the rest of the cloud, and
drive the channel ourselves.
"""

import contextlib
import copy
import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import amqp
import oslo_messaging
from amqp import spec
from kombu.messaging import Producer
from oslo_config import cfg
from oslo_messaging._drivers import common, impl_rabbit

from schedsvc.config.loading import ConfigError, option_label, validate
from schedsvc.engine.text import describe, plain, quoted
from schedsvc.rpc.messages import Outgoing

Transport = Any

_MOST_TAPPED_BYTES = 64 << 20
_TAP_PREFETCH = 8
_WAIT_STEP_SECONDS = 0.5
# Well above the time that a quorum queue takes to elect a leader, as giving up leaves a commit in doubt.
ANSWER_SECONDS = 60


def open_transport(conf: cfg.ConfigOpts) -> Transport:
    """Checks the options; nothing connects yet."""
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
    _check_queue_options(transport._driver.conf.oslo_messaging_rabbit)
    return transport


def _check_queue_options(options: Any) -> None:
    """The driver finds these only when it connects, which we retry for ever."""
    section = "[oslo_messaging_rabbit]"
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
    """Of the brokers in the URL."""
    return [f"{host.hostname}:{host.port or 5672}" for host in transport._driver._url.hosts] or [
        "localhost:5672"
    ]


def count_consumers(transport: Transport, broker: int, queue: str) -> int | None:
    """Log in once to that one of `addresses`, and declare nothing. None if it has no such queue."""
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
    """Whether the broker will not take a message: it is too large, or we have no right to send it."""
    refusals = (amqp.AccessRefused, amqp.PreconditionFailed)
    return isinstance(error, refusals) and error.method_sig == spec.Basic.Publish


def is_partial_commit(error: BaseException) -> bool:
    """Whether a transaction took effect, but for a message that some queue rejected."""
    return isinstance(error, amqp.PreconditionFailed) and error.method_sig == spec.Tx.Commit


def _payload(channel: Any, raw: Any) -> object:
    message = channel.message_to_python(raw)
    message.accept = {"application/json"}
    return message.payload


class _Link:
    def __init__(self, transport: Transport) -> None:
        """Waits for a broker, by the driver's own rules of retry and failover."""
        self._driver = transport._driver
        self._oslo: impl_rabbit.Connection = self._driver._connection_pool.create(common.PURPOSE_LISTEN)

    def heartbeat(self) -> None:
        if self._oslo._heartbeat_supported_and_enabled():
            self._oslo._heartbeat_check()

    def close(self) -> None:
        with contextlib.suppress(Exception):
            # Otherwise the broker may still deliver to them, or cancel them, as the channel closes.
            for tag in list(self._oslo.channel.callbacks):
                self._oslo.channel.basic_cancel(tag)
            self._oslo.close()

    def abandon(self) -> None:
        """Drop the socket without a goodbye that a dead broker would never answer."""
        with contextlib.suppress(Exception):
            self._oslo.connection.collect(socket_timeout=1)


class FanoutLink(_Link):
    """Acknowledges on receipt: the next report makes up for a lost one."""

    def listen(self, topic: str, on_message: Callable[[object], None]) -> None:
        def receive(message: Any) -> None:
            message.acknowledge()
            on_message(dict(message))

        self._oslo.declare_fanout_consumer(topic, receive)

    def consume(self, seconds: float) -> bool:
        """The driver reconnects by itself, which may take any time. False if it has yet to."""
        with contextlib.suppress(common.Timeout):
            self._oslo.consume(timeout=seconds)
        return bool(self._oslo.connection.connected and not self._oslo._new_tags)


class TapLink(_Link):
    """Gets copies in a queue of its own. It declares nothing else, and publishes nothing."""

    def listen(self, topic: str, length: int, on_message: Callable[[Callable[[], object]], None]) -> None:
        """Raises LookupError until a scheduler has made the exchanges. One queue keeps the order."""
        channel = self._channel = self._oslo.channel
        bounds = {"x-max-length": length, "x-max-length-bytes": _MOST_TAPPED_BYTES, "x-overflow": "drop-head"}
        queue = f"schedsvc-shadow.{topic}.{uuid.uuid4().hex}"
        channel.queue_declare(queue, exclusive=True, arguments={"x-queue-type": "classic", **bounds})
        for exchange in (self._driver._default_exchange, f"{topic}_fanout"):
            try:
                channel.queue_bind(queue, exchange, topic)
            except amqp.NotFound:
                raise LookupError(f"no exchange {exchange} yet; is the stock scheduler running?") from None

        def receive(raw: Any) -> None:
            channel.basic_ack(raw.delivery_tag)
            on_message(partial(_payload, channel, raw))

        # With no acknowledgements the broker would pile copies up outside the queue's bounds.
        channel.basic_qos(0, _TAP_PREFETCH, False)
        channel.basic_consume(queue, callback=receive)

    def consume(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            self._channel.connection.drain_events(timeout=seconds)


class RequestLink(_Link):
    """One transactional channel. It never reconnects: after any error its delivery tags are void."""

    blocked_since: float | None = None
    """Set while the broker, short of memory or disk, reads nothing from publishers."""

    def listen(
        self,
        queues: list[str],
        prefetch: int,
        on_message: Callable[[Callable[[], object], int, bool], None],
        on_return: Callable[[Outgoing], None],
    ) -> None:
        """`on_message` gets a function that decodes the body, the delivery tag and the redelivery flag."""
        self._exchange = self._driver._default_exchange
        for queue in queues:
            self._oslo.declare_topic_consumer(self._exchange, queue)
        channel = self._channel = self._oslo.channel
        self._prefetch = prefetch
        channel.basic_qos(0, prefetch, False)
        self._producer = self._transactional_producer(channel)
        channel.connection.on_blocked = lambda _reason: setattr(self, "blocked_since", time.monotonic())
        channel.connection.on_unblocked = lambda: setattr(self, "blocked_since", None)

        def returned(_error: object, exchange: str, routing_key: str, raw: Any) -> None:
            # kombu expects every message to have this, and a returned one does not.
            raw.delivery_info = {}
            body = channel.message_to_python(raw).body
            on_return(Outgoing(routing_key, body.encode() if isinstance(body, str) else body, not exchange))

        def receive(raw: Any) -> None:
            again = bool(raw.delivery_info.get("redelivered"))
            on_message(partial(_payload, channel, raw), raw.delivery_tag, again)

        # The driver's own handler of returned messages raises, which would cost us the connection.
        channel.events["basic_return"].clear()
        channel.events["basic_return"].add(returned)
        for consumer, tag in self._oslo._consumers.items():
            consumer.queue.consume(callback=receive, consumer_tag=str(tag))

    @staticmethod
    def _transactional_producer(channel: Any) -> Producer:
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
        """Hand over all that has arrived, without waiting."""
        with contextlib.suppress(TimeoutError):
            while True:
                self._channel.connection.drain_events(timeout=0)

    def publish(self, outgoing: Outgoing) -> None:
        self._publish(self._producer, outgoing)

    def refusal_of(self, outgoing: Outgoing) -> str | None:
        """Why the broker would not take it. It is tried in a transaction that is never committed."""
        channel = self._channel.connection.channel()
        try:
            self._publish(self._transactional_producer(channel), outgoing)
            self._ask(channel, spec.Tx.Rollback, spec.Tx.RollbackOk)
            why = None
        except amqp.ChannelError as error:
            if not is_refusal(error):
                raise
            why = plain(error.reply_text)
        channel.close()
        return why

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
        """Returns once the broker has read, and not refused, all that came before. It changes nothing."""
        self._ask(self._channel, spec.Basic.Qos, spec.Basic.QosOk, "lBb", (0, self._prefetch, False))

    def commit(self) -> None:
        self._ask(self._channel, spec.Tx.Commit, spec.Tx.CommitOk)

    def _ask(self, channel: Any, method: object, answer: object, *arguments: object) -> None:
        """With heartbeats and a time limit, which the library's own calls lack. An alarm does not count."""
        channel.send_method(method, *arguments)
        waited = 0.0
        while waited < ANSWER_SECONDS:
            with contextlib.suppress(TimeoutError):
                channel.wait(answer, timeout=_WAIT_STEP_SECONDS)
                return
            self.heartbeat()
            waited = waited + _WAIT_STEP_SECONDS if self.blocked_since is None else 0
        raise TimeoutError(f"the broker has not answered in {ANSWER_SECONDS} s")
