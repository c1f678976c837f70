"""Schedule a request, or a series of identical ones, in a sandbox."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from schedsvc.engine.contracts import R
from schedsvc.engine.entry import Entry
from schedsvc.insight import hints, views
from schedsvc.snapshot.sandbox import Sandbox


@dataclass(frozen=True)
class DryRunView(views.DecisionView):
    """The first request's decision, the totals of the series, and in `then` the refusal that ended it."""

    passing: Sequence[str]
    asked: int
    fit: int
    by_host: Mapping[str, int]
    then: views.DecisionView | None


def run(
    sandbox: Sandbox[R], request: R, count: int, tick: Callable[[], object]
) -> tuple[DryRunView, Entry, Entry | None]:
    """Return the view, the first decision, and the refusal of a later request, if there was one."""
    result = sandbox.decide(request)
    first = result.entry
    advice = hints.for_refusal(first, sandbox.noun, sandbox, request) + sandbox.caveats(request)
    placed, refusal = [first.chosen] if first.chosen else [], None
    if first.chosen and count > 1:
        placed, refusal = sandbox.place_many(request, count, tick)
    view = DryRunView(
        **vars(views.decision(first, advice)),
        passing=result.passing,
        asked=count,
        fit=len(placed),
        by_host=dict(Counter(placed).most_common()),
        then=views.decision(refusal, refusal.hints) if refusal else None,
    )
    return view, first, refusal
