"""Find stored decisions, and explain them with the help of the current state."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

import sqlalchemy as sa
from msgspec import UNSET, UnsetType

from schedsvc.compute.refusal import EMPTY, NOT_OFFERED
from schedsvc.config.loading import ConfigError
from schedsvc.engine.contracts import InvalidRequest, R, Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.reasons import TOO_LARGE, Obstacle
from schedsvc.engine.record import Leader, Record
from schedsvc.engine.text import plain, quoted
from schedsvc.engine.trace import DecisionTrace
from schedsvc.insight import hints, scores, views
from schedsvc.insight.inspector import Inspector, Unavailable, with_timeout
from schedsvc.insight.names import ids_named
from schedsvc.insight.records import DecisionSource
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.sandbox import Sandbox, aliases
from schedsvc.store import database
from schedsvc.volume import names

LOG = logging.getLogger(__name__)

_MAX_ENTRIES = 200
MAX_REFUSALS = 5000
_MAX_HOSTS = 20
_MAX_CANDIDATES = 6
_READ_TIMEOUT = 30


class NotFound(Exception):
    """An id or a host name matches nothing, or more than one thing."""


@dataclass(frozen=True)
class AttemptHeader:
    at: datetime
    operation: str
    resource_id: str | None
    request_id: str | None
    scheduler: str


@dataclass(frozen=True)
class AttemptView(views.DecisionView, AttemptHeader):
    pass


@dataclass(frozen=True)
class HostVerdict:
    host: str
    source: Literal["record", "today"]
    outcome: Literal["chosen", "outscored", "rejected", "absent"]
    reason: str
    rivals: tuple[Leader, Leader] | UnsetType = UNSET
    """The scores of the winner and of this host, if it was outscored. They are left out of the JSON."""


@dataclass(frozen=True)
class ExplanationView:
    id: str
    attempts: list[AttemptView]
    hosts: list[HostVerdict] | UnsetType = UNSET
    not_replayed: list[str] | UnsetType = UNSET


@dataclass(frozen=True)
class CauseView:
    title: str
    code: str | None
    count: int
    cause: str | None
    latest: AttemptHeader


@dataclass(frozen=True)
class RefusalsView:
    since: datetime
    placed: int
    refused: int
    causes: list[CauseView]


def _header(entry: Entry) -> AttemptHeader:
    return AttemptHeader(entry.at, entry.operation, entry.resource_id, entry.request_id, entry.scheduler)


def attempt(entry: Entry, advice: Sequence[str]) -> AttemptView:
    return AttemptView(**vars(_header(entry)), **vars(views.decision(entry, advice)))


def _describe_candidate(entries: list[Entry]) -> str:
    last = entries[-1]
    project = f"project {last.request['project_id']}, " if last.request.get("project_id") else ""
    return f"{last.resource_id} ({project}{'placed' if last.chosen else 'refused'} {last.at:%Y-%m-%d %H:%M})"


def find(inspector: Inspector, sources: Sequence[DecisionSource], query: str) -> tuple[str, list[Entry]]:
    """Return an id and its decisions. `query` is tried as an id, then as a name, then as an id prefix."""
    query = query.strip()
    forms = list(dict.fromkeys((query, query.lower(), f"req-{query.lower()}"))) if query else []

    def about(identifier: str) -> list[Entry]:
        return next(filter(None, (source.about(identifier, _MAX_ENTRIES) for source in sources)), [])

    for identifier in forms:
        if entries := about(identifier):
            return identifier, entries
    named = {
        id_: entries for id_ in (ids_named(inspector, query) if query else ()) if (entries := about(id_))
    }
    if len(named) == 1:
        return named.popitem()
    if named:
        newest = sorted(named.values(), key=lambda entries: entries[-1].at, reverse=True)[:_MAX_CANDIDATES]
        candidates = ", ".join(map(_describe_candidate, newest))
        raise NotFound(
            f"{len(named)} resources have the name {quoted(query)}; give an id. The latest are {candidates}"
        )
    for prefix in forms:
        matches = sorted({id_ for source in sources for id_ in source.ids_starting(prefix, _MAX_CANDIDATES)})
        if len(matches) == 1:
            return matches[0], about(matches[0])
        if matches:
            raise NotFound(f"{quoted(query)} is a prefix of more than one id, such as {', '.join(matches)}")
    raise NotFound(
        f"no decision is recorded for {quoted(query)}, as an id or as a name; the request may not have "
        "reached this scheduler, or its record has been pruned"
    )


def title(entry: Entry) -> str:
    """Return a refusal's cause without host names and amounts, so that similar refusals can be grouped."""
    code, record = entry.cause_code or "", entry.record
    if code == EMPTY and entry.hints:
        # In older records, only the hints distinguish these refusals.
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


