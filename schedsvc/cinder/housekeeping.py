"""The periodic work that only the scheduler does."""

import logging
import threading
from collections.abc import Callable
from functools import partial

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.cinder.cycle import Cycle
from schedsvc.cinder.db import quota, user_messages
from schedsvc.cinder.operations.admin import Chore
from schedsvc.cinder.state import State
from schedsvc.service.threads import every
from schedsvc.store.database import utcnow

LOG = logging.getLogger(__name__)

_REVIEW_SECONDS = 1
_MOST_CLAIMS_PER_REVIEW = 900
_PRUNE_SECONDS = 60


def _review_claims(cycle: Cycle) -> None:
    cycle.review(cycle.claims.next_unfinished(_MOST_CLAIMS_PER_REVIEW))


def _register_again(cycle: Cycle) -> None:
    cycle.state.service_id = None
    cycle.service_id()


class Housekeeping:
    def __init__(self, state: State, engine: sa.Engine, submit: Callable[[Chore], None]) -> None:
        self._state = state
        self._engine = engine
        self._submit = submit
        self._latest: dict[str, Chore] = {}

    def start(self, conf: cfg.ConfigOpts, stopping: threading.Event) -> None:
        if conf.report_interval:
            every(conf.report_interval, "heartbeat", self._beat, stopping)
        every(_REVIEW_SECONDS, "review of claims", self._review, stopping)
        prune = partial(self._queue, "prune", lambda cycle: cycle.state.ledger.prune_releases(cycle.db))
        every(_PRUNE_SECONDS, "pruning of releases", prune, stopping)
        for what, expire, seconds in (
            ("messages", user_messages.expire, conf.message_reap_interval),
            ("reservations", quota.expire, conf.reservation_clean_interval),
        ):
            # As in Cinder, a negative interval turns a task off and 0 means the general one.
            if conf.periodic_interval > 0 and seconds >= 0:
                work = partial(self._expire, what, expire)
                every(seconds or conf.periodic_interval, f"expiry of {what}", work, stopping)

    def _queue(self, name: str, work: Callable[[Cycle], None]) -> None:
        """At most one of each waits, however long the database is away."""
        if name not in self._latest or self._latest[name].started:
            self._latest[name] = Chore(name, work)
            self._submit(self._latest[name])

    def _beat(self) -> None:
        if not self._state.heartbeat.beat(self._engine):
            self._queue("register", _register_again)

    def _review(self) -> None:
        if self._state.ledger.claims.any_unfinished:
            self._queue("review", _review_claims)

    def _expire(self, what: str, expire: Callable[..., int]) -> None:
        if count := expire(self._engine, utcnow()):
            LOG.info("Expired %d %s", count, what)
