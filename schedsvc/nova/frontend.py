"""The front end that takes the place of nova-scheduler: its RPC methods, start, periodic jobs and reload."""

import logging
import time
import uuid
from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import timedelta

import oslo_messaging
import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.engine.text import plain
from schedsvc.nova import settings, wire
from schedsvc.nova.clients import NovaClients
from schedsvc.nova.db import discovery
from schedsvc.nova.db.cell_reads import list_nodes
from schedsvc.nova.db.heartbeat import Heartbeat
from schedsvc.nova.notifications import Notifications
from schedsvc.nova.placement.writer import AllocationWriter
from schedsvc.nova.refresh import Refresher
from schedsvc.nova.reservations.reconciler import ReservationReconciler
from schedsvc.nova.scheduling.components import Components
from schedsvc.nova.scheduling.operation import SelectDestinations
from schedsvc.nova.scheduling.reporting import Reporter
from schedsvc.nova.scheduling.state import State
from schedsvc.rpc import rabbit
from schedsvc.rpc.messages import Message, RemoteError
from schedsvc.rpc.server import Receipt
from schedsvc.service import metrics
from schedsvc.service.frontend import PING, Frontend
from schedsvc.service.operation import BaseOperation, BlockingOperation, Done, Operation
from schedsvc.service.plugin_state import Policies
from schedsvc.service.process import Process
from schedsvc.service.threads import every
from schedsvc.store import database
from schedsvc.store.ledger import Ledger

LOG = logging.getLogger(__name__)

_SERVER_UPDATES = ("update_instance_info", "delete_instance_info", "sync_instance_info")
_AGGREGATE_UPDATES = ("update_aggregates", "delete_aggregate")
_BASE_API_VERSION = "1.1"
_RECONCILE_SECONDS = 1
_REFRESH_SECONDS = 1
_PLACEMENT_CHECK_SECONDS = 5
_PRUNE_SECONDS = 60
_DEFAULT_DISCOVERY_SECONDS = 60


