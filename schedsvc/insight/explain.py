"""Find stored decisions, and work out what they do not say outright."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from schedsvc.compute.refusal import EMPTY, NOT_OFFERED
from schedsvc.config.loading import ConfigError
from schedsvc.engine.contracts import InvalidRequest, Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.reasons import TOO_LARGE, Obstacle
from schedsvc.engine.record import Leader, Record
from schedsvc.engine.text import plain, quoted
from schedsvc.engine.trace import DecisionTrace
from schedsvc.insight import hints, scores
from schedsvc.insight.inspector import Inspector, Unavailable, within
from schedsvc.insight.names import ids_named
from schedsvc.insight.records import Records
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.sandbox import Sandbox, spellings
from schedsvc.store import database
from schedsvc.volume import names

LOG = logging.getLogger(__name__)

MOST_ENTRIES = 200
MOST_REFUSALS = 5000
MOST_HOSTS = 20
_MOST_CANDIDATES = 6
_PATIENCE = 30


class NotFound(Exception):
    pass


def _told_apart(entries: list[Entry]) -> str:
    last = entries[-1]
    project = f"project {last.request['project_id']}, " if last.request.get("project_id") else ""
    return f"{last.resource_id} ({project}{'placed' if last.chosen else 'refused'} {last.at:%Y-%m-%d %H:%M})"


def find(cloud: Inspector, sources: Sequence[Records], typed: str) -> tuple[str, list[Entry]]:
    """The one id that `typed` is, names or begins, in that order, and its decisions."""
    typed = typed.strip()
    spellings = list(dict.fromkeys((typed, typed.lower(), f"req-{typed.lower()}"))) if typed else []

    def about(identifier: str) -> list[Entry]:
        return next(filter(None, (each.about(identifier, MOST_ENTRIES) for each in sources)), [])

    for identifier in spellings:
        if entries := about(identifier):
            return identifier, entries
    named = {each: entries for each in (ids_named(cloud, typed) if typed else ()) if (entries := about(each))}
    if len(named) == 1:
        return named.popitem()
    if named:
        newest = sorted(named.values(), key=lambda entries: entries[-1].at, reverse=True)[:_MOST_CANDIDATES]
        listed = ", ".join(map(_told_apart, newest))
        raise NotFound(f"{len(named)} have the name {quoted(typed)}; give an id. The latest are {listed}")
    for prefix in spellings:
        found = sorted({each for source in sources for each in source.ids_starting(prefix, _MOST_CANDIDATES)})
        if len(found) == 1:
            return found[0], about(found[0])
        if found:
            raise NotFound(f"{quoted(typed)} begins more than one id, such as {', '.join(found)}")
    raise NotFound(
        f"no decision is recorded for {quoted(typed)}, as an id or as a name; the request may not have "
        "reached this scheduler, or its record has been pruned"
    )


def title(entry: Entry) -> str:
    """A refusal's cause, without what differs between refusals of one kind."""
    code, record = entry.cause_code or "", entry.record
    if code == EMPTY and entry.hints:
        # Older records tell these apart only in their hints.
        return f"Placement had no candidate: {re.sub(r'[0-9]+', 'N', entry.hints[0].partition(';')[0])}"
    if record is None or code != record.code:
        return code.replace("_", " ")
    if diagnosis := record.diagnosis:
        stage, why = diagnosis.causes[0].stage, diagnosis.rejection
        if diagnosis.obstacle >= Obstacle.TOO_LARGE:
            of_resource = code in (TOO_LARGE, "not_enough_room") and why.operands()
            return record.opening + (f": {plain(why.subject)}" if of_resource else "")
    elif record.rejecting_stage and record.rejecting_stage.reasons:
        stage, why = record.rejecting_stage.name, record.rejecting_stage.reasons[0].rejection
    else:
        return code.replace("_", " ")
    if hints.is_mismatch(code):
        why = Rejection(code, why.subject, why.wanted)
    else:
        why = Rejection(code, why.subject if code == "not_enough_room" else "")
    return f"{stage}: {why}" if stage else str(why)


@dataclass(frozen=True, slots=True)
class Refusals:
    placed: int
    refused: int
    by_cause: dict[str, list[Entry]]
    """The commonest cause first."""


def recent_refusals(sources: Sequence[Records], since: datetime) -> Refusals:
    """From the first source that has any decision since then, as a shadow may have watched our own daemon."""
    for source in sources:
        if any(tally := source.tally(since)):
            groups: dict[str, list[Entry]] = {}
            for entry in source.refusals(since, MOST_REFUSALS):
                groups.setdefault(title(entry), []).append(entry)
            return Refusals(*tally, dict(sorted(groups.items(), key=lambda group: -len(group[1]))))
    return Refusals(0, 0, {})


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
            # That alone says nothing, and Placement can be asked today.
            if miss.rejection.code != NOT_OFFERED:
                yield HostVerdict(miss.host, "record", "rejected", f"{stage.name}: {miss.rejection}")
    for cause in record.diagnosis.causes if record.diagnosis else ():
        if cause.stage:
            yield HostVerdict(cause.miss.host, "record", "rejected", f"{cause.stage}: {cause.miss.rejection}")
        else:
            yield HostVerdict(
                cause.miss.host, "record", "absent", f"it {hints.standing(cause.miss.rejection)}"
            )
    for leader in record.leaders:
        yield _ranked("record", record.leaders[0], leader)


def _replay(sandbox: Sandbox[Any], request: Any, hosts: list[str]) -> Iterator[HostVerdict]:
    trial = sandbox.decide(request, trace := DecisionTrace())
    for host in hosts:
        if host in trace.rejected:
            yield HostVerdict(host, "today", "rejected", "{}: {}".format(*trace.rejected[host]))
        elif host in trial.passing:
            yield _ranked("today", trial.record.leaders[0], trace.standing(host))
        else:
            yield HostVerdict(
                host, "today", "rejected", " ".join((f"{trial.entry.cause}.", *trial.entry.hints))
            )


class Explainer:
    """Reads today's fleet only if a record needs it, and does without if it cannot be read."""

    def __init__(self, cloud: Inspector) -> None:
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
        if entry.chosen or (entry.record is None and entry.code not in hints.WORTH_A_REPLAY):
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
