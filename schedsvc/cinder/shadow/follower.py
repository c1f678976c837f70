"""Keep up with reports, requests and stock's answers, as if each answer had been ours."""

import time
from collections import deque
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import NoReturn

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.cinder import dispatch, settings, wire
from schedsvc.cinder.cycle import Cycle
from schedsvc.cinder.db import progress, versions
from schedsvc.cinder.db.progress import Work
from schedsvc.cinder.db.tables import live, services
from schedsvc.cinder.nova_client import compute_for
from schedsvc.cinder.operations.base import CinderOperation, SchedulingOperation
from schedsvc.cinder.operations.create import CreateVolume
from schedsvc.cinder.operations.reports import UpdateServiceCapabilities
from schedsvc.cinder.shadow import outcomes
from schedsvc.cinder.shadow.comparison import Judge, Watch
from schedsvc.cinder.shadow.outcomes import WORK, Outcome
from schedsvc.cinder.shadow.stock_view import SLACK, Placed
from schedsvc.cinder.state import GIGABYTES, State
from schedsvc.rpc.messages import Message
from schedsvc.service.plugin_lookups import awaited
from schedsvc.service.process import Process
from schedsvc.shadow import verdicts
from schedsvc.shadow.service import LONGEST_LAG, LONGEST_WATCH, Shadow
from schedsvc.shadow.timeline import KEPT_FOR, Timeline
from schedsvc.shadow.verdicts import Comparison
from schedsvc.store import database, schema
from schedsvc.store.claims import Claim
from schedsvc.store.database import utcnow
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import Fact

_POLL_SECONDS = 0.04
_REVIEW_SECONDS = 1
_MOST_REMEMBERED = 20_000
_MOST_CLAIMS_PER_REVIEW = 900
_SCHEDULERS = sa.select(sa.func.count()).where(
    services.c.binary == wire.SCHEDULER,
    sa.func.coalesce(services.c.updated_at, services.c.created_at) >= sa.bindparam("alive_since"),
    live(services),
)


class _NoOutlet:
    notifying = False

    def notify(self, *_: object, **__: object) -> NoReturn:
        raise RuntimeError("a shadow sends nothing")

    ask_for_report = call_backend = record = notify


