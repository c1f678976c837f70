"""The periodic work. An idle scheduler only beats, checks that Placement is up, and tidies."""

import threading
import time
from datetime import timedelta

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.nova.db import discovery
from schedsvc.nova.db.heartbeat import Heartbeat
from schedsvc.nova.dispatch import Dispatcher
from schedsvc.nova.scheduling.bind import Office
from schedsvc.service.threads import every
from schedsvc.store import database

_REVIEW_SECONDS = 1
_HEALTH_SECONDS = 5
_TIDY_SECONDS = 60
_USUAL_INTERVAL = 60


class Housekeeping:
    def __init__(self, office: Office, dispatcher: Dispatcher, heartbeat: Heartbeat) -> None:
        self._office = office
        self._dispatcher = dispatcher
        self._heartbeat = heartbeat

    def start(self, conf: cfg.ConfigOpts, stopping: threading.Event) -> None:
        if conf.report_interval:
            every(conf.report_interval, "heartbeat", self._beat, stopping)
        if (seconds := conf.scheduler.discover_hosts_in_cells_interval) >= 0:
            every(seconds or _USUAL_INTERVAL, "discovery of hosts", self._discover, stopping)
        every(_REVIEW_SECONDS, "review of reservations", self._review, stopping)
        every(_REVIEW_SECONDS, "heartbeat of calls", self._dispatcher.keep_callers_waiting, stopping)
        every(_HEALTH_SECONDS, "check of Placement", self._office.cloud.placement.check_health, stopping)
        every(_TIDY_SECONDS, "tidying", self._tidy, stopping)

    def _beat(self) -> None:
        try:
            self._heartbeat.beat()
        except sa.exc.DBAPIError as error:
            # One dead connection is no outage.
            if database.is_disconnect(error) and not error.connection_invalidated:
                self._office.cloud.note_outage()
            raise

    def _discover(self) -> None:
        if self._heartbeat.is_leader():
            discovery.discover(self._office.cloud, time.monotonic())

    def _review(self) -> None:
        if self._office.desk.state.reservations.by_id:
            self._office.reconciler.latest.since(time.monotonic()).result()

    def _tidy(self) -> None:
        desk, kept_for = self._office.desk, self._dispatcher.settings.max_age + _TIDY_SECONDS
        self._office.cloud.answers.forget_before(time.monotonic() - kept_for)

        def tidy(db: sa.Connection) -> None:
            desk.ledger.prune_releases(db)
            desk.state.reservations.forget_spending_before(database.utcnow() - timedelta(seconds=kept_for))

        desk.start("tidying", tidy).result()
