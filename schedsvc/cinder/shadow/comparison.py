"""Compares our decision on one volume request with cinder-scheduler's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

from schedsvc.cinder.operations.base import MaxAttemptsExceeded, SchedulingOperation
from schedsvc.cinder.scheduling import Selection
from schedsvc.cinder.shadow import pool_versions
from schedsvc.cinder.shadow.outcomes import Outcome
from schedsvc.cinder.shadow.pool_versions import StockPlacement
from schedsvc.engine.entry import code_of
from schedsvc.engine.filtering import Observer
from schedsvc.engine.fleet import Fleet
from schedsvc.engine.record import Record
from schedsvc.shadow import verdicts
from schedsvc.shadow.history import HostHistory
from schedsvc.shadow.replay import Replay, ReplayResult, Variant
from schedsvc.shadow.verdicts import Assessment, Comparison, Verdict
from schedsvc.store import database
from schedsvc.volume import functions, names
from schedsvc.volume.causes import diagnosed
from schedsvc.volume.pool import Pool
from schedsvc.volume.pool_cache import PoolCache
from schedsvc.volume.selector import PoolSelector, VolumePolicy

_RETRY = Assessment(Verdict.DEPARTURE, "we prefer a pool that has not been tried")
_MISREAD_FUNCTION = Assessment(Verdict.DEPARTURE, "stock misreads a filter or goodness function")
_VOLUMES_CHANGED = Assessment(Verdict.CHANGED_STATE, "other volumes came or went while stock was deciding")
_NO_REPORT = Assessment(Verdict.NOT_COMPARED, "a backend had not reported since the shadow started")
_AMBIGUOUS = Assessment(Verdict.NOT_COMPARED, "it failed, and its row does not say whether stock refused it")


@dataclass(eq=False)
class TrackedRequest:
    """One request, the state of the cloud when it arrived, and stock's answer once that is known."""

    operation: SchedulingOperation
    requested_at: datetime
    selection: Selection | None = None
    """This is None if we would refuse the request before looking at any pool."""
    claimed: dict[str, float] = field(default_factory=dict)
    reports_missing: bool = False
    has_invalid_pools: bool = False
    single_scheduler: bool = True
    outcome: Outcome | None = None
    answered_at: datetime | None = None
    later_question: Selection | None = None
    """The same request, with its facts read again after stock answered."""
    not_compared: Assessment | None = None  # Why the request cannot be compared.

    def comparison(
        self, assessment: Assessment, stock: str | None = None, record: Record | None = None
    ) -> Comparison:
        operation, ours = self.operation, record.chosen if record else None
        identity = (operation.name, operation.message.caller_text("request_id"), operation.resource_id)
        summary = operation.request.summary() if operation.request else {}
        return Comparison(self.requested_at, *identity, summary, assessment, stock, ours, record)


class Comparator:
    def __init__(self, policy: VolumePolicy, history: HostHistory[Pool], pool_cache: PoolCache) -> None:
        """`pool_cache` is read only to name the unavailable backends in the diagnosis of a refusal."""
        self._policy, self._history, self._pool_cache = policy, history, pool_cache
        self._fleet: Fleet[Pool] = Fleet()
        self._replay = Replay(self._fleet)

    def compare(
        self, tracked: TrackedRequest, this: StockPlacement, others: Sequence[StockPlacement]
    ) -> Comparison:
        assert tracked.outcome is not None
        stock, selection = tracked.outcome.pool, tracked.selection
        if selection is None:
            error = tracked.operation.error
            refused = Assessment(Verdict.UNKNOWN, "we would refuse the request itself", str(error))
            comparison = tracked.comparison(refused if stock else verdicts.AGREED, stock)
            cause = database.brief(error) if error else "every attempt has failed on its backend"
            return replace(
                comparison, cause=cause, code=code_of(error) if error else MaxAttemptsExceeded.code
            )
        ours = self._our_pools(tracked, others)
        record, assessment = self._replay.assess(
            stock,
            ours,
            partial(self._decide, selection, stock),
            partial(pool_versions.versions, this, others, self._history, ours),
            self._variants(tracked, stock),
            tracked.has_invalid_pools,
        )
        unreported = tracked.reports_missing and stock and stock not in ours
        if stock and record.chosen and names.covers(stock, record.chosen):
            assessment = verdicts.AGREED
        elif assessment.verdict is not Verdict.AGREED and not tracked.outcome.certain:
            assessment = _AMBIGUOUS
        elif assessment.verdict is Verdict.UNKNOWN and unreported:
            assessment = _NO_REPORT
        if record.chosen is None:
            record = self._diagnosed(selection, ours)
        return tracked.comparison(assessment, stock, record)

    def _diagnosed(self, selection: Selection, ours: Mapping[str, Pool]) -> Record:
        self._replay.load_hosts(ours)
        decision = selection.run(PoolSelector(self._policy, pools := self._fleet.hosts()))
        record = replace(decision.record, absent=self._pool_cache.absent(selection.target))
        return diagnosed(record, self._policy, self._pool_cache, decision.request, selection.target, pools)

    def _our_pools(self, tracked: TrackedRequest, others: Sequence[StockPlacement]) -> Mapping[str, Pool]:
        """Return the pools as we would have seen them, with every earlier placement already claimed."""
        claimed = dict(tracked.claimed)
        for other in others:
            if other.pool and other.requested_at < tracked.requested_at <= other.answered_at:
                claimed[other.pool] = claimed.get(other.pool, 0) + other.gigabytes
        reported = self._history.at(tracked.requested_at)
        return {name: pool.less(claimed.get(name, 0)) for name, pool in reported.items()}

    def _decide(self, selection: Selection, stock: str | None, observer: Observer | None) -> ReplayResult:
        decision = selection.run(PoolSelector(self._policy, self._fleet.hosts(), observer))
        if stock and decision.host and names.covers(stock, decision.host.name):
            return ReplayResult(decision.record, matches_stock=True)
        return ReplayResult.of(self._policy, decision.record, decision.passing, decision.totals, stock)

    def _variants(self, tracked: TrackedRequest, stock: str | None) -> Iterator[Variant]:
        selection, later = tracked.selection, tracked.later_question
        assert selection is not None
        if selection.request.tried:
            selection = replace(selection, request=replace(selection.request, tried=()))
            yield _RETRY, partial(self._decide, selection, stock)
        if later is not None and later.request.facts != selection.request.facts:
            yield _VOLUMES_CHANGED, partial(self._decide, later, stock)

        def with_stock_evaluator(observer: Observer | None) -> ReplayResult:
            with functions.read_as_stock():
                return self._decide(selection, stock, observer)

        yield _MISREAD_FUNCTION, with_stock_evaluator
