"""Find stored decisions, and work out what they do not say outright."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from schedsvc.config.loading import ConfigError
from schedsvc.engine.contracts import InvalidRequest, Rejection
from schedsvc.engine.record import Leader, Record
from schedsvc.engine.text import plain, quoted
from schedsvc.engine.witness import Witness
from schedsvc.insight import hints, scores
from schedsvc.insight.cases import CaseError
from schedsvc.insight.clouds.base import Cloud, Unavailable, within
from schedsvc.insight.sandbox import Sandbox, spellings
from schedsvc.store import database, decisions
from schedsvc.store.decisions import Entry
from schedsvc.volume import names

LOG = logging.getLogger(__name__)

MOST_ENTRIES = 200
MOST_REFUSALS = 5000
MOST_HOSTS = 20
_MOST_CANDIDATES = 6
_PATIENCE = 30


class NotFound(Exception):
    pass


def find(cloud: Cloud, typed: str) -> tuple[str, list[Entry]]:
    """The one id that `typed` is or begins, and its decisions."""
    typed = typed.strip()
    with cloud.connection() as db:
        cloud.require_ours(db)
        spellings = dict.fromkeys((typed, typed.lower(), f"req-{typed.lower()}"))
        for prefix in spellings if typed else ():
            found = decisions.ids_starting(db, prefix, _MOST_CANDIDATES)
            if len(found) == 1 or prefix in found:
                return found[0], decisions.about(db, found[0], MOST_ENTRIES)
            if found:
                raise NotFound(f"{quoted(typed)} begins more than one id, such as {', '.join(found)}")
    raise NotFound(
        f"no decision is recorded for {quoted(typed)}; the request may not have reached this scheduler, "
        "or its record has been pruned"
    )


def title(entry: Entry) -> str:
    """A refusal's cause, without what differs between refusals of one kind."""
    code, stage = entry.cause_code or "", entry.record.last_straw if entry.record else None
    if entry.code not in (None, entry.record and entry.record.code) or not (stage and stage.reasons):
        return code.replace("_", " ")
    why = stage.reasons[0].rejection
    if hints.is_mismatch(code):
        return f"{stage.name}: {Rejection(code, why.subject, why.wanted)}"
    return f"{stage.name}: {Rejection(code, why.subject if code == 'not_enough_room' else '')}"


@dataclass(frozen=True, slots=True)
class Refusals:
    placed: int
    refused: int
    by_cause: dict[str, list[Entry]]
    """The commonest cause first."""


def recent_refusals(cloud: Cloud, since: datetime) -> Refusals:
    groups: dict[str, list[Entry]] = {}
    with cloud.connection() as db:
        cloud.require_ours(db)
        for entry in decisions.refusals(db, since, MOST_REFUSALS):
            groups.setdefault(title(entry), []).append(entry)
        return Refusals(*decisions.tally(db, since), dict(sorted(groups.items(), key=lambda g: -len(g[1]))))


@dataclass(frozen=True, slots=True)
class HostVerdict:
    host: str
    source: Literal["record", "today"]
    outcome: Literal["chosen", "outscored", "rejected", "absent"]
    reason: str
    rivals: tuple[Leader, ...] = ()
    """The winner and this host."""


def _means(typed: str, name: str) -> bool:
    return typed.lower() in map(str.lower, spellings(name))


def _ranked(source: Literal["record", "today"], winner: Leader, other: Leader) -> HostVerdict:
    if other.host == winner.host:
        return HostVerdict(other.host, source, "chosen", "it is the best")
    sentence = scores.compare(winner, other).sentence
    return HostVerdict(
        other.host, source, "outscored", f"it passes every filter. {sentence}", (winner, other)
    )


def _in_record(record: Record) -> Iterator[HostVerdict]:
    for miss in record.absent:
        yield HostVerdict(miss.host, "record", "absent", f"it {hints.standing(miss.rejection)}")
    last = next((stage for stage in reversed(record.stages) if stage.after < stage.before), None)
    for stage in record.stages:
        for miss in (*stage.reasons, *(record.nearest if stage is last else ())):
            yield HostVerdict(miss.host, "record", "rejected", f"{stage.name}: {miss.rejection}")
    for leader in record.leaders:
        yield _ranked("record", record.leaders[0], leader)