class VolumeFollower:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        chosen = settings.read(conf)
        self._cloud = database.connect(conf)
        # Reports and claims go through the daemon's own ledger, but into a database in memory.
        self._private = sa.create_engine("sqlite://", poolclass=sa.StaticPool)
        schema.metadata.create_all(self._private)
        self._state = State(conf, chosen, self._private, _NoOutlet())
        self._decoded: deque[CinderOperation] = deque()
        self._nova = compute_for(conf, chosen.policy)
        self._timeline: Timeline[Pool] = Timeline()
        self._judge = Judge(chosen.policy, self._timeline, self._state.pool_cache)
        self._watches: deque[Watch] = deque()
        self._placed: deque[Placed] = deque(maxlen=_MOST_REMEMBERED)
        self._poll_at = self._review_at = 0.0

    def __len__(self) -> int:
        return len(self._watches)

    def join(self) -> None:
        with self._cloud.connect() as db:
            versions.read_pins(db)

    def receive(self, message: Message) -> None:
        if message.namespace is not None or message.method not in dispatch.METHODS:
            return
        operation = dispatch.METHODS[message.method](message)
        try:
            message.check_version(wire.RPC_VERSION)
            dispatch.decode(operation, self._nova)
        except Exception as error:
            operation.set_error(error)
        if isinstance(operation, SchedulingOperation) and operation.locating:
            operation.locating.add_done_callback(lambda _: self._decoded.append(operation))
        else:
            self._decoded.append(operation)

    def compare(self) -> Iterator[Comparison]:
        while self._decoded:
            self._take(self._decoded.popleft())
        if (now := time.monotonic()) >= self._poll_at and self._watches:
            self._poll_at = now + _POLL_SECONDS
            self._poll()
        if now >= self._review_at and self._state.ledger.claims.any_unfinished:
            self._review_at = now + _REVIEW_SECONDS
            self._review(self._state.ledger.claims.next_unfinished(_MOST_CLAIMS_PER_REVIEW))
        # A little later, so that a retry, and the answers to overlapping requests, can come in.
        while self._watches and (seen := self._watches[0].seen) and utcnow() > seen + SLACK:
            yield self._judged(self._watches.popleft())

    def _take(self, operation: CinderOperation) -> None:
        if isinstance(operation, UpdateServiceCapabilities) and not operation.error:
            self._take_report(operation)
        elif isinstance(operation, SchedulingOperation) and type(operation) in WORK and operation.resource_id:
            self._watches.append(watch := Watch(operation, utcnow()))
            if time.monotonic() > operation.message.arrived + LONGEST_LAG:
                watch.trouble = verdicts.BEHIND
            try:
                self._take_request(watch)
            except Exception as error:
                watch.trouble = verdicts.failed(database.brief(error))

    def _take_report(self, report: UpdateServiceCapabilities) -> None:
        ledger, arrival = self._state.ledger, report.arrival(self._state.settings.report_overlap)
        if arrival.service != "volume":
            return
        with self._private.begin() as db:
            ledger.accept(db, arrival)
        ledger.reports.keep_changes()
        self._review(list(ledger.claims.on_backend(arrival.service, arrival.backend)))
        with self._cloud.connect() as db:
            self._look_at_pools(Cycle(self._state, db, ()))

    def _review(self, claims: list[Claim]) -> None:
        with self._cloud.connect() as db:
            progress.review(db, self._state.ledger.claims, claims)
        self._state.ledger.claims.keep_changes()

    def _look_at_pools(self, cycle: Cycle) -> None:
        self._timeline.note(cycle.pool_cache.reported.hosts(), cycle.now)

    def _take_request(self, watch: Watch) -> None:
        operation = watch.operation
        if isinstance(operation, CreateVolume) and operation.request and operation.request.tried:
            self._take_retry(operation, operation.request.tried[-1])
        with self._cloud.connect() as db:
            self._look_at_pools(cycle := Cycle(self._state, db, ()))
            pool_cache, watch.asked = cycle.pool_cache, cycle.now
            watch.claimed = {
                pool.name: pool.claimed_gb for pool in pool_cache.fleet.hosts() if pool.claimed_gb
            }
            watch.unheard, watch.odd_pools = bool(pool_cache.silent), pool_cache.has_odd_pools
            watch.lone_scheduler = (db.scalar(_SCHEDULERS, {"alive_since": cycle.alive_since}) or 0) < 2
            spent = isinstance(operation, CreateVolume) and operation.has_spent(cycle.settings.max_attempts)
            watch.question = None if spent or operation.error else awaited(partial(operation.question, cycle))

    def _take_retry(self, retry: CreateVolume, failed_on: str) -> None:
        """It names stock's last choice, which the row may have shown too briefly."""
        claims = self._state.ledger.claims
        for earlier in reversed(self._watches):
            if earlier.operation is not retry and earlier.operation.resource_id == retry.resource_id:
                earlier.outcome, earlier.seen = Outcome(failed_on), earlier.seen or utcnow()
                break
        claims.release(claims.of_resource(retry.resource_id or ""))
        if retry.request is not None:
            self._placed.append(Placed(failed_on, -retry.request.size, utcnow(), utcnow(), False))

    def _poll(self) -> None:
        waiting = [watch for watch in self._watches if watch.seen is None]
        for watch in waiting:
            if utcnow() > watch.asked + timedelta(seconds=LONGEST_WATCH):
                watch.seen = utcnow()
        if not (waiting := [watch for watch in waiting if watch.seen is None]):
            return
        with self._cloud.connect() as db:
            ended = outcomes.read(db, [watch.operation for watch in waiting])
            if ended:
                self._look_at_pools(Cycle(self._state, db, ()))
            for watch in waiting:
                if watch.operation in ended:
                    watch.outcome, watch.seen = ended[watch.operation], utcnow()
                    self._follow(watch, Cycle(self._state, db, ()))

    def _follow(self, watch: Watch, cycle: Cycle) -> None:
        operation, placed = watch.operation, _placed(watch)
        pool = self._state.pool_cache.reported.get(placed.pool or "")
        if watch.question and (needs := cycle.settings.policy.needs):
            if Fact.VOLUME_COUNTS in needs and pool and isinstance(operation, CreateVolume):
                cycle.volume_counts()[pool.host] -= 1
            watch.later_question = awaited(partial(operation.question, cycle))
        if pool and placed.gigabytes and (work := WORK[type(operation)]):
            ids = (operation.resource_id or "", operation.message.id)
            amounts, goal = {GIGABYTES: placed.gigabytes}, getattr(operation, "new_size", None)
            cycle.claims.add(Claim("volume", pool.backend, pool.name, amounts, work, *ids, cycle.now, goal))
            cycle.claims.keep_changes()

    def _judged(self, watch: Watch) -> Comparison:
        this = _placed(watch)
        while self._placed and self._placed[0].seen < this.asked - KEPT_FOR:
            self._placed.popleft()
        others = [*self._placed, *(_placed(later) for later in self._watches if later.seen)]
        self._placed.append(this)
        if watch.trouble or not watch.outcome:
            return watch.comparison(watch.trouble or verdicts.UNSEEN)
        return self._judge.compare(watch, this, others)


def _placed(watch: Watch) -> Placed:
    assert watch.seen is not None
    operation, pool = watch.operation, watch.outcome.pool if watch.outcome else None
    request, work = operation.request, WORK[type(operation)]
    stays = work in (Work.RETYPE, Work.MIGRATE) and pool == getattr(operation, "home", None)
    size = request.size if request and not stays and work else 0
    return Placed(pool, size, watch.asked, watch.seen, work is Work.CREATE, watch.lone_scheduler)


def shadow(process: Process, conf: cfg.ConfigOpts) -> Shadow:
    return Shadow(process, conf, wire.SCHEDULER, VolumeFollower(conf))
