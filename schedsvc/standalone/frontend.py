"""The standalone front end: its RPC methods, its start, its periodic jobs and its reload."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from functools import partial

from oslo_config import cfg

from schedsvc.client import VERSION
from schedsvc.engine.text import plain
from schedsvc.rpc.memory import MemoryServer
from schedsvc.rpc.messages import Message, Outgoing
from schedsvc.rpc.server import Receipt, Receiver, Server
from schedsvc.service import metrics
from schedsvc.service.frontend import Frontend
from schedsvc.service.operation import BaseOperation, BlockingOperation, Done, Operation
from schedsvc.service.plugin_state import Policies
from schedsvc.service.process import Process
from schedsvc.service.threads import Spool, call_each, every
from schedsvc.standalone import bus, cycle, outcomes, request, settings
from schedsvc.standalone.cycle import Cycle, Shared
from schedsvc.standalone.operations import backends, create, queries
from schedsvc.standalone.operations.base import StandaloneOperation
from schedsvc.standalone.state import State
from schedsvc.standalone.zones import ChildZone
from schedsvc.store import database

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
_CLAIM_EXPIRY_SECONDS = 30
_PRUNE_SECONDS = 600


class StandaloneFrontend(Frontend[Cycle]):
    rpc_version = VERSION
    methods = _METHODS
    other_methods = queries.Ping

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        first_settings = settings.read(conf)
        super().__init__(conf, database.connect(conf))
        self.topic = conf.scheduler_topic
        self.transport = bus.open_transport(conf)
        self.state = State(first_settings, self.engine)
        self.ledger = self.state.ledger
        self._report_requests: Spool[Callable[[], None]] = Spool("requests for reports", call_each, limit=100)
        zones = {name: ChildZone(conf, name, at, self.transport) for name, at in first_settings.zones.items()}
        self.shared = Shared(self.recorder, zones, self._ask_for_report)
        self._last_arrival = time.monotonic()

    def make_server(self, receiver: Receiver) -> Server | MemoryServer:
        if bus.is_in_process(self.conf):
            return MemoryServer(self.transport, self.topic, self.conf.host, receiver)
        return super().make_server(receiver)

    def policies(self) -> Policies:
        return self.state.settings.policies

    def log_settings(self) -> None:
        current = self.state.settings
        for topic, policy in current.policies.items():
            filters = ", ".join(name for name, _ in policy.filters) or "none"
            weighers = ", ".join(name for name, _ in policy.weighers) or "none"
            driver = type(current.drivers[topic]).__name__
            LOG.info("For %s: %s. Filters: %s. Weighers: %s", topic, driver, filters, weighers)
        for warning in current.warnings:
            LOG.warning("Check the configuration: %s", warning)

    def export_metrics(self) -> None:
        metrics.watch(self.ledger.claims.__len__, self._report_times)
        metrics.gauge("oldest_claim_seconds", "The oldest claim's age.", self.ledger.claims.oldest_age)

    def _report_times(self) -> list[tuple[str, str, datetime]]:
        copies = {topic: dict(reports) for topic, reports in self.state.reports.items()}
        return [(topic, backend, at) for topic in copies for backend, (_, at) in copies[topic].items()]

    def start(self, process: Process) -> None:
        options = self.conf.schedsvc
        max_age = timedelta(seconds=options.decision_max_age)

        def prune_outcomes() -> None:
            outcomes.prune(self.engine, database.utcnow() - max_age)

        every(_PRUNE_SECONDS, "pruning of outcomes", prune_outcomes, self.stopping)
        seconds = min(_CLAIM_EXPIRY_SECONDS, options.claim_max_age or _CLAIM_EXPIRY_SECONDS)
        self.transact_every(seconds, "expiry of claims", expire_claims)
        for zone in self.shared.zones.values():
            zone.start_polling(options.zone_poll_interval, self.stopping)

    def on_disconnected(self) -> None:
        self.shared.note_no_broker()

    def on_connected(self, first: bool) -> None:
        self._report_requests.put(partial(bus.ask_everyone_for_reports, self.transport))
        LOG.info("Ready")

    def _ask_for_report(self, topic: str, host: str) -> None:
        self._report_requests.put(partial(bus.ask_for_report, self.transport, topic, server=host))

    def reconfigure(self, conf: cfg.ConfigOpts) -> None:
        new_settings = settings.read(conf)
        if new_settings.zones != self.state.settings.zones:
            LOG.warning("A change of child zones takes effect at the next start")
        self.state.reconfigure(new_settings)

    def drain(self, seconds: float) -> None:
        super().drain(seconds)
        self.engine.dispose()

    def operation_for(
        self, message: Message, receipt: Receipt | None
    ) -> Operation[Cycle] | BlockingOperation[Cycle] | Done:
        # After a long silence, as in a broker alarm, the hosts' reports may be just behind this message.
        if message.arrived - self._last_arrival > self.state.settings.down_time.total_seconds() / 2:
            self.shared.outage_ended = message.arrived
        self._last_arrival = message.arrived
        operation = super().operation_for(message, receipt)
        if receipt is None:
            if not isinstance(operation, backends.UpdateServiceCapabilities):
                LOG.error("Dropped a fanout of %s: only reports may be fanouts", plain(message.method))
                return Done()
            self.shared.last_report_arrived = message.arrived
        return operation

    def decode(self, operation: BaseOperation[Cycle]) -> None:
        if isinstance(operation, StandaloneOperation):
            operation.decode(self.state.settings)

    def begin(self, batch: Sequence[Operation[Cycle]]) -> AbstractContextManager[Cycle]:
        return cycle.begin(self.state, self.shared)

    def on_undeliverable(self, cast: Outgoing) -> None:
        """Hand the request back on behalf of the host that cannot be reached, so that another is tried."""
        sent = Message.decode(json.loads(cast.body))
        args = {
            "id": sent.args["id"],
            "attempt": sent.args["attempt"],
            "host": cast.routing_key.partition(".")[2],
            "reason": "the broker could not deliver the request to it",
        }
        operation = create.HandBack(Message("hand_back", args, VERSION, context=sent.context))
        operation.needs_decoding = True
        self.queue.add(operation)


def expire_claims(current: Cycle) -> None:
    """This job also keeps an idle replica's view of the hosts, and so its metrics, up to date."""
    current.state.refresh(current.now)
    current.state.ledger.prune_releases(current.db)
    if max_age := current.settings.claim_max_age:
        for claim in current.claims.next_unfinished(len(current.claims)):
            if claim.created_at < current.now - max_age:
                current.claims.finish(claim, current.now)
