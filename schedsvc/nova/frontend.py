"""Put the parts together, and run them until told to stop."""

import logging
import time
from importlib.metadata import version

import oslo_messaging
from oslo_config import cfg

from schedsvc.nova import settings, wire
from schedsvc.nova.clients import NovaClients
from schedsvc.nova.db.cell_reads import list_nodes
from schedsvc.nova.db.heartbeat import Heartbeat
from schedsvc.nova.desk import Desk
from schedsvc.nova.dispatch import Dispatcher
from schedsvc.nova.housekeeping import Housekeeping
from schedsvc.nova.notifications import Notifications
from schedsvc.nova.placement.writer import AllocationWriter
from schedsvc.nova.reservations.reconciler import ReservationReconciler
from schedsvc.nova.scheduling.bind import Office
from schedsvc.nova.scheduling.reporting import Reporter
from schedsvc.rpc import rabbit
from schedsvc.rpc.server import Server
from schedsvc.service import metrics
from schedsvc.service.process import Process
from schedsvc.service.recorder import Recorder
from schedsvc.service.redeliveries import Redeliveries
from schedsvc.store import database, migrate

LOG = logging.getLogger(__name__)

_SIGNAL_CHECK_SECONDS = 0.25
_FINISH_SECONDS = 4
_DRAIN_SECONDS = 1


class Scheduler:
    def __init__(self, process: Process, conf: cfg.ConfigOpts) -> None:
        """Checks the whole configuration, and connects to nothing."""
        self._process = process
        self._conf = conf
        chosen = settings.read(conf)
        cloud = self._cloud = NovaClients(conf)
        self._heartbeat = Heartbeat(database.connect(conf), conf.host, cloud)
        oslo_messaging.set_transport_defaults(wire.EXCHANGE)
        transport = rabbit.open_transport(conf)
        # On an engine of its own, so that calls that hold every connection cannot hold up deciding.
        self._desk = Desk(database.connect(conf, "api_database"), chosen, conf.schedsvc.batch_size)
        self._office = Office(
            cloud, self._desk, AllocationWriter(cloud.placement), ReservationReconciler(cloud, self._desk)
        )
        self._recorder = Recorder(conf, cloud.api)
        self._reporter = Reporter(self._recorder, Notifications(conf), cloud.placement, self._desk)
        self._dispatcher = Dispatcher(
            self._office,
            chosen,
            self._reporter,
            lambda done: self._server.settle(done),
            Redeliveries(cloud.api, self._desk.closing),
            conf.rpc_ping_enabled,
        )
        self._server: Server = Server(
            transport, wire.TOPIC, conf.host, conf.schedsvc.prefetch, self._dispatcher.receive
        )

    def run(self) -> None:
        stopping, worker = self._process.stopping, self._desk.worker
        self._process.answer_to_stocks_name()
        LOG.info("Starting schedsvc %s as %s on %s", version("schedsvc"), wire.SCHEDULER, self._conf.host)
        self._log_policy()
        metrics.watch_server(self._server)
        metrics.watch(self._desk.ledger.claims.__len__)
        self._export_metrics()
        metrics.listen(self._conf, stopping)
        self._cloud.placement.check_account()
        self._process.with_database(lambda: migrate.upgrade(self._cloud.api))
        self._process.with_database(self._join_cloud)
        Housekeeping(self._office, self._dispatcher, self._heartbeat).start(self._conf, stopping)
        self._recorder.start_pruning(stopping)
        self._server.start()
        announced = False
        while not stopping.is_set():
            worker.step(_SIGNAL_CHECK_SECONDS if announced else 0.01)
            if not announced and (announced := self._server.listening):
                LOG.info("Ready, with %d hosts", len(self._desk.state.host_cache.reported))
                self._process.announce_ready()
            if self._process.take_reload_request():
                self._reload()
        self._stop()

    def _export_metrics(self) -> None:
        cells, reservations = self._cloud.cells, self._desk.state.reservations
        metrics.depends_on(self._cloud.placement.health)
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
            lambda: len(reservations.kept()),
        )

    def _join_cloud(self) -> None:
        cloud, now = self._cloud, time.monotonic()
        cloud.cells.mappings.since(now).result()
        for cell, why in list_nodes(cloud.cells.all(), now).items():
            LOG.warning("Starting without cell %s: %s", cell.name, why)
        self._heartbeat.beat()
        self._desk.state.take_in(cloud.cells.all(), cloud.aggregates.since(now).result())

    def _stop(self) -> None:
        """Claims that are under way finish. The broker takes back the other calls."""
        self._dispatcher.stopping.set()
        deadline = time.monotonic() + _FINISH_SECONDS
        while self._dispatcher.busy and time.monotonic() < deadline:
            self._desk.worker.step(0.01)
        self._desk.closing.set()
        self._server.stop()
        self._reporter.drain(_DRAIN_SECONDS)
        LOG.info("Stopped")

    def _log_policy(self) -> None:
        chosen = self._dispatcher.settings
        for kind, plugins, listed in (
            ("Filters", chosen.policy.filters, chosen.choices.filters),
            ("Weighers", chosen.policy.weighers, chosen.choices.weighers),
        ):
            LOG.info("%s, from %s: %s", kind, listed.label, ", ".join(name for name, _ in plugins) or "none")

    def _reload(self) -> None:
        self._cloud.cells.mappings.since(time.monotonic())
        if self._process.reload(self._conf, self._apply):
            self._log_policy()

    def _apply(self, fresh: cfg.ConfigOpts) -> None:
        self._dispatcher.settings = settings.read(fresh)