def recent_refusals(
    sources: Sequence[DecisionSource], since: datetime
) -> tuple[RefusalsView, list[list[Entry]]]:
    """Group refusals by cause, the most frequent first. Also return each group's decisions."""
    groups: dict[str, list[Entry]] = {}
    tally = (0, 0)
    for source in sources:
        if any(tally := source.tally(since)):
            for entry in source.refusals(since, MAX_REFUSALS):
                groups.setdefault(title(entry), []).append(entry)
            break  # A shadow may have watched schedsvc itself, so a second source could count them twice.
    ranked = sorted(groups.items(), key=lambda group: -len(group[1]))
    causes = [
        CauseView(name, entries[-1].cause_code, len(entries), entries[-1].cause, _header(entries[-1]))
        for name, entries in ranked
    ]
    return RefusalsView(since, *tally, causes), [entries for _, entries in ranked]


def _matches_host(query: str, name: str) -> bool:
    return query.lower() in map(str.lower, aliases(name))


def _absent(source: Literal["record", "today"], host: str, why: Rejection) -> HostVerdict:
    return HostVerdict(host, source, "absent", f"it {hints.standing(why)}")


def _ranked(source: Literal["record", "today"], winner: Leader, other: Leader) -> HostVerdict:
    if other.host == winner.host:
        return HostVerdict(other.host, source, "chosen", "it ranked first")
    reason = f"it passes every filter. {scores.compare(winner, other).sentence}"
    return HostVerdict(other.host, source, "outscored", reason, (winner, other))


def _recorded_verdicts(record: Record) -> Iterator[HostVerdict]:
    for miss in record.absent:
        yield _absent("record", miss.host, miss.rejection)
    last = next((stage for stage in reversed(record.stages) if stage.after < stage.before), None)
    for stage in record.stages:
        for miss in (*stage.reasons, *(record.nearest if stage is last else ())):
            # "Not offered by Placement" gives no reason, whereas a replay can find one.
            if miss.rejection.code != NOT_OFFERED:
                yield HostVerdict(miss.host, "record", "rejected", f"{stage.name}: {miss.rejection}")
    for cause in record.diagnosis.causes if record.diagnosis else ():
        if cause.stage:
            yield HostVerdict(cause.miss.host, "record", "rejected", f"{cause.stage}: {cause.miss.rejection}")
        else:
            yield _absent("record", cause.miss.host, cause.miss.rejection)
    for leader in record.leaders:
        yield _ranked("record", record.leaders[0], leader)


def _replayed_verdicts(sandbox: Sandbox[R], request: R, hosts: list[str]) -> Iterator[HostVerdict]:
    result = sandbox.decide(request, trace := DecisionTrace())
    for host in hosts:
        if host in trace.rejected:
            yield HostVerdict(host, "today", "rejected", "{}: {}".format(*trace.rejected[host]))
        elif host in result.passing:
            yield _ranked("today", result.record.leaders[0], trace.standing(host))
        else:
            reason = " ".join((f"{result.entry.cause}.", *result.entry.hints))
            yield HostVerdict(host, "today", "rejected", reason)


