"""Put the parts together, and run them until told to stop."""

import json
import logging
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from importlib.metadata import version

from oslo_config import cfg

from schedsvc.client import VERSION
from schedsvc.engine.text import plain
from schedsvc.rpc.messages import Message, Outgoing
from schedsvc.rpc.server import Receipt
from schedsvc.service import metrics
from schedsvc.service.loop import SchedulingLoop
from schedsvc.service.process import Process
from schedsvc.service.recorder import Recorder
from schedsvc.service.redeliveries import Redeliveries
from schedsvc.service.threads import Spool, call_each, every
from schedsvc.standalone import bus, cycle, outcomes, request, settings
from schedsvc.standalone.cycle import Cycle, Surroundings
from schedsvc.standalone.operations import backends, chores, create, queries
from schedsvc.standalone.operations.base import StandaloneOperation
from schedsvc.standalone.state import State
from schedsvc.standalone.zones import ChildZone
from schedsvc.store import database, migrate

LOG = logging.getLogger(__name__)

_METHODS: dict[str, type[StandaloneOperation]] = {
    **dict.fromkeys(request.TOPIC_OF, create.Place),
    "hand_back": create.HandBack,
    "update_service_capabilities": backends.UpdateServiceCapabilities,
    "finish_request": backends.FinishRequest,
    "select_destinations": queries.SelectDestinations,
    "offer_hosts": queries.OfferHosts,
    "get_outcome": queries.GetOutcome,
    "get_summary": queries.GetSummary,
}
_PING = "oslo_rpc_server_ping"
_SIGNAL_CHECK_SECONDS = 0.25
_DRAIN_SECONDS = 2
_TIDY_EVERY = 30
_PRUNE_EVERY = 600