def _replay(sandbox: Sandbox[Any], request: Any, hosts: list[str]) -> Iterator[HostVerdict]:
    trial = sandbox.decide(request, witness := Witness())
    for host in hosts:
        if host in witness.rejected:
            yield HostVerdict(host, "today", "rejected", "{}: {}".format(*witness.rejected[host]))
        elif host in trial.passing:
            yield _ranked("today", trial.record.leaders[0], witness.standing(host))
        else:
            yield HostVerdict(
                host, "today", "rejected", " ".join((f"{trial.entry.cause}.", *trial.entry.hints))
            )


class Explainer:
    """Reads today's fleet only if a record needs it, and does without if it cannot be read."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._sandboxes: dict[str, Sandbox[Any] | None] = {}
        self._hints: dict[str, list[str]] = {}

    def _kind(self, entry: Entry) -> str:
        if "flavor" in entry.request:
            return "compute"
        return "volume" if "size" in entry.request else "network" if entry.record else self._cloud.kinds[0]

    def noun(self, entry: Entry) -> str:
        return "pool" if self._kind(entry) == "volume" else "host"

    def _today(self, entry: Entry) -> Sandbox[Any] | None:
        kind = self._kind(entry)
        if kind not in self._sandboxes and kind in self._cloud.kinds:
            try:
                self._sandboxes[kind] = within(_PATIENCE, lambda: self._cloud.sandbox(kind))
            except (ConfigError, Unavailable, TimeoutError, sa.exc.SQLAlchemyError) as error:
                self._do_without(kind, error)
        return self._sandboxes.get(kind)

    def _do_without(self, kind: str, error: Exception) -> None:
        LOG.warning("going by the record alone, as today's state cannot be read: %s", database.brief(error))
        self._sandboxes[kind] = None

    def _recall(self, entry: Entry) -> tuple[Any, list[str]]:
        try:
            if today := self._today(entry):
                request, lost = today.recall(entry)
                return today.informed(request), lost
        except (CaseError, InvalidRequest, LookupError):
            pass
        return None, []

    def hints(self, entry: Entry) -> list[str]:
        """The servers of one request are refused alike, and need only one replay."""
        key = repr((entry.request_id, entry.request, entry.cause, entry.hints))
        if key not in self._hints:
            self._hints[key] = self._find_hints(entry)
        return self._hints[key]

    def _find_hints(self, entry: Entry) -> list[str]:
        if entry.chosen or entry.record is None:
            return hints.for_refusal(entry, self.noun(entry))
        request, lost = self._recall(entry)
        today, noun = self._today(entry), self.noun(entry)
        try:
            return within(_PATIENCE, lambda: hints.for_refusal(entry, noun, today, None if lost else request))
        except TimeoutError as error:
            self._do_without(self._kind(entry), error)
            return hints.for_refusal(entry, noun)

    def why_not(self, entry: Entry, typed: str) -> tuple[list[HostVerdict], list[str]]:
        """Verdicts for the hosts that `typed` means, and what any made on today's state leave out."""
        recorded = list(_in_record(entry.record)) if entry.record else []
        verdicts = {verdict.host: verdict for verdict in recorded if _means(typed, verdict.host)}
        if typed in verdicts:
            return [verdicts[typed]], []
        today, (request, lost) = self._today(entry), self._recall(entry)
        present = [member.name for member in today.members()] if today else []
        absent = today.absences() if today else {}
        # Where a whole backend was away at the time, that is the answer for each of its pools.
        for verdict in recorded:
            if verdict.outcome == "absent" and names.covers(verdict.host, typed):
                return [verdict], []
        for name, why in absent.items():
            if _means(typed, name) or names.covers(name, typed):
                verdicts.setdefault(name, HostVerdict(name, "today", "absent", f"it {hints.standing(why)}"))
        others = [name for name in present if _means(typed, name) and name not in verdicts][:MOST_HOSTS]
        if today and others and request is not None:
            verdicts.update((verdict.host, verdict) for verdict in _replay(today, request, others))
        if verdicts:
            return list(verdicts.values())[:MOST_HOSTS], lost if others else []
        if others or today is None:
            raise NotFound(f"the record does not name {plain(typed)}, and the request cannot be replayed")
        known = [form for name in (*present, *absent) for form in spellings(name)]
        close = hints.near_match(typed, known)
        raise NotFound(f"no {today.noun} is named {quoted(typed)}" + f"; did you mean {close}?" * bool(close))
