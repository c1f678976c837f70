"""Put the parts together, and run them until told to stop."""

import logging
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib.metadata import version

from oslo_config import cfg
from sqlalchemy.exc import DBAPIError

from schedsvc.cinder import cycle, settings, wire
from schedsvc.cinder.cycle import Cycle
from schedsvc.cinder.db import versions, workers
from schedsvc.cinder.dispatch import Dispatcher
from schedsvc.cinder.housekeeping import Housekeeping
from schedsvc.cinder.nova_client import compute_for
from schedsvc.cinder.operations.admin import Chore
from schedsvc.cinder.operations.create import CreateVolume
from schedsvc.cinder.overdue import OverdueVolumes
from schedsvc.cinder.publisher import BusOutlet
from schedsvc.cinder.state import State
from schedsvc.config.loading import ConfigError
from schedsvc.engine.text import describe
from schedsvc.rpc import rabbit
from schedsvc.rpc.server import Server
from schedsvc.service import metrics
from schedsvc.service.loop import Operation, SchedulingLoop
from schedsvc.service.process import Process
from schedsvc.service.redeliveries import Redeliveries
from schedsvc.service.threads import every
from schedsvc.store import database, migrate

LOG = logging.getLogger(__name__)

_SIGNAL_CHECK_SECONDS = 0.25
_DRAIN_SECONDS = 2


def begin_batch(state: State, batch: Sequence[Operation[Cycle]]) -> AbstractContextManager[Cycle]:
    new = [task.resource_id for task in batch if isinstance(task, CreateVolume) and task.resource_id]
    return cycle.begin(state, new)


class Scheduler:
    def __init__(self, process: Process, conf: cfg.ConfigOpts) -> None:
        """Checks the whole configuration, and connects to nothing."""
        self._process = process
        self._conf = conf
        self._upgrade_failed = False
        chosen = settings.read(conf)
        self._engine = database.connect(conf)
        self._transport = transport = rabbit.open_transport(conf)
        self._outlet = BusOutlet(conf, transport, self._engine)
        self._state = State(conf, chosen, self._engine, self._outlet)
        redeliveries = Redeliveries(self._engine, process.stopping)
        self._worker: SchedulingLoop[Cycle] = SchedulingLoop(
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
            self._dispatcher.fail_undeliverable,
        )

    def run(self) -> None:
        stopping = self._process.stopping
        self._process.answer_to_stocks_name()
        LOG.info("Starting schedsvc %s as %s on %s", version("schedsvc"), wire.SCHEDULER, self._conf.host)
        self._log_policy()
        metrics.watch_server(self._server)
        metrics.watch(self._state.ledger.claims.__len__, self._state.report_times)
        metrics.gauge("oldest_claim_seconds", "The oldest claim's age.", self._state.ledger.claims.oldest_age)
        metrics.listen(self._conf, stopping)
        self._process.with_database(self._upgrade_tables)
        self._process.with_database(self._join_cloud)
        self._process.with_database(self._clean_up_after_stock)
        Housekeeping(self._state, self._engine, self._worker.submit).start(self._conf, stopping)
        self._outlet.recorder.start_pruning(stopping)
        self._server.start()
        while not (self._server.listening or stopping.wait(0.01)):
            pass
        self._state.serving_since = time.monotonic()
        self._outlet.ask_everyone_for_reports(self._state.pins)
        if timeout := self._conf.schedsvc.lost_request_timeout:
            overdue = OverdueVolumes(self._engine, timeout)
            metrics.gauge("overdue_volumes", "New volumes that nobody has taken in time.", overdue.count)
            every(overdue.check_interval, "check for overdue volumes", overdue.check, stopping)
        LOG.info("Ready, with %d pools from stored reports", len(self._state.pool_cache.fleet.hosts()))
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
        with cycle.begin(self._state) as first:
            self._state.pins = versions.read_pins(first.db)
            self._state.heartbeat.declare_versions(first.db)
            first.service_id()
            self._state.service_cache.refresh(first.db, first.alive_since)

    def _clean_up_after_stock(self) -> None:
        """As stock does at start, but only if no live scheduler shares our `host` and so our service row."""
        with cycle.begin(self._state) as current:
            abandoned = workers.lost_by_stock(current.service_id())
            if not workers.any_match(current.db, abandoned):
                return
        if self._host_may_be_shared():
            return
        with cycle.begin(self._state) as current:
            lost = workers.clean_up(current.db, abandoned, current.now)
        if lost:
            LOG.warning("Set %d volumes to error that cinder-scheduler took and never placed", len(lost))

    def _host_may_be_shared(self) -> bool:
        for broker, address in enumerate(rabbit.addresses(self._transport)):
            try:
                queue = f"{wire.SCHEDULER}.{self._conf.host}"
                return bool(rabbit.count_consumers(self._transport, broker, queue))
            except Exception as error:
                LOG.warning("Cannot ask %s for other schedulers on this host: %s", address, describe(error))
        return True

    def _log_policy(self) -> None:
        policy = self._state.settings.policy
        filters, weighers = (
            ", ".join(n for n, _ in each) or "none" for each in (policy.filters, policy.weighers)
        )
        LOG.info("Filters: %s. Weighers: %s (%s)", filters, weighers, policy.handler.value)

    def _reload(self) -> None:
        self._worker.submit(Chore("reading of version pins", self._read_pins))
        if self._process.reload(self._conf, self._apply):
            self._log_policy()

    def _apply(self, fresh: cfg.ConfigOpts) -> None:
        chosen = settings.read(fresh)
        self._dispatcher.compute = compute_for(fresh, chosen.policy)
        self._state.reconfigure(chosen)

    def _read_pins(self, current: Cycle) -> None:
        try:
            self._state.pins = versions.read_pins(current.db)
        except ConfigError as error:
            LOG.error("Keeping the old version pins: %s", error)
