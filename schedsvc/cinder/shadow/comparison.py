"""Hold our decision about one request against stock's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

from schedsvc.cinder.operations.base import AttemptsSpent, SchedulingOperation
from schedsvc.cinder.scheduling import Question
from schedsvc.cinder.shadow import stock_view
from schedsvc.cinder.shadow.outcomes import Outcome
from schedsvc.cinder.shadow.stock_view import Placed
from schedsvc.engine.entry import code_of
from schedsvc.engine.filtering import Observer
from schedsvc.engine.fleet import Fleet
from schedsvc.engine.record import Record
from schedsvc.shadow import verdicts
from schedsvc.shadow.replay import Replay, Standing, Way
from schedsvc.shadow.timeline import Timeline
from schedsvc.shadow.verdicts import Comparison, Finding, Verdict
from schedsvc.store import database
from schedsvc.volume import functions, names
from schedsvc.volume.causes import diagnosed
from schedsvc.volume.pool import Pool
from schedsvc.volume.pool_cache import PoolCache
from schedsvc.volume.selector import PoolSelector, VolumePolicy

_RETRY = Finding(Verdict.DEPARTURE, "we prefer a pool that has not been tried")
_FUNCTION = Finding(Verdict.DEPARTURE, "stock misreads a filter or goodness function")
_VOLUMES = Finding(Verdict.CHANGED_STATE, "other volumes came or went while stock was deciding")
_UNHEARD = Finding(Verdict.NOT_COMPARED, "a backend had not reported since the shadow started")
_EITHER = Finding(Verdict.NOT_COMPARED, "it failed, and its row does not say whether stock refused it")


@dataclass(eq=False)
class Watch:
    """One request, and what stood when it came."""

    operation: SchedulingOperation
    asked: datetime
    question: Question | None = None
    """None for a request that we would refuse before looking at any pool."""
    claimed: dict[str, float] = field(default_factory=dict)
    unheard: bool = False
    odd_pools: bool = False
    lone_scheduler: bool = True
    outcome: Outcome | None = None
    seen: datetime | None = None
    later_question: Question | None = None
    """With its facts read again once stock had answered."""
    trouble: Finding | None = None

    def comparison(
        self, finding: Finding, stock: str | None = None, record: Record | None = None
    ) -> Comparison:
        op = self.operation
        about = (op.name, op.message.caller_text("request_id"), op.resource_id)
        summary = op.request.summary() if op.request else {}
        return Comparison(
            self.asked, *about, summary, finding, stock, record.chosen if record else None, record
        )


class Judge:
    def __init__(
        self, policy: VolumePolicy, timeline: Timeline[Pool], pool_cache: PoolCache | None = None
    ) -> None:
        """`catalog` tells of the backends that take no work. Without it, no refusal is diagnosed."""
        self._policy, self._timeline, self._pool_cache = policy, timeline, pool_cache
        self._fleet: Fleet[Pool] = Fleet()
        self._replay = Replay(self._fleet)

    def compare(self, watch: Watch, this: Placed, others: Sequence[Placed]) -> Comparison:
        assert watch.outcome is not None
        stock, question = watch.outcome.pool, watch.question
        if question is None:
            refused = Finding(
                Verdict.UNKNOWN, "we would refuse the request itself", str(watch.operation.error)
            )
            comparison = watch.comparison(refused if stock else verdicts.AGREED, stock)
            if error := watch.operation.error:
                return replace(comparison, cause=database.brief(error), code=code_of(error))
            return replace(
                comparison, cause="every attempt has failed on its backend", code=AttemptsSpent.code
            )
        ours = self._our_pools(watch, others)
        record, finding = self._replay.judge(
            stock,
            ours,
            partial(self._decide, question, stock),
            lambda: (stock_view.versions(this, others, self._timeline, ours), self._ways(watch, stock)),
            watch.odd_pools,
        )
        if stock and record.chosen and names.covers(stock, record.chosen):
            finding = verdicts.AGREED
        elif finding.verdict is not Verdict.AGREED and not watch.outcome.certain:
            finding = _EITHER
        elif finding.verdict is Verdict.UNKNOWN and watch.unheard and stock and stock not in ours:
            finding = _UNHEARD
        if record.chosen is None and self._pool_cache is not None:
            record = self._diagnosed(question, ours, self._pool_cache)
        return watch.comparison(finding, stock, record)

    def _diagnosed(self, question: Question, ours: Mapping[str, Pool], pool_cache: PoolCache) -> Record:
        self._replay.show_all(ours)
        decision = question.ask(PoolSelector(self._policy, pools := self._fleet.hosts()))
        record = replace(decision.record, absent=pool_cache.absent(question.target))
        return diagnosed(record, self._policy, pool_cache, decision.request, question.target, pools)

    def _our_pools(self, watch: Watch, others: Sequence[Placed]) -> Mapping[str, Pool]:
        """Had we been serving, we would have known of every earlier request's placement at once."""
        claimed = dict(watch.claimed)
        for each in others:
            if each.pool and each.asked < watch.asked <= each.seen:
                claimed[each.pool] = claimed.get(each.pool, 0) + each.gigabytes
        return {
            name: pool.less(claimed.get(name, 0)) for name, pool in self._timeline.at(watch.asked).items()
        }

    def _decide(self, question: Question, stock: str | None, observer: Observer | None) -> Standing:
        decision = question.ask(PoolSelector(self._policy, self._fleet.hosts(), observer))
        if stock and decision.host and names.covers(stock, decision.host.name):
            return Standing(decision.record, fits_stock=True)
        return Standing.of(self._policy, decision.record, decision.passing, decision.totals, stock)

    def _ways(self, watch: Watch, stock: str | None) -> Iterator[Way]:
        question, later = watch.question, watch.later_question
        assert question is not None
        if question.request.tried:
            question = replace(question, request=replace(question.request, tried=()))
            yield _RETRY, partial(self._decide, question, stock)
        if later is not None and later.request.facts != question.request.facts:
            yield _VOLUMES, partial(self._decide, later, stock)

        def misreading(observer: Observer | None) -> Standing:
            with functions.read_as_stock():
                return self._decide(question, stock, observer)

        yield _FUNCTION, misreading
