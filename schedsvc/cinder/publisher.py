"""Send notifications, decision records and requests for reports, each on a thread of its own."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

from oslo_config import cfg
from oslo_context.context import RequestContext

from schedsvc.cinder import wire
from schedsvc.engine.entry import Entry
from schedsvc.rpc import sending
from schedsvc.rpc.messages import Message
from schedsvc.rpc.rabbit import Transport
from schedsvc.service import metrics
from schedsvc.service.recorder import Recorder
from schedsvc.service.threads import DaemonExecutor, Spool, call_each

_ASK = "publish_service_capabilities"
_MOST_CALLS = 8
_CALL_TIMEOUT_SECONDS = 30


class BusPublisher:
    def __init__(self, conf: cfg.ConfigOpts, transport: Transport, recorder: Recorder) -> None:
        self._recorder = recorder
        self._host = conf.host
        self._transport = transport
        self._notifier = sending.Notifier(conf)
        self._notifications: Spool[Callable[[], None]] = Spool("notifications", call_each, limit=30_000)
        self._report_requests: Spool[Callable[[], None]] = Spool("requests for reports", call_each, limit=100)
        self._callers = DaemonExecutor("calls to backends", _MOST_CALLS)
        metrics.watch_losses("notifications", lambda: self._notifications.lost)

    @property
    def notifying(self) -> bool:
        return self._notifier.enabled

    def notify(
        self, who: RequestContext, priority: str, source: str, event: str, payload: Mapping[str, Any]
    ) -> None:
        self._notifications.put(
            partial(self._notifier.send, who, priority, f"{source}.{self._host}", event, payload)
        )

    def ask_for_report(self, topic: str, server: str) -> None:
        self._ask("3.0", topic=topic, server=server)

    def ask_everyone_for_reports(self, pins: wire.Pins) -> None:
        self._ask("3.0", topic=wire.VOLUME, fanout=True)
        if pins.allow(wire.BACKUP, "2.2"):
            self._ask("2.2", topic=wire.BACKUP, fanout=True)

    def _ask(self, version: str, **target: object) -> None:
        self._report_requests.put(partial(sending.cast, self._transport, _ASK, version, **target))

    def call_backend(self, topic: str, server: str) -> Future[object]:
        """Make a call that cinder-volume answers from memory."""
        call = partial(sending.call, self._transport, "get_capabilities", "3.0", _CALL_TIMEOUT_SECONDS)
        return self._callers.submit(partial(call, {"discover": False}, topic=topic, server=server))

    def record(self, message: Message, subject: str, entry: Entry) -> None:
        self._recorder.record(message, subject, entry)

    def drain(self, timeout: float) -> None:
        self._notifications.drain(timeout)
