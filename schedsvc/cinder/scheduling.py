"""Choose a pool. Before refusing, wait for any report or claim that might change the result."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import islice

from schedsvc.cinder.cycle import HEARTBEAT_CHECK_SECONDS, Cycle
from schedsvc.cinder.db.services import SERVICE_DOWN
from schedsvc.engine.policy import Decision
from schedsvc.rpc.messages import Message
from schedsvc.service.recorder import observer_for
from schedsvc.service.waiting import REPORT_OR_CLAIM, Wait
from schedsvc.store import journal
from schedsvc.store.claims import Claim
from schedsvc.volume import names
from schedsvc.volume.causes import diagnosed
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest
from schedsvc.volume.selector import PoolSelector

_MOST_BACKENDS_ASKED = 8
_MOST_SETTLE_TIMEOUTS = 3
_ASK_AGAIN_AFTER = timedelta(seconds=30)


@dataclass(frozen=True, slots=True)
class Selection:
    """What an operation asks of the selector. It can be run on any pools, any number of times."""

    request: VolumeRequest
    target: str | None = None
    """The backend or pool to which the choice is confined."""
    method: Callable[[PoolSelector, VolumeRequest], Decision[Pool]] | None = None
    """How to choose, for a retype or a group. The default places one volume."""

    def run(self, selector: PoolSelector) -> Decision[Pool]:
        if self.method is None:
            return selector.place(self.request, self.target)
        return self.method(selector, self.request)


def decide(cycle: Cycle, message: Message, selection: Selection) -> Decision[Pool]:
    """Return the decision, or raise `Wait` if waiting a little could give a better one."""
    decision = _on_recent_services(cycle, message, selection) or _on_current_services(
        cycle, message, selection
    )
    pool_cache = cycle.state.pool_cache
    record = replace(decision.record, absent=pool_cache.absent(selection.target))
    if decision.host is None:
        record = diagnosed(record, cycle.settings.policy, pool_cache, decision.request, selection.target)
    return replace(decision, record=record)


def _on_recent_services(cycle: Cycle, message: Message, selection: Selection) -> Decision[Pool] | None:
    """Place a lone create by reading only the service that it chose. Return None instead of refusing."""
    state = cycle.state
    worth_it = cycle.is_one_create and selection.method is None and state.service_cache.is_large_and_recent
    if not worth_it or state.just_started(cycle.settings.startup_grace):
        return None
    selector = PoolSelector(cycle.settings.policy, state.pool_cache.fleet.hosts(), observer_for(message))
    pool = (decision := selection.run(selector)).host
    usable = pool and state.service_cache.still_usable(cycle.db, cycle.alive_since, pool.backend)
    return decision if usable else None


def _on_current_services(cycle: Cycle, message: Message, selection: Selection) -> Decision[Pool]:
    pool_cache, settings, state, target = cycle.pool_cache, cycle.settings, cycle.state, selection.target
    report_missing = names.backend_of(target) in pool_cache.silent if target else bool(pool_cache.silent)
    if report_missing and state.just_started(settings.startup_grace):
        raise state.wait_for_first_reports(settings.startup_grace)

    def attempt() -> Decision[Pool]:
        return selection.run(PoolSelector(settings.policy, pool_cache.fleet.hosts(), observer_for(message)))

    decision = attempt()
    if decision.host is None and not decision.record.blames_request:
        if report_missing and state.just_started(settings.init_wait):
            raise state.wait_for_first_reports(settings.init_wait)
        codes = (miss.rejection.code for miss in pool_cache.absent(target))
        if cycle.heartbeats_in_doubt and SERVICE_DOWN in codes:
            raise Wait(HEARTBEAT_CHECK_SECONDS)
        backends = _full_only_of_claims(cycle, selection)
        if cycle.review(claim for backend in backends for claim in _claims(cycle, backend)):
            decision = attempt()
        if decision.host is None and _may_wait(cycle, message, backends) and _start_settling(cycle, backends):
            raise Wait(_seconds_to_next_step(cycle, backends), ledger=REPORT_OR_CLAIM)
    return decision


def _claims(cycle: Cycle, backend: str) -> list[Claim]:
    return list(cycle.claims.on_backend("volume", backend))


def _full_only_of_claims(cycle: Cycle, selection: Selection) -> list[str]:
    """Return the backends that would take the request if nothing were in flight."""
    if not cycle.claims:
        return []
    unclaimed = selection.run(PoolSelector(cycle.settings.policy, cycle.pool_cache.reported.hosts()))
    return list(dict.fromkeys(pool.backend for pool in unclaimed.passing))


def _may_wait(cycle: Cycle, message: Message, backends: list[str]) -> bool:
    """Return whether claims may still settle. The time runs from the last one to start or finish."""
    settings = cycle.settings
    # No claim can be settled until the overlap has passed, so that comes on top.
    timeout = settings.settle_timeout and settings.settle_timeout + settings.report_overlap.total_seconds()
    waited = time.monotonic() - message.arrived
    if waited < timeout:
        return True
    # After a database outage, most of that time was spent waiting for the database.
    if waited > _MOST_SETTLE_TIMEOUTS * timeout and not cycle.heartbeats_in_doubt:
        return False
    recent = cycle.now - timedelta(seconds=timeout)
    return any((c.finished_at or c.created_at) > recent for name in backends for c in _claims(cycle, name))


def _start_settling(cycle: Cycle, backends: list[str]) -> bool:
    """Ask for the reports that would settle finished claims. Return False if no claim will end soon."""
    claims = [claim for backend in backends for claim in _claims(cycle, backend)]
    overlap_began = cycle.now - cycle.settings.report_overlap
    due = dict.fromkeys(c.backend for c in claims if c.finished_at and c.finished_at < overlap_began)
    for backend in islice(due, _MOST_BACKENDS_ASKED):
        _ask_for_report(cycle, backend)
    recent = cycle.now - timedelta(seconds=cycle.settings.settle_timeout)
    return any(claim.finished_at or claim.created_at > recent for claim in claims)


def _seconds_to_next_step(cycle: Cycle, backends: list[str]) -> float:
    """Return when a report can next be asked for, or else when the time limits should be checked again."""
    finished = (claim.finished_at for backend in backends for claim in _claims(cycle, backend))
    overlaps_end = ((at + cycle.settings.report_overlap - cycle.now).total_seconds() for at in finished if at)
    limit = min(cycle.settings.settle_timeout, HEARTBEAT_CHECK_SECONDS)
    return min([limit, *(seconds for seconds in overlaps_end if seconds >= 0)])


def _ask_for_report(cycle: Cycle, backend: str) -> None:
    """Ask for a report unless any replica just has, or the backend would gather reports that overlap."""
    state, service = cycle.state, cycle.pool_cache.service(backend)
    if service is None or backend in cycle.reports_requested:
        return
    cycle.reports_requested.add(backend)
    key = hashlib.sha256(backend.encode()).hexdigest()
    if noted := journal.events(cycle.db, key).get(journal.ASKED):
        asked_at = datetime.fromisoformat(noted)
        reported_at = state.ledger.reports.received_at("volume", backend)
        if not (reported_at and reported_at > asked_at) and cycle.now < asked_at + _ASK_AGAIN_AFTER:
            return
    journal.note(cycle.db, key, journal.ASKED, cycle.now, cycle.now.isoformat())
    # Of a cluster, always the same member: it takes two reports from one sender to settle a claim.
    state.publisher.ask_for_report(*state.pins.volume_target(service.host))
