"""Put the parts together, and run them until told to stop."""

import logging
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib.metadata import version

from oslo_config import cfg
from sqlalchemy.exc import DBAPIError

from schedsvc.cinder import settings, sweeper, turn, versions, wire, workers
from schedsvc.cinder.compute import compute_for
from schedsvc.cinder.dispatch import Dispatcher
from schedsvc.cinder.housekeeping import Housekeeping
from schedsvc.cinder.operations.admin import Chore
from schedsvc.cinder.operations.create import CreateVolume
from schedsvc.cinder.outlet import BusOutlet
from schedsvc.cinder.state import State
from schedsvc.cinder.turn import Turn
from schedsvc.config.loading import ConfigError
from schedsvc.daemon import metrics
from schedsvc.daemon.background import every
from schedsvc.daemon.process import Process
from schedsvc.daemon.redeliveries import Redeliveries
from schedsvc.daemon.worker import Task, Worker
from schedsvc.rpc import rabbit
from schedsvc.rpc.server import Server
from schedsvc.store import database, migrate

LOG = logging.getLogger(__name__)

_SIGNAL_CHECK_SECONDS = 0.25
_DRAIN_SECONDS = 2


def begin_batch(state: State, batch: Sequence[Task[Turn]]) -> AbstractContextManager[Turn]:
    new = [task.resource_id for task in batch if isinstance(task, CreateVolume) and task.resource_id]
    return turn.begin(state, new)


class Scheduler:
    def __init__(self, process: Process, conf: cfg.ConfigOpts) -> None:
        """Checks the whole configuration, and connects to nothing."""
        self._process = process
        self._conf = conf
        self._upgrade_failed = False
        chosen = settings.read(conf)
        self._engine = database.connect(conf)
        transport = rabbit.open_transport(conf)
        self._outlet = BusOutlet(conf, transport, self._engine)
        self._state = State(conf, chosen, self._engine, self._outlet)
        redeliveries = Redeliveries(self._engine, process.stopping)
        self._worker: Worker[Turn] = Worker(
            lambda batch: begin_batch(self._state, batch),
            lambda settlements: self._server.settle(settlements),
            conf.schedsvc.batch_size,
            process.stopping,
            redeliveries,
        )
        self._dispatcher = Dispatcher(self._worker.submit, conf.rpc_ping_enabled)
        self._dispatcher.compute = compute_for(conf, chosen.policy)
        self._server: Server = Server(
            transport,
            wire.SCHEDULER,
            conf.host,
            conf.schedsvc.prefetch,
            self._dispatcher.receive,
            redeliveries.doubt,
        )

    def run(self) -> None:
        stopping = self._process.stopping
        self._process.answer_to_stocks_name()
        LOG.info("Starting schedsvc %s as %s on %s", version("schedsvc"), wire.SCHEDULER, self._conf.host)
        self._log_policy()
        metrics.ready_when("broker", lambda: self._server.listening)
        metrics.watch(self._state.ledger.claims.__len__, self._state.report_times)
        metrics.listen(self._conf, stopping)
        self._process.with_database(self._upgrade_tables)
        self._process.with_database(self._join_cloud)
        Housekeeping(self._state, self._engine, self._worker.submit).start(self._conf, stopping)
        self._outlet.recorder.start_pruning(stopping)
        self._server.start()
        while not (self._server.listening or stopping.wait(0.01)):
            pass
        self._state.serving_since = time.monotonic()
        self._outlet.ask_everyone_for_reports(self._state.pins)
        if timeout := self._conf.schedsvc.lost_request_timeout:
            sweep = sweeper.Sweeper(self._state, self._engine, self._server.empty_queues, self._worker.submit)
            every(timeout / sweeper.LOOKS, "sweep of lost requests", sweep.look, stopping)
        LOG.info("Ready, with %d pools from stored reports", len(self._state.catalog.fleet.hosts()))
        self._process.announce_ready()
        while not stopping.is_set():
            self._worker.step(_SIGNAL_CHECK_SECONDS)
            if self._process.take_reload_request():
                self._reload()
        self._server.stop()
        self._outlet.drain(_DRAIN_SECONDS)
        LOG.info("Stopped")

    def _upgrade_tables(self) -> None:
        try:
            migrate.upgrade(self._engine)
        except DBAPIError:
            self._upgrade_failed = True
            raise
        if self._upgrade_failed:
            self._state.heartbeat.note_outage()

    def _join_cloud(self) -> None:
        with turn.begin(self._state) as first:
            self._state.pins = versions.read_pins(first.db)
            self._state.heartbeat.declare_versions(first.db)
            lost = workers.clean_up(first.db, workers.lost_by_stock(first.service_id()), first.now)
            self._state.directory.refresh(first.db, first.alive_since)
        if lost:
            LOG.warning("Set %d volumes to error that cinder-scheduler took and never placed", len(lost))

    def _log_policy(self) -> None:
        policy = self._state.settings.policy
        filters, weighers = (
            ", ".join(n for n, _ in each) or "none" for each in (policy.filters, policy.weighers)
        )
        LOG.info("Filters: %s. Weighers: %s (%s)", filters, weighers, policy.handler.value)

    def _reload(self) -> None:
        self._worker.submit(Chore("reading of version pins", self._read_pins))
        try:
            fresh = self._process.read_options(cfg.ConfigOpts())
            chosen = settings.read(fresh)
            self._dispatcher.compute = compute_for(fresh, chosen.policy)
        except ConfigError as error:
            LOG.error("Keeping the old configuration: %s", error)
            metrics.count_reload(taken=False)
            return
        metrics.count_reload(taken=True)
        self._state.reconfigure(chosen)
        self._process.reload_logging(self._conf)
        LOG.info("Reloaded the configuration")
        self._log_policy()

    def _read_pins(self, current: Turn) -> None:
        try:
            self._state.pins = versions.read_pins(current.db)
        except ConfigError as error:
            LOG.error("Keeping the old version pins: %s", error)
