"""The child zones of a parent, and the calls to them."""

import logging
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

import oslo_messaging
from oslo_config import cfg

from schedsvc.client import VERSION
from schedsvc.engine.text import describe
from schedsvc.rpc.rabbit import Transport
from schedsvc.service.threads import DaemonExecutor, every
from schedsvc.standalone import bus, options
from schedsvc.standalone.settings import ZoneAddress

LOG = logging.getLogger(__name__)

MAX_DEPTH = 4
_CALLS_AT_ONCE = 8
_SLACK_SECONDS = 1


class ChildZone:
    def __init__(self, conf: cfg.ConfigOpts, name: str, address: ZoneAddress, transport: Transport) -> None:
        self.name = name
        self.timeout: float = conf.schedsvc.zone_timeout
        self._most_failures: int = conf.schedsvc.zone_failures_to_offline
        self._failures = 0
        if address.transport_url:
            transport = bus.open_other(conf, address.transport_url, options.ZONE_SECTION + name)
        target = oslo_messaging.Target(topic=address.topic, version=VERSION)
        self._rpc = oslo_messaging.get_rpc_client(transport, target, timeout=self.timeout, retry=1)
        # Each zone has its own threads, so that a dead one holds up no other, and a busy one no poll.
        self._calls = DaemonExecutor(f"zone {name}", _CALLS_AT_ONCE)
        self._polls = DaemonExecutor(f"poll {name}", 1)

    @property
    def online(self) -> bool:
        return self._failures < self._most_failures

    def call(self, context: Mapping[str, Any], method: str, **args: object) -> Future[Any]:
        return self._calls.submit(partial(self._rpc.call, dict(context), method, **args))

    def hand_over(self, context: Mapping[str, Any], method: str, **args: object) -> Future[Any]:
        """Send a request. The result is the child's outcomes, or None if it waits in the child's queue.

        A child decides an id once, so asking twice is safe. Giving the request to another zone would not be.
        """

        def send() -> Any:
            try:
                return self._rpc.call(dict(context), method, **args)
            except oslo_messaging.MessagingTimeout:
                return self._rpc.cast(dict(context), method, **args)

        return self._calls.submit(send)

    def poll(self) -> None:
        answer = self._polls.submit(partial(self._rpc.call, {}, "get_summary"))
        was_online = self.online
        try:
            answer.result(self.timeout + _SLACK_SECONDS)
        except Exception as error:
            answer.cancel()
            self._failures += 1
            if was_online and not self.online:
                text = "Zone %s is offline after %d failed polls: %s"
                LOG.warning(text, self.name, self._failures, describe(error))
        else:
            self._failures = 0
            if not was_online:
                LOG.info("Zone %s is online again", self.name)

    def start_polling(self, seconds: float, stopping: threading.Event) -> None:
        every(seconds, f"poll of zone {self.name}", self.poll, stopping)
