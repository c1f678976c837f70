"""Decide, and do not refuse while a refusal might only be for want of news."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import islice

from schedsvc.cinder.directory import SERVICE_DOWN
from schedsvc.cinder.turn import Turn
from schedsvc.daemon.recorder import observer_for
from schedsvc.daemon.worker import NotYet
from schedsvc.engine.policy import Decision
from schedsvc.rpc.messages import Message
from schedsvc.store import journal
from schedsvc.store.claims import Claim
from schedsvc.volume import names
from schedsvc.volume.causes import diagnosed
from schedsvc.volume.placement import Placer
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest

_MOST_BACKENDS_ASKED = 8
_MOST_SETTLE_TIMEOUTS = 3
_ASK_AGAIN_AFTER = timedelta(seconds=30)


@dataclass(frozen=True, slots=True)
class Question:
    """What an operation asks of the engine. It can be put to any pools, any number of times."""

    request: VolumeRequest
    target: str | None = None
    """The backend or pool to which the answer is confined."""
    method: Callable[[Placer, VolumeRequest], Decision[Pool]] | None = None
    """For more than placing one volume."""

    def ask(self, placer: Placer) -> Decision[Pool]:
        return self.method(placer, self.request) if self.method else placer.place(self.request, self.target)


def decide(turn: Turn, message: Message, question: Question) -> Decision[Pool]:
    """Raises NotYet where waiting a little could give a better answer."""
    decision = _on_recent_services(turn, message, question) or _on_current_services(turn, message, question)
    catalog = turn.state.catalog
    record = replace(decision.record, absent=catalog.absent(question.target))
    if decision.host is None:
        record = diagnosed(record, turn.settings.policy, catalog, decision.request, question.target)
    return replace(decision, record=record)


def _on_recent_services(turn: Turn, message: Message, question: Question) -> Decision[Pool] | None:
    """A create with no batch to share the cost reads only the service that it chose. It never refuses."""
    state = turn.state
    worth_it = turn.is_one_create and question.method is None and state.directory.is_large_and_recent
    if not worth_it or state.just_started(turn.settings.startup_grace):
        return None
    decision = question.ask(Placer(turn.settings.policy, state.catalog.fleet.hosts(), observer_for(message)))
    holds = decision.host and state.directory.still_usable(turn.db, turn.alive_since, decision.host.backend)
    return decision if holds else None


def _on_current_services(turn: Turn, message: Message, question: Question) -> Decision[Pool]:
    catalog, settings, state, target = turn.catalog, turn.settings, turn.state, question.target
    awaited = names.backend_of(target) in catalog.silent if target else bool(catalog.silent)
    if awaited and state.just_started(settings.startup_grace):
        raise NotYet

    def attempt() -> Decision[Pool]:
        return question.ask(Placer(settings.policy, catalog.fleet.hosts(), observer_for(message)))

    decision = attempt()
    if decision.host is None and not decision.record.blames_request:
        if awaited and state.just_started(settings.init_wait):
            raise NotYet
        if turn.heartbeats_in_doubt and any(m.rejection.code == SERVICE_DOWN for m in catalog.absent(target)):
            raise NotYet
        backends = _full_only_of_claims(turn, question)
        if turn.review(claim for backend in backends for claim in _claims(turn, backend)):
            decision = attempt()
        if decision.host is None and _may_wait(turn, message, backends) and _start_settling(turn, backends):
            raise NotYet
    return decision


def _claims(turn: Turn, backend: str) -> list[Claim]:
    return list(turn.claims.on_backend("volume", backend))


def _full_only_of_claims(turn: Turn, question: Question) -> list[str]:
    """The backends that would take the request if nothing were in flight."""
    if not turn.claims:
        return []
    unclaimed = question.ask(Placer(turn.settings.policy, turn.catalog.reported.hosts()))
    return list(dict.fromkeys(pool.backend for pool in unclaimed.passing))


def _may_wait(turn: Turn, message: Message, backends: list[str]) -> bool:
    """Whether there is time left for claims to settle. It runs from the latest one to start or finish."""
    settings = turn.settings
    # No claim can be settled until the overlap has passed, so that comes on top.
    patience = settings.settle_timeout and settings.settle_timeout + settings.report_overlap.total_seconds()
    waited = time.monotonic() - message.arrived
    if waited < patience:
        return True
    # After a database outage, most of that time was spent waiting for the database.
    if waited > _MOST_SETTLE_TIMEOUTS * patience and not turn.heartbeats_in_doubt:
        return False
    recent = turn.now - timedelta(seconds=patience)
    return any((c.finished_at or c.created_at) > recent for name in backends for c in _claims(turn, name))


def _start_settling(turn: Turn, backends: list[str]) -> bool:
    """Ask for the reports that would settle finished claims. False if no claim is likely to go soon."""
    claims = [claim for backend in backends for claim in _claims(turn, backend)]
    ripe_before = turn.now - turn.settings.report_overlap
    ripe = dict.fromkeys(c.backend for c in claims if c.finished_at and c.finished_at < ripe_before)
    for backend in islice(ripe, _MOST_BACKENDS_ASKED):
        _ask_for_report(turn, backend)
    recent = turn.now - timedelta(seconds=turn.settings.settle_timeout)
    return any(claim.finished_at or claim.created_at > recent for claim in claims)


def _ask_for_report(turn: Turn, backend: str) -> None:
    """One question at a time from all replicas, or the backend would gather reports that overlap."""
    state, service = turn.state, turn.catalog.service(backend)
    if service is None or backend in turn.asked_about:
        return
    turn.asked_about.add(backend)
    key = hashlib.sha256(backend.encode()).hexdigest()
    if noted := journal.events(turn.db, key).get(journal.ASKED):
        asked_at, heard_at = (
            datetime.fromisoformat(noted),
            state.ledger.reports.received_at("volume", backend),
        )
        if not (heard_at and heard_at > asked_at) and turn.now < asked_at + _ASK_AGAIN_AFTER:
            return
    journal.note(turn.db, key, journal.ASKED, turn.now, turn.now.isoformat())
    # Of a cluster, always the same member: it takes two reports from one sender to settle a claim.
    state.outlet.ask_for_report(*state.pins.volume_target(service.host))
