"""Tracks capability reports, requests and stock's answers, and claims each answer as if it were ours."""

import time
from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta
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
from schedsvc.cinder.shadow.comparison import Comparator, TrackedRequest
from schedsvc.cinder.shadow.outcomes import WORK, Outcome
from schedsvc.cinder.shadow.pool_versions import TIME_TOLERANCE, StockPlacement
from schedsvc.cinder.state import GIGABYTES, State
from schedsvc.rpc.messages import Message
from schedsvc.service.process import Process
from schedsvc.service.waiting import blocking
from schedsvc.shadow import verdicts
from schedsvc.shadow.history import RETENTION, HostHistory
from schedsvc.shadow.service import LONGEST_LAG, LONGEST_WATCH, Shadow
from schedsvc.shadow.verdicts import Comparison
from schedsvc.store import database, schema
from schedsvc.store.claims import Claim
from schedsvc.store.database import utcnow
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import Fact

_POLL_SECONDS = 0.04
_CLAIM_CHECK_SECONDS = 1
_MAX_PLACEMENTS = 20_000
_MAX_CLAIMS_PER_CHECK = 900
_COUNT_SCHEDULERS = sa.select(sa.func.count()).where(
    services.c.binary == wire.SCHEDULER,
    sa.func.coalesce(services.c.updated_at, services.c.created_at) >= sa.bindparam("alive_since"),
    live(services),
)


class _NoMessaging:
    notifying = False

    def notify(self, *_: object, **__: object) -> NoReturn:
        raise RuntimeError("a shadow must not send messages")

    ask_for_report = call_backend = record = notify


