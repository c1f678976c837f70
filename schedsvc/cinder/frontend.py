"""The front end that takes the place of cinder-scheduler: its start, its periodic jobs and its reload."""

import json
import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from functools import partial

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.cinder import cycle, dispatch, settings, stock_cleanup, wire
from schedsvc.cinder.cycle import Cycle
from schedsvc.cinder.db import quota, user_messages, versions
from schedsvc.cinder.nova_client import compute_for
from schedsvc.cinder.operations.base import CinderOperation, SchedulingOperation, Undeliverable
from schedsvc.cinder.operations.create import CreateVolume
from schedsvc.cinder.overdue import OverdueVolumes
from schedsvc.cinder.publisher import BusPublisher
from schedsvc.cinder.state import State
from schedsvc.config.loading import ConfigError
from schedsvc.engine.text import plain
from schedsvc.rpc import rabbit
from schedsvc.rpc.messages import Message, Outgoing
from schedsvc.service import metrics
from schedsvc.service.frontend import Frontend
from schedsvc.service.operation import BaseOperation, Operation
from schedsvc.service.plugin_state import Policies
from schedsvc.service.process import Process
from schedsvc.service.threads import every
from schedsvc.store import database

LOG = logging.getLogger(__name__)

_REVIEW_SECONDS = 1
_MOST_CLAIMS_PER_REVIEW = 900
_PRUNE_SECONDS = 60


class CinderFrontend(Frontend[Cycle]):
    topic = wire.SCHEDULER
    rpc_version = wire.RPC_VERSION
    methods = dispatch.METHODS

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        first_settings = settings.read(conf)
        super().__init__(conf, database.connect(conf))
        self.transport = rabbit.open_transport(conf)
        self._publisher = BusPublisher(conf, self.transport, self.recorder)
        self.state = State(conf, first_settings, self.engine, self._publisher)
        self.ledger = self.state.ledger
        self._nova = compute_for(conf, first_settings.policy)

    def policies(self) -> Policies:
        return {"volume": self.state.settings.policy}

    def log_settings(self) -> None:
        policy = self.state.settings.policy
        filters = ", ".join(name for name, _ in policy.filters) or "none"
        weighers = ", ".join(name for name, _ in policy.weighers) or "none"
        LOG.info("Filters: %s. Weighers: %s (%s)", filters, weighers, policy.handler.value)

    def export_metrics(self) -> None:
        metrics.watch(self.ledger.claims.__len__, self.state.report_times)
        metrics.gauge("oldest_claim_seconds", "The oldest claim's age.", self.ledger.claims.oldest_age)

    def start(self, process: Process) -> None:
        # Backends have had no chance to report until we listen.
        self.state.serving_since = math.inf
        if process.waited_for_database:
            self.state.heartbeat.note_outage()
        process.with_database(self._register_service)
        process.with_database(partial(stock_cleanup.clean_up, self.state, self.transport, self.conf.host))
        self._start_periodic_jobs()

    def _register_service(self) -> None:
        with cycle.begin(self.state) as first:
            self.state.pins = versions.read_pins(first.db)
            self.state.heartbeat.declare_versions(first.db)
            first.service_id()
            self.state.service_cache.refresh(first.db, first.alive_since)

    def _start_periodic_jobs(self) -> None:
        conf, ledger = self.conf, self.ledger
        if conf.report_interval:
            every(conf.report_interval, "heartbeat", self._send_heartbeat, self.stopping)
        self.transact_every(
            _REVIEW_SECONDS, "review of claims", review_claims, needed=lambda: ledger.claims.any_unfinished
        )
        self.transact_every(_PRUNE_SECONDS, "pruning of releases", lambda c: ledger.prune_releases(c.db))
        for what, expire, seconds in (
            ("messages", user_messages.expire, conf.message_reap_interval),
            ("reservations", quota.expire, conf.reservation_clean_interval),
        ):
            # As in Cinder, a negative interval turns a task off, and 0 means the general interval.
            if conf.periodic_interval > 0 and seconds >= 0:
                work = partial(self._expire, what, expire)
                every(seconds or conf.periodic_interval, f"expiry of {what}", work, self.stopping)

    def _send_heartbeat(self) -> None:
        if not self.state.heartbeat.beat(self.engine):
            self.queue.transact("registration of the service", _register_again).exception()

    def _expire(self, what: str, expire: Callable[[sa.Engine, datetime], int]) -> None:
        if count := expire(self.engine, database.utcnow()):
            LOG.info("Expired %d %s", count, what)

    def on_connected(self, first: bool) -> None:
        if not first:
            return
        self.state.serving_since = time.monotonic()
        self._publisher.ask_everyone_for_reports(self.state.pins)
        if timeout := self.conf.schedsvc.lost_request_timeout:
            overdue = OverdueVolumes(self.engine, timeout)
            metrics.gauge("overdue_volumes", "New volumes that nobody has taken in time.", overdue.count)
            every(overdue.check_interval, "check for overdue volumes", overdue.check, self.stopping)
        LOG.info("Ready, with %d pools from stored reports", len(self.state.pool_cache.fleet.hosts()))

    def on_reload(self) -> None:
        self.queue.transact("reading of version pins", _read_version_pins)

    def reconfigure(self, conf: cfg.ConfigOpts) -> None:
        new_settings = settings.read(conf)
        self._nova = compute_for(conf, new_settings.policy)
        self.state.reconfigure(new_settings)

    def drain(self, seconds: float) -> None:
        super().drain(seconds)
        self._publisher.drain(seconds)

    def decode(self, operation: BaseOperation[Cycle]) -> None:
        if isinstance(operation, CinderOperation):
            dispatch.decode(operation, self._nova)

    def begin(self, batch: Sequence[Operation[Cycle]]) -> AbstractContextManager[Cycle]:
        new_ids = [o.resource_id for o in batch if isinstance(o, CreateVolume) and o.resource_id]
        return cycle.begin(self.state, new_ids)

    def on_doubt(self, message_ids: Sequence[str]) -> None:
        self.redeliveries.note_doubtful_casts(message_ids)

    def on_undeliverable(self, cast: Outgoing) -> None:
        """A cast has the method and the resource of its request, so it can take the same failure path."""
        if cast.is_reply:
            return
        message = Message.decode(json.loads(cast.body))
        if isinstance(operation := self.operation_for(message, None), SchedulingOperation):
            operation.repeated = True
            operation.set_error(
                Undeliverable(f"the broker could not deliver it to {plain(cast.routing_key)}")
            )
            self.queue.add(operation)


def review_claims(current: Cycle) -> None:
    current.review(current.claims.next_unfinished(_MOST_CLAIMS_PER_REVIEW))


def _register_again(current: Cycle) -> None:
    current.state.service_id = None
    current.service_id()


def _read_version_pins(current: Cycle) -> None:
    try:
        current.state.pins = versions.read_pins(current.db)
    except ConfigError as error:
        LOG.error("Keeping the old version pins: %s", error)
