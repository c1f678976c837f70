"""Answer each message: a call on a thread of its own, the rest at once."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from schedsvc.compute.refusal import Refusal
from schedsvc.engine.text import plain
from schedsvc.nova import request, wire
from schedsvc.nova.scheduling.bind import Dropped, Office
from schedsvc.nova.scheduling.operation import SelectDestinations
from schedsvc.nova.scheduling.repeats import AlreadyAnswered
from schedsvc.nova.scheduling.reporting import Reporter
from schedsvc.nova.settings import Settings
from schedsvc.rpc.messages import Message, Outgoing, RemoteError
from schedsvc.rpc.server import Receipt, Settlement
from schedsvc.service import metrics
from schedsvc.service.loop import PoisonMessage
from schedsvc.service.plugin_lookups import DaemonExecutor
from schedsvc.service.redeliveries import Redeliveries

LOG = logging.getLogger(__name__)

_MOST_CALLS_AT_ONCE = 128
_ABOUT_SERVERS = ("update_instance_info", "delete_instance_info", "sync_instance_info")
_ABOUT_AGGREGATES = ("update_aggregates", "delete_aggregate")
_MOST_CRASHES = 3
_BASE_VERSION = "1.1"


@dataclass(eq=False)
class _Held:
    message: Message
    receipt: Receipt | None
    last_sign_of_life: float = field(default_factory=time.monotonic)


class Dispatcher:
    def __init__(
        self,
        office: Office,
        settings: Settings,
        reporter: Reporter,
        settle: Callable[[Iterable[Settlement]], None],
        redeliveries: Redeliveries,
        answer_pings: bool,
    ) -> None:
        self.settings = settings
        self.stopping = threading.Event()
        self._office = office
        self._reporter = reporter
        self._settle = settle
        self._redeliveries = redeliveries
        self._suspects = threading.Lock()
        self._answer_pings = answer_pings
        self._threads = DaemonExecutor("call", _MOST_CALLS_AT_ONCE)
        self._held: set[_Held] = set()
        self._turns: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()

    @property
    def busy(self) -> bool:
        return bool(self._held)

    def receive(self, message: Message, receipt: Receipt | None) -> None:
        try:
            if message.namespace is None and message.method == "select_destinations":
                message.check_version(wire.RPC_VERSION)
                self._held.add(held := _Held(message, receipt))
                # A call can be delivered again while its first delivery is still at work here.
                turn = self._turns.setdefault(message.id, threading.Semaphore())
                self._threads.submit(partial(self._serve, held, turn))
                return
            answer = message.reply(self._answer(message))
        except RemoteError as error:
            LOG.error("Cannot carry out %s: %s", plain(message.method), error)
            answer = message.reply_failure(error)
        self._settle([(receipt, answer)])

    def _answer(self, message: Message) -> object:
        method = message.method
        if (message.namespace, method) == ("baseapi", "ping"):
            message.check_version(_BASE_VERSION)
            return {"service": wire.TOPIC, "arg": message.args.get("arg")}
        if message.namespace is None and method == "oslo_rpc_server_ping" and self._answer_pings:
            return "pong"
        if message.namespace is not None or method not in (*_ABOUT_SERVERS, *_ABOUT_AGGREGATES):
            raise message.no_such_method()
        message.check_version(wire.RPC_VERSION)
        # The databases are the truth. Aggregates are checked for every call, so their news adds nothing.
        for cell in self._office.cloud.cells.all() if method in _ABOUT_SERVERS else ():
            cell.expect_change()
        return None

    def keep_callers_waiting(self) -> None:
        """A caller gives up after `heartbeat_timeout` seconds of silence."""
        now = time.monotonic()
        for held in list(self._held):
            timeout = held.message.heartbeat_timeout
            if timeout and now > held.last_sign_of_life + timeout / 3 and self._is_wanted(held):
                held.last_sign_of_life = now
                self._settle([(None, held.message.reply(None, ending=False))])

    def _is_wanted(self, held: _Held) -> bool:
        return not self.stopping.is_set() and (held.receipt is None or held.receipt.valid)

    def _check_wanted(self, held: _Held) -> None:
        if not self._is_wanted(held):
            raise Dropped

    def _serve(self, held: _Held, turn: threading.Semaphore) -> None:
        message = held.message
        try:
            with turn, self._on_trial(held) if message.redelivered else nullcontext():
                self._select(held)
        except Dropped:
            LOG.debug("Left a call to its next delivery", extra={"context": message.identity()})
        except Exception as error:
            self._finish(held, message.reply_failure(error))
            self._reporter.failed(message, error)
        finally:
            self._held.discard(held)

    @contextmanager
    def _on_trial(self, held: _Held) -> Iterator[None]:
        """Count a crash against the call beforehand, and take it back on surviving. Suspects go singly."""
        ids = [held.message.id]
        crashes = self._redeliveries.crashes(ids).get(held.message.id, 0)
        if crashes >= _MOST_CRASHES:
            raise PoisonMessage(f"the scheduler died on this request {crashes} times, so it is set aside")
        with self._suspects if crashes else nullcontext():
            self._redeliveries.set_crashes(ids, crashes + 1)
            try:
                yield
            finally:
                self._redeliveries.set_crashes(ids, crashes)

    def _finish(self, held: _Held, answer: list[Outgoing]) -> None:
        """Only the first answer counts: a second acknowledgement would close the channel."""
        if held in self._held:
            self._held.discard(held)
            self._settle([(held.receipt, answer)])

    def _select(self, held: _Held) -> None:
        message, began = held.message, time.monotonic()
        self._check_wanted(held)
        call = request.decode(message)
        selecting = SelectDestinations(self._office, self.settings, call, partial(self._check_wanted, held))
        try:
            selections = selecting.run()
        except AlreadyAnswered as why:
            self._finish(held, [])
            LOG.info(
                "Ignoring a repeated select_destinations call for server %s: %s",
                call.servers[0],
                why,
                extra={"context": message.identity()},
            )
        except Refusal as refusal:
            error = self._reporter.refused(call, selecting.survey, self.settings, refusal)
            self._finish(held, message.reply_failure(error))
        else:
            hosts = [wire.as_plain_host(listed[0]) for listed in selections]
            self._finish(held, message.reply(selections if call.wants_objects else hosts))
            if not selecting.reported_before:
                self._reporter.placed(call, selecting.survey, selecting.chosen, [h["host"] for h in hosts])
        ended = time.monotonic()
        metrics.time_request(message.arrived, began, selecting.decided_at or ended, ended)