class VolumeFollower:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        config = settings.read(conf)
        self._cinder_db = database.connect(conf)
        # Reports and claims use the daemon's ledger code, but are stored in an in-memory database.
        self._memory_db = sa.create_engine("sqlite://", poolclass=sa.StaticPool)
        schema.metadata.create_all(self._memory_db)
        self._state = State(conf, config, self._memory_db, _NoMessaging())
        self._decoded: deque[CinderOperation] = deque()
        self._nova = compute_for(conf, config.policy)
        self._history: HostHistory[Pool] = HostHistory()
        self._comparator = Comparator(config.policy, self._history, self._state.pool_cache)
        self._tracked: deque[TrackedRequest] = deque()
        self._placed: deque[StockPlacement] = deque(maxlen=_MAX_PLACEMENTS)
        self._poll_at = self._check_claims_at = 0.0

    def __len__(self) -> int:
        return len(self._tracked)

    def join(self) -> None:
        with self._cinder_db.connect() as db:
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
            self._handle(self._decoded.popleft())
        if (now := time.monotonic()) >= self._poll_at and self._tracked:
            self._poll_at = now + _POLL_SECONDS
            self._poll()
        if now >= self._check_claims_at and self._state.ledger.claims.any_unfinished:
            self._check_claims_at = now + _CLAIM_CHECK_SECONDS
            self._check_claims(self._state.ledger.claims.next_unfinished(_MAX_CLAIMS_PER_CHECK))
        # The delay lets a retry, and the answers to overlapping requests, arrive before we compare.
        while self._tracked and (self._tracked[0].answered_at or datetime.max) < utcnow() - TIME_TOLERANCE:
            yield self._compare_answered(self._tracked.popleft())

    def _handle(self, operation: CinderOperation) -> None:
        if isinstance(operation, UpdateServiceCapabilities) and not operation.error:
            self._handle_report(operation)
        elif isinstance(operation, SchedulingOperation) and type(operation) in WORK and operation.resource_id:
            self._tracked.append(tracked := TrackedRequest(operation, utcnow()))
            if time.monotonic() > operation.message.arrived + LONGEST_LAG:
                tracked.not_compared = verdicts.BEHIND
            try:
                self._handle_request(tracked)
            except Exception as error:
                tracked.not_compared = verdicts.failed(database.brief(error))

    def _handle_report(self, report: UpdateServiceCapabilities) -> None:
        ledger, arrival = self._state.ledger, report.arrival(self._state.settings.report_overlap)
        if arrival.service != "volume":
            return
        with self._memory_db.begin() as db:
            ledger.accept(db, arrival)
        ledger.reports.keep_changes()
        self._check_claims(list(ledger.claims.on_backend(arrival.service, arrival.backend)))
        with self._cinder_db.connect() as db:
            self._record_pools(Cycle(self._state, db, ()))

    def _check_claims(self, claims: list[Claim]) -> None:
        with self._cinder_db.connect() as db:
            progress.review(db, self._state.ledger.claims, claims)
        self._state.ledger.claims.keep_changes()

    def _record_pools(self, cycle: Cycle) -> None:
        self._history.record(cycle.pool_cache.reported.hosts(), cycle.now)

    def _handle_request(self, tracked: TrackedRequest) -> None:
        operation = tracked.operation
        if isinstance(operation, CreateVolume) and operation.request and operation.request.tried:
            self._handle_retry(operation, operation.request.tried[-1])
        with self._cinder_db.connect() as db:
            self._record_pools(cycle := Cycle(self._state, db, ()))
            cache, tracked.requested_at = cycle.pool_cache, cycle.now
            tracked.claimed = {pool.name: pool.claimed_gb for pool in cache.fleet.hosts() if pool.claimed_gb}
            tracked.reports_missing, tracked.has_invalid_pools = bool(cache.silent), cache.has_odd_pools
            tracked.single_scheduler = (
                db.scalar(_COUNT_SCHEDULERS, {"alive_since": cycle.alive_since}) or 0
            ) < 2
            spent = isinstance(operation, CreateVolume) and operation.has_used_up(cycle.settings.max_attempts)
            if not (spent or operation.error):
                tracked.selection = blocking(partial(operation.selection, cycle))

    def _handle_retry(self, retry: CreateVolume, failed_on: str) -> None:
        """Learn stock's previous choice from a retry, since the row may have shown it too briefly."""
        claims = self._state.ledger.claims
        for earlier in reversed(self._tracked):
            if earlier.operation is not retry and earlier.operation.resource_id == retry.resource_id:
                earlier.outcome, earlier.answered_at = Outcome(failed_on), earlier.answered_at or utcnow()
                break
        claims.release(claims.of_resource(retry.resource_id or ""))
        if retry.request is not None:
            self._placed.append(StockPlacement(failed_on, -retry.request.size, utcnow(), utcnow(), False))

    def _poll(self) -> None:
        for tracked in self._tracked:
            if not tracked.answered_at and utcnow() > tracked.requested_at + timedelta(seconds=LONGEST_WATCH):
                tracked.answered_at = utcnow()
        if not (waiting := [tracked for tracked in self._tracked if tracked.answered_at is None]):
            return
        with self._cinder_db.connect() as db:
            if ended := outcomes.read(db, [tracked.operation for tracked in waiting]):
                self._record_pools(Cycle(self._state, db, ()))
            for tracked in waiting:
                if tracked.operation in ended:
                    tracked.outcome, tracked.answered_at = ended[tracked.operation], utcnow()
                    self._apply_answer(tracked, Cycle(self._state, db, ()))

    def _apply_answer(self, tracked: TrackedRequest, cycle: Cycle) -> None:
        """Read the request's facts again, and claim the capacity on the pool that stock chose."""
        operation, placed = tracked.operation, _stock_placement(tracked)
        pool = self._state.pool_cache.reported.get(placed.pool or "")
        if tracked.selection and (needs := cycle.settings.policy.needs):
            if Fact.VOLUME_COUNTS in needs and pool and isinstance(operation, CreateVolume):
                cycle.volume_counts()[pool.host] -= 1  # The count already includes this volume.
            tracked.later_question = blocking(partial(operation.selection, cycle))
        if pool and placed.gigabytes and (work := WORK[type(operation)]):
            ids = (operation.resource_id or "", operation.message.id)
            amounts, goal = {GIGABYTES: placed.gigabytes}, getattr(operation, "new_size", None)
            cycle.claims.add(Claim("volume", pool.backend, pool.name, amounts, work, *ids, cycle.now, goal))
            cycle.claims.keep_changes()

    def _compare_answered(self, tracked: TrackedRequest) -> Comparison:
        this = _stock_placement(tracked)
        while self._placed and self._placed[0].answered_at < this.requested_at - RETENTION:
            self._placed.popleft()
        others = [*self._placed, *(_stock_placement(later) for later in self._tracked if later.answered_at)]
        self._placed.append(this)
        if tracked.not_compared or not tracked.outcome:
            return tracked.comparison(tracked.not_compared or verdicts.ANSWER_NOT_SEEN)
        return self._comparator.compare(tracked, this, others)


def _stock_placement(tracked: TrackedRequest) -> StockPlacement:
    assert tracked.answered_at is not None
    operation, pool = tracked.operation, tracked.outcome.pool if tracked.outcome else None
    request, work = operation.request, WORK[type(operation)]
    stays = work in (Work.RETYPE, Work.MIGRATE) and pool == getattr(operation, "source", None)
    size = request.size if request and not stays and work else 0
    times = tracked.requested_at, tracked.answered_at
    return StockPlacement(pool, size, *times, work is Work.CREATE, tracked.single_scheduler)


def shadow(process: Process, conf: cfg.ConfigOpts) -> Shadow:
    return Shadow(process, conf, wire.SCHEDULER, VolumeFollower(conf))
