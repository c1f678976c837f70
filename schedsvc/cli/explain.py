"""`schedsvc explain`: show why a volume or server was placed on a host, or refused."""

import argparse
import re
from datetime import timedelta
from pathlib import Path

from schedsvc.cli import common, decision_view, screen
from schedsvc.cli.screen import counted, paragraph, say
from schedsvc.engine.entry import Entry
from schedsvc.engine.text import quoted
from schedsvc.insight import explain, records
from schedsvc.insight.explain import Explainer, HostVerdict
from schedsvc.insight.inspector import Inspector
from schedsvc.store.database import utcnow

_MAX_IN_FULL = 5
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _duration(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,5}[smhd]", text):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not a duration such as 30m, 6h or 7d")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Show each attempt to place a volume, snapshot or server: which filter removed which hosts and why, "
        "and which weigher chose the winner. Without an id, list recent refusals by cause. It reads the "
        "database, so the daemon need not be running; while only a shadow runs, it reads the shadow's file "
        "and explains stock's decisions. The exit status is 1 if the id or host is not found."
    )
    parser.add_argument(
        "id",
        nargs="?",
        metavar="ID",
        help="the id or name of a volume, snapshot or server, a request's id, or a prefix of an id",
    )
    parser.add_argument("--host", help="explain why this host, backend or pool was not chosen")
    parser.add_argument(
        "--since",
        type=_duration,
        default="24h",
        metavar="TIME",
        help="how far back to list refusals (default: 24h)",
    )
    parser.add_argument(
        "--shadow-file",
        type=Path,
        metavar="FILE",
        help="read only this shadow's file (default: the daemon's records, then shadow_file)",
    )
    common.add_cloud(parser)


def _show_header(entry: Entry, attempt: str) -> None:
    paragraph(f"{entry.operation} of {entry.resource_id or '(unnamed)'}{attempt}", style=screen.HEADING)
    when = f"{entry.at:%Y-%m-%d %H:%M:%S} UTC, {screen.age(entry.at)} ago, by {entry.scheduler}"
    paragraph(when, "When:    ")
    paragraph(entry.request_id or "", "Request: ")
    decision_view.show_request(entry.request)
    say()


def _show_attempts(entries: list[Entry], explainer: Explainer) -> None:
    if earlier := entries[:-_MAX_IN_FULL]:
        say(f"{counted(len(earlier), 'earlier decision')}; --json shows them in full", screen.HEADING)
        for entry in earlier:
            outcome = entry.chosen or f"refused, {explain.title(entry)}"
            when = f"  {entry.at:%m-%d %H:%M:%S}  "
            paragraph(f"{entry.operation} of {entry.resource_id}: {outcome}", when)
    for number, entry in list(enumerate(entries, 1))[-_MAX_IN_FULL:]:
        if number > 1:
            say()
            say("-" * screen.width(), screen.FAINT)
        _show_header(entry, f" ({number} of {len(entries)})" if len(entries) > 1 else "")
        decision_view.show_outcome(entry, explainer.hints(entry))
        if entry.record:
            decision_view.show_record(entry.record, explainer.noun(entry))


def _show_verdicts(entry: Entry, verdicts: list[HostVerdict], missing: list[str]) -> None:
    _show_header(entry, "")
    decision_view.show_outcome(entry, [])
    for verdict in verdicts:
        screen.heading(f"{verdict.host}: {verdict.outcome}")
        paragraph(verdict.reason, "  At the time: " if verdict.source == "record" else "  Today: ")
        if verdict.rivals:
            say()
            decision_view.show_ranks(verdict.rivals)
    if any(verdict.source == "today" for verdict in verdicts):
        without = f", without {' or '.join(missing)}" if missing else ""
        say()
        paragraph(
            "A record names only a few hosts. For those marked Today, the request was replayed "
            f"on the current state and options{without}, so the result at the time may have differed.",
            style=screen.WARNING,
        )


def _explain(inspector: Inspector, args: argparse.Namespace) -> None:
    identifier, entries = explain.find(inspector, records.sources(inspector, args.shadow_file), args.id)
    explainer = Explainer.of(inspector)
    if args.json:
        screen.emit(explainer.view(identifier, entries, args.host))
    elif args.host:
        _show_verdicts(entries[-1], *explainer.why_not(entries[-1], args.host))
    else:
        _show_attempts(entries, explainer)


def _list_refusals(inspector: Inspector, args: argparse.Namespace) -> None:
    since = utcnow() - timedelta(seconds=int(args.since[:-1]) * _UNITS[args.since[-1]])
    view, groups = explain.recent_refusals(records.sources(inspector, args.shadow_file), since)
    if args.json:
        screen.emit(view)
        return
    say(f"In the last {args.since}: {view.placed:,} placed, {view.refused:,} refused", screen.HEADING)
    if view.refused > explain.MAX_REFUSALS:
        say(f"The latest {explain.MAX_REFUSALS:,} are grouped here.")
    explainer = Explainer.of(inspector)
    for rank, (cause, (*_, last)) in enumerate(zip(view.causes, groups, strict=True)):
        say()
        paragraph(cause.title, f"{cause.count:>6,}  ", screen.BAD)
        paragraph(f"Latest:  {last.resource_id or last.request_id}, {screen.age(last.at)} ago", " " * 8)
        decision_view.show_request(last.request, " " * 8)
        paragraph(last.cause or "", " " * 8 + "Cause:   ")
        for hint in explainer.hints(last) if rank < _MAX_IN_FULL else ():
            paragraph(hint, " " * 8 + "Hint:    ", screen.WARNING)
    if view.causes:
        say()
        say("`schedsvc explain ID` shows one request in full.")


@common.reporting
def run(args: argparse.Namespace) -> int:
    if args.host and args.id is None:
        raise common.UsageError("--host needs the id of a volume, server or request")
    try:
        (_list_refusals if args.id is None else _explain)(common.open_cloud(args), args)
    except explain.NotFound as error:
        common.fail(args, str(error))
        return 1
    return 0