class NovaFrontend(Frontend[sa.Connection]):
    topic = wire.TOPIC
    rpc_version = wire.RPC_VERSION

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._settings = settings.read(conf)
        self._clients = clients = NovaClients(conf)
        super().__init__(conf, clients.api)
        self._heartbeat = Heartbeat(database.connect(conf), conf.host, clients)
        self._refresher = Refresher(clients)
        oslo_messaging.set_transport_defaults(wire.EXCHANGE)
        self.transport = rabbit.open_transport(conf)
        # It has an engine of its own, so that calls that hold every connection cannot hold up scheduling.
        ledger_engine = database.connect(conf, "api_database")
        self.ledger = Ledger(ledger_engine, lambda *_: None, lambda *_: None, database.utcnow())
        self._state = state = State(self._settings, self.ledger.claims)
        self._components = Components(
            owner=uuid.uuid4().hex,
            clients=clients,
            state=state,
            queue=self.queue,
            writer=AllocationWriter(clients.placement, clients.providers),
            reconciler=ReservationReconciler(clients, state.reservations, self.queue),
            reporter=Reporter(self.recorder, Notifications(conf), clients, state, self.queue, self.closing),
            stopping=self.stopping,
        )
        self.methods = {"select_destinations": self._select_destinations}

    def _select_destinations(self, message: Message, receipt: Receipt | None) -> SelectDestinations:
        self._refresher.note_call()
        return SelectDestinations(self._components, self._settings, message, receipt)

    def policies(self) -> Policies:
        return {"compute": self._settings.policy}

    def log_settings(self) -> None:
        policy, choices = self._settings.policy, self._settings.choices
        for kind, plugins, option in (
            ("Filters", policy.filters, choices.filters),
            ("Weighers", policy.weighers, choices.weighers),
        ):
            LOG.info("%s, from %s: %s", kind, option.label, ", ".join(name for name, _ in plugins) or "none")

    def export_metrics(self) -> None:
        cells = self._clients.cells
        metrics.watch(self.ledger.claims.__len__)
        metrics.depends_on(self._clients.placement.health)
        metrics.depends_on(cells.waits)
        metrics.gauge_by(
            "cell_up",
            "0 while a cell's database is known to be silent or failing.",
            "cell",
            lambda: {cell.name: cell.answering for cell in cells.all()},
        )
        metrics.gauge(
            "allocations_kept",
            "Allocations that may be unused, and were left for the operator.",
            lambda: len(self._state.reservations.kept()),
        )

    def check_accounts(self) -> None:
        self._clients.placement.check_account()

    def start(self, process: Process) -> None:
        conf, stopping = self.conf, self.stopping
        process.with_database(self._load_hosts)
        if conf.report_interval:
            every(conf.report_interval, "heartbeat", self._send_heartbeat, stopping)
        if (seconds := conf.scheduler.discover_hosts_in_cells_interval) >= 0:
            every(seconds or _DEFAULT_DISCOVERY_SECONDS, "discovery of hosts", self._discover_hosts, stopping)
        self._refresher.note_start()
        every(_REFRESH_SECONDS, "refresh of cached state", self._refresh, stopping)
        every(_RECONCILE_SECONDS, "review of reservations", self._reconcile, stopping)
        every(_PLACEMENT_CHECK_SECONDS, "check of Placement", self._clients.placement.check_health, stopping)
        self.transact_every(_PRUNE_SECONDS, "pruning of caches and releases", self._prune)

    def _load_hosts(self) -> None:
        clients, now = self._clients, time.monotonic()
        clients.cells.mappings.since(now).result()
        for cell, why in list_nodes(clients.cells.all(), now).items():
            LOG.warning("Starting without cell %s: %s", cell.name, why)
        self._heartbeat.beat()
        self._state.apply_changes(clients.cells.all(), clients.aggregates.since(now).result())

    def _send_heartbeat(self) -> None:
        try:
            self._heartbeat.beat()
        except sa.exc.DBAPIError as error:
            # One dead connection is not an outage.
            if database.is_disconnect(error) and not error.connection_invalidated:
                self._clients.note_outage()
            raise

    def _discover_hosts(self) -> None:
        if self._heartbeat.is_leader():
            discovery.discover(self._clients, time.monotonic())

    def _refresh(self) -> None:
        self._refresher.refresh(self._settings.max_age)

    def _reconcile(self) -> None:
        if self._state.reservations.by_id:
            self._components.reconciler.review_all(self._components.owner)

    def _prune(self, db: sa.Connection) -> None:
        max_age = self._settings.max_age + _PRUNE_SECONDS
        self._clients.candidates.forget_before(time.monotonic() - max_age)
        self._state.reservations.forget_usage_before(database.utcnow() - timedelta(seconds=max_age))
        self.ledger.prune_releases(db)

    def on_connected(self, first: bool) -> None:
        if first:
            LOG.info("Ready, with %d hosts", len(self._state.host_cache.reported))

    def on_reload(self) -> None:
        self._clients.cells.mappings.since(time.monotonic())

    def reconfigure(self, conf: cfg.ConfigOpts) -> None:
        self._settings = settings.read(conf)

    def drain(self, seconds: float) -> None:
        self._components.reporter.drain(seconds)
        super().drain(seconds)

    def operation_for(
        self, message: Message, receipt: Receipt | None
    ) -> Operation[sa.Connection] | BlockingOperation[sa.Connection] | Done:
        """Only `select_destinations` is scheduled. Every compute sends the others, so they take no lock."""
        if message.namespace is None and message.method in self.methods:
            return super().operation_for(message, receipt)
        try:
            return Done(message.reply(self._reply_at_once(message)))
        except RemoteError as error:
            LOG.error("Request %s failed: %s", plain(message.method), error)
            return Done(message.reply_failure(error))

    def _reply_at_once(self, message: Message) -> object:
        method = message.method
        if (message.namespace, method) == ("baseapi", "ping"):
            message.check_version(_BASE_API_VERSION)
            return {"service": wire.TOPIC, "arg": message.args.get("arg")}
        if message.namespace is None and method == PING and self.conf.rpc_ping_enabled:
            return "pong"
        if message.namespace is not None or method not in _SERVER_UPDATES + _AGGREGATE_UPDATES:
            raise message.no_such_method()
        message.check_version(wire.RPC_VERSION)
        # We read the databases, not these messages. Aggregates are checked for every call anyway.
        for cell in self._clients.cells.all() if method in _SERVER_UPDATES else ():
            cell.expect_change()
        return None

    def decode(self, operation: BaseOperation[sa.Connection]) -> None:
        if isinstance(operation, SelectDestinations):
            operation.decode()

    def begin(self, batch: Sequence[Operation[sa.Connection]]) -> AbstractContextManager[sa.Connection]:
        return self.ledger.transaction()