class Scheduler:
    def __init__(self, process: Process, conf: cfg.ConfigOpts) -> None:
        """Checks the whole configuration, and connects to nothing."""
        self._process = process
        self._conf = conf
        chosen = settings.read(conf)
        self._engine = database.connect(conf)
        self._transport = bus.open_transport(conf)
        self._state = State(chosen, self._engine)
        self._questions: Spool[Callable[[], None]] = Spool("requests for reports", call_each, limit=100)
        zones = {name: ChildZone(conf, name, at, self._transport) for name, at in chosen.zones.items()}
        self._around = Surroundings(Recorder(conf, self._engine), zones, self._ask_for_report)
        self._last_arrival = time.monotonic()
        self._server = bus.server(conf, self._transport, self._receive, self._hand_back)
        self._worker: SchedulingLoop[Cycle] = SchedulingLoop(
            lambda _: cycle.begin(self._state, self._around),
            self._server.settle,
            conf.schedsvc.batch_size,
            process.stopping,
            Redeliveries(self._engine, process.stopping),
        )

    @property
    def listening(self) -> bool:
        return self._server.listening

    def run(self) -> None:
        conf, stopping = self._conf, self._process.stopping
        LOG.info("Starting schedsvc %s as %s on %s", version("schedsvc"), conf.scheduler_topic, conf.host)
        self._log_settings()
        metrics.watch_server(self._server)
        metrics.watch(self._state.ledger.claims.__len__, self._report_times)
        metrics.gauge("oldest_claim_seconds", "The oldest claim's age.", self._state.ledger.claims.oldest_age)
        metrics.listen(conf, stopping)
        self._process.with_database(lambda: migrate.upgrade(self._engine))
        self._start_chores()
        self._server.start()
        heard = False
        while not stopping.is_set():
            if not (heard and self._server.listening):
                self._around.note_no_broker()
                if heard := self._server.listening:
                    self._questions.put(partial(bus.ask_everyone_for_reports, self._transport))
                    LOG.info("Ready")
                    self._process.announce_ready()
            self._worker.step(_SIGNAL_CHECK_SECONDS if heard else 0.02)
            if self._process.take_reload_request():
                self._reload()
        self._server.stop()
        self._around.recorder.drain(_DRAIN_SECONDS)
        self._engine.dispose()
        LOG.info("Stopped")

    def _start_chores(self) -> None:
        ours, stopping = self._conf.schedsvc, self._process.stopping
        self._around.recorder.start_pruning(stopping)
        kept_for = timedelta(seconds=ours.decision_max_age)
        every(
            _PRUNE_EVERY,
            "pruning of outcomes",
            lambda: outcomes.prune(self._engine, database.utcnow() - kept_for),
            stopping,
        )
        period = min(_TIDY_EVERY, ours.claim_max_age or _TIDY_EVERY)
        every(period, "tidying of claims", self._tidy, stopping)
        for zone in self._around.zones.values():
            zone.start_polling(ours.zone_poll_interval, stopping)

    def _tidy(self) -> None:
        task = chores.Tidy()
        task.series = chores.Tidy
        self._worker.submit(task)

    def _hand_back(self, cast: Outgoing) -> None:
        """On behalf of a host that cannot be sent its work, so that another is tried."""
        sent = Message.decode(json.loads(cast.body))
        args = {
            "id": sent.args["id"],
            "attempt": sent.args["attempt"],
            "host": cast.routing_key.partition(".")[2],
            "reason": "the broker could not deliver the request to it",
        }
        operation = create.HandBack(Message("hand_back", args, VERSION, context=sent.context))
        self._decode(operation, known=True)
        self._worker.submit(operation)

    def _note_arrival(self, arrived: float) -> None:
        """After a long silence, as in a broker alarm, the hosts' reports may be just behind this message."""
        if arrived - self._last_arrival > self._state.settings.down_time.total_seconds() / 2:
            self._around.deaf_until = arrived
        self._last_arrival = arrived

    def _receive(self, message: Message, receipt: Receipt | None) -> None:
        self._note_arrival(message.arrived)
        known = _METHODS.get(message.method) if message.namespace is None else None
        operation = (known or queries.Ping)(message, receipt)
        if receipt is None and known is not backends.UpdateServiceCapabilities:
            LOG.error("Dropped a fanout of %s: only reports may go to every replica", plain(message.method))
            return
        if message.redelivered:
            # It may be what killed the last process, so it is read only once it is on trial.
            operation.deferred = partial(self._decode, operation, known is not None)
        else:
            self._decode(operation, known is not None)
        if receipt is None:
            self._around.reports_heard = message.arrived
        self._worker.submit(operation)

    def _decode(self, operation: StandaloneOperation, known: bool) -> None:
        message = operation.message
        try:
            if known:
                message.check_version(VERSION)
            elif not (message.method == _PING and self._conf.rpc_ping_enabled):
                raise message.no_such_method()
            operation.decode(self._state.settings)
        except Exception as error:
            operation.blame(error)

    def _ask_for_report(self, topic: str, host: str) -> None:
        self._questions.put(partial(bus.ask_for_report, self._transport, topic, server=host))

    def _report_times(self) -> list[tuple[str, str, datetime]]:
        heard = {topic: dict(reports) for topic, reports in self._state.reports.items()}
        return [(topic, backend, at) for topic in heard for backend, (_, at) in heard[topic].items()]

    def _log_settings(self) -> None:
        chosen = self._state.settings
        for topic, policy in chosen.policies.items():
            filters, weighers = (
                ", ".join(name for name, _ in each) or "none" for each in (policy.filters, policy.weighers)
            )
            driver = type(chosen.drivers[topic]).__name__
            LOG.info("For %s: %s. Filters: %s. Weighers: %s", topic, driver, filters, weighers)
        for warning in chosen.warnings:
            LOG.warning("Check the configuration: %s", warning)

    def _reload(self) -> None:
        if self._process.reload(self._conf, self._apply):
            self._log_settings()

    def _apply(self, fresh: cfg.ConfigOpts) -> None:
        chosen = settings.read(fresh)
        if chosen.zones != self._state.settings.zones:
            LOG.warning("A change of child zones takes effect at the next start")
        self._state.reconfigure(chosen)