class Explainer:
    """Explains decisions. It reads the current state only when needed, and works without it if it must."""

    def __init__(self, kinds: Sequence[str], read_sandbox: Callable[[str], Sandbox[object]]) -> None:
        self._kinds, self._read_sandbox = kinds, read_sandbox
        self._sandboxes: dict[str, Sandbox[object] | None] = {}
        self._hints: dict[str, list[str]] = {}

    @classmethod
    def of(cls, inspector: Inspector) -> "Explainer":
        def read_sandbox(kind: str) -> Sandbox[object]:
            inspector.prepare_plugins(sandbox := inspector.sandbox(kind))
            return sandbox

        return cls(inspector.kinds, read_sandbox)

    def _kind(self, entry: Entry) -> str:
        if "flavor" in entry.request:
            return "compute"
        return "volume" if "size" in entry.request else "network" if entry.record else self._kinds[0]

    def noun(self, entry: Entry) -> str:
        return "pool" if self._kind(entry) == "volume" else "host"

    def _current_state(self, entry: Entry) -> Sandbox[object] | None:
        kind = self._kind(entry)
        if kind not in self._sandboxes and kind in self._kinds:
            try:
                self._sandboxes[kind] = with_timeout(_READ_TIMEOUT, lambda: self._read_sandbox(kind))
            except (ConfigError, Unavailable, TimeoutError, sa.exc.SQLAlchemyError) as error:
                self._mark_unreadable(kind, error)
        return self._sandboxes.get(kind)

    def _mark_unreadable(self, kind: str, error: Exception) -> None:
        LOG.warning("cannot read the current state; using only the record: %s", database.brief(error))
        self._sandboxes[kind] = None

    def _rebuild_request(self, entry: Entry) -> tuple[object, list[str]]:
        """Return the rebuilt request, or None, and the parts of it that the record does not hold."""
        try:
            if sandbox := self._current_state(entry):
                request, missing = sandbox.request_from_entry(entry)
                return sandbox.with_lookups(request), missing
        except (CaseError, InvalidRequest, LookupError):
            pass
        return None, []

    def hints(self, entry: Entry) -> list[str]:
        """Return a decision's hints. They are cached, so the servers of one request share one replay."""
        key = repr((entry.request_id, entry.request, entry.cause, entry.hints))
        if key not in self._hints:
            self._hints[key] = self._find_hints(entry)
        return self._hints[key]

    def _find_hints(self, entry: Entry) -> list[str]:
        if entry.chosen or (entry.record is None and entry.code not in hints.NEEDS_REPLAY):
            return hints.for_refusal(entry, self.noun(entry))
        request, missing = self._rebuild_request(entry)
        sandbox, noun = self._current_state(entry), self.noun(entry)
        try:
            return with_timeout(
                _READ_TIMEOUT, lambda: hints.for_refusal(entry, noun, sandbox, None if missing else request)
            )
        except TimeoutError as error:
            self._mark_unreadable(self._kind(entry), error)
            return hints.for_refusal(entry, noun)

    def view(self, identifier: str, entries: Sequence[Entry], host: str | None) -> ExplanationView:
        verdicts, missing = self.why_not(entries[-1], host) if host else ([], [])
        attempts = [attempt(entry, self.hints(entry)) for entry in entries]
        if not host:
            return ExplanationView(identifier, attempts)
        return ExplanationView(identifier, attempts, [replace(v, rivals=UNSET) for v in verdicts], missing)

    def why_not(self, entry: Entry, query: str) -> tuple[list[HostVerdict], list[str]]:
        """Return a verdict for each matching host, and the parts of the request that a replay lacked."""
        query = query.strip()
        recorded = list(_recorded_verdicts(entry.record)) if entry.record else []
        verdicts = {verdict.host: verdict for verdict in recorded if _matches_host(query, verdict.host)}
        if query in verdicts:
            return [verdicts[query]], []
        sandbox, (request, missing) = self._current_state(entry), self._rebuild_request(entry)
        present = [host.name for host in sandbox.host_views()] if sandbox else []
        absent = sandbox.excluded() if sandbox else {}
        # If a whole backend was unusable at the time, that is the answer for each of its pools.
        for verdict in recorded:
            if verdict.outcome == "absent" and names.covers(verdict.host, query):
                return [verdict], []
        for name, why in absent.items():
            if _matches_host(query, name) or names.covers(name, query):
                verdicts.setdefault(name, _absent("today", name, why))
        others = [name for name in present if _matches_host(query, name) and name not in verdicts][
            :_MAX_HOSTS
        ]
        if sandbox and others and request is not None:
            verdicts.update(
                (verdict.host, verdict) for verdict in _replayed_verdicts(sandbox, request, others)
            )
        if verdicts:
            return list(verdicts.values())[:_MAX_HOSTS], missing if others else []
        if others or sandbox is None:
            raise NotFound(f"the record does not name {plain(query)}, and the request cannot be replayed")
        known = [form for name in (*present, *absent) for form in aliases(name)]
        close = hints.near_match(query, known)
        raise NotFound(
            f"no {sandbox.noun} is named {quoted(query)}" + f"; did you mean {close}?" * bool(close)
        )
