"""Search for decisions, and explain one."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import islice

from schedsvc.console import jobs
from schedsvc.console.pages.arguments import Arguments, NoSuchPage
from schedsvc.console.sources import Source
from schedsvc.console.state import State
from schedsvc.console.workers import Busy, Failed, Pending, as_failure
from schedsvc.engine.entry import Entry
from schedsvc.engine.text import quoted
from schedsvc.insight import explain, views
from schedsvc.insight.explain import AttemptView, HostVerdict

_MAX_ATTEMPTS = 20
_MAX_HOSTS = 20

# A database that hangs must not take all of the web server's threads.
_lookup_slots = threading.Semaphore(4)


@dataclass(frozen=True)
class Match:
    id: str
    at: datetime
    operation: str
    request: str
    project_id: str
    chosen: str | None
    cause: str | None


@dataclass(frozen=True)
class Search:
    query: str
    has_records: bool
    decisions: Sequence[Match] = ()
    hosts: Sequence[str] = ()
    resident_of: str | None = None
    """The host that holds the server or volume with this id."""
    is_pending: bool = False
    """Whether names, projects and prefixes are still being searched."""
    errors: Sequence[str] = ()


@dataclass
class Decision:
    id: str
    service: str
    attempts: list[AttemptView] = field(default_factory=list)
    host: str = ""
    """The host that `hosts` is about."""
    hosts: Sequence[HostVerdict] = ()
    not_replayed: Sequence[str] = ()
    is_pending: bool = False
    """Whether the hints or `hosts` are still being worked out."""
    errors: list[str] = field(default_factory=list)


def _about(state: State, identifier: str) -> tuple[Source | None, list[Entry], list[str]]:
    if not _lookup_slots.acquire(timeout=1):
        raise Busy
    try:
        return _look_up(state, identifier)
    finally:
        _lookup_slots.release()


def _look_up(state: State, identifier: str) -> tuple[Source | None, list[Entry], list[str]]:
    """Look an id up in each service. One whose database fails does not hide the other's decisions."""
    errors = []
    for source in state.sources:
        try:
            for records in source.decisions():
                for form in dict.fromkeys((identifier, identifier.lower(), f"req-{identifier.lower()}")):
                    if entries := records.about(form, _MAX_ATTEMPTS):
                        return source, entries, []
        except Exception as error:
            errors.append(f"{source.title}: {as_failure(error)}")
    return None, [], errors


def _match(entry: Entry) -> Match:
    identifier, project = (
        entry.resource_id or entry.request_id or "",
        str(entry.request.get("project_id", "")),
    )
    cause = None if entry.chosen else explain.title(entry)
    return Match(
        identifier,
        entry.at,
        entry.operation,
        ", ".join(views.wanted(entry.request)),
        project,
        entry.chosen,
        cause,
    )


def search(state: State, arguments: Arguments) -> Search:
    has_records = any(latest.value or latest.at is None for latest in state.activities.values())
    if not (query := arguments.text("q")):
        return Search(query, has_records)
    pictures = [picture for fleet in state.fleets.values() if (picture := fleet.picture.value)]
    folded = query.lower()
    hosts = list(
        islice((name for each in pictures for name in each.index if folded in name.lower()), _MAX_HOSTS)
    )
    resident_of = next((each.host_of[folded] for each in pictures if folded in each.host_of), None)
    (_, entries, errors), is_pending = _about(state, query), False
    for source in state.sources if has_records and not (entries or resident_of) else ():
        try:
            found = state.questions.ask(("search", source, query), partial(jobs.search, source, query))
            entries = entries + found
        except Pending:
            is_pending = True
        except (Busy, Failed) as error:
            errors.append(f"{source.title}: {error}")
    latest = {match.id: match for match in map(_match, sorted(entries, key=lambda entry: entry.at))}
    matches = sorted(latest.values(), key=lambda match: match.at, reverse=True)[: jobs.MAX_MATCHES]
    return Search(query, has_records, matches, hosts, resident_of, is_pending, list(dict.fromkeys(errors)))


def one(state: State, arguments: Arguments, identifier: str) -> tuple[Decision, list[Entry]]:
    source, entries, errors = _about(state, identifier[:255])
    if source is None:
        if errors:
            raise Failed("; ".join(errors))
        raise NoSuchPage(
            f"no decision is recorded for {quoted(identifier)}; the request may not have reached the "
            "scheduler, or its record has been pruned"
        )
    view, last = Decision(identifier, source.title, host=arguments.text("host")), entries[-1]
    key, is_live, hints = (source, last.resource_id, last.at), state.is_live(source), list(last.hints)
    try:
        if view.host:
            why_not = partial(jobs.why_not, source, last, view.host)
            view.hosts, view.not_replayed = state.questions.ask(
                ("why not", *key, view.host), why_not, is_live
            )
        if not last.chosen:
            hints = state.questions.ask(("hints", *key), partial(jobs.hints, source, last), is_live)
    except Pending:
        view.is_pending = True
    except (Busy, Failed) as error:
        view.errors.append(str(error))
    view.attempts = [explain.attempt(entry, hints if entry is last else entry.hints) for entry in entries]
    return view, entries
