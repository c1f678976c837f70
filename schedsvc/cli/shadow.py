"""`schedsvc shadow`: how often we agreed with stock."""

import argparse
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from schedsvc.cli import common, screen
from schedsvc.shadow import comparison_file
from schedsvc.shadow.verdicts import Verdict

_MOST_SHOWN = 10
_FEW = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Count the comparisons that a daemon run with --shadow has made, show the latest differences "
        "that it could not explain, and say whether it is safe to switch. The exit status is 1 if there is "
        "such a difference, or if nothing was compared."
    )
    parser.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="a shadow_file; its older part, FILE.1, is read too",
    )
    common.add_json(parser)


@dataclass
class _Tally:
    reasons: dict[Verdict, Counter[str]] = field(
        default_factory=lambda: {each: Counter() for each in Verdict}
    )
    unknown: deque[dict[str, Any]] = field(default_factory=lambda: deque(maxlen=_MOST_SHOWN))
    unreadable: int = 0

    def count(self, verdict: Verdict) -> int:
        return self.reasons[verdict].total()

    @property
    def compared(self) -> int:
        return sum(map(self.count, Verdict)) - self.count(Verdict.NOT_COMPARED)

    @property
    def agreed(self) -> int:
        """In a tie, stock could as well have given our answer."""
        return self.count(Verdict.AGREED) + self.count(Verdict.TIE)

    @property
    def safe_to_switch(self) -> bool:
        return not self.unknown and self.compared >= max(self.count(Verdict.NOT_COMPARED), 1)


def _lines(files: Sequence[Path]) -> Iterator[dict[str, Any] | None]:
    try:
        yield from comparison_file.read_with_older(files)
    except OSError as error:
        raise common.UsageError(f"cannot read {error.filename}: {error.strerror}") from None


def _conclusion(tally: _Tally) -> str:
    requests, skipped = screen.counted(tally.compared, "request"), tally.count(Verdict.NOT_COMPARED)
    if unknown := tally.count(Verdict.UNKNOWN):
        return (
            f"Not safe to switch yet: {screen.counted(unknown, 'difference')} could not be explained. "
            "Check that the shadow and stock run on the same options."
        )
    if not tally.compared:
        return "Not yet known whether it is safe to switch: no request has been compared."
    if not tally.safe_to_switch:
        return (
            f"Not yet known whether it is safe to switch: {skipped:,} of {skipped + tally.compared:,} "
            "requests were not compared, for the reasons above."
        )
    few = " That is few, so let the shadow see a usual day's work first." * (tally.compared < _FEW)
    return f"Safe to switch, going by {requests}: no difference is unexplained.{few}"


def _show(tally: _Tally) -> None:
    agreed, compared = tally.agreed, tally.compared
    share = f": the same answer for {agreed:,} ({100 * agreed // compared}%)" if compared else ""
    ties = ", ties included" if tally.count(Verdict.TIE) else ""
    screen.paragraph(f"{screen.counted(compared, 'request')} compared{share}{ties}", style=screen.HEADING)
    screen.say()
    for verdict, reasons in tally.reasons.items():
        style = screen.BAD if verdict is Verdict.UNKNOWN and reasons else None
        screen.say(f"{reasons.total():>8,}  {verdict.replace('_', ' ')}", style)
        for reason, count in reasons.most_common():
            screen.paragraph(reason, f"{count:>14,}  ", screen.FAINT)
    if tally.unreadable:
        screen.say(f"{tally.unreadable:>8,}  lines that are damaged, or from a newer release", screen.WARNING)
    for each in tally.unknown:
        screen.heading(f"{each['operation']} of {each.get('resource_id')}, at {each['at'][:19]}Z")
        screen.paragraph(str(each.get("stock") or "refused"), "  Stock: ")
        screen.paragraph(str(each.get("ours") or "refused"), "  We:    ")
        screen.paragraph("; ".join(filter(None, (each["reason"], each["detail"]))), "  Why:   ")
    screen.say()
    screen.paragraph(_conclusion(tally), style=screen.GOOD if tally.safe_to_switch else screen.BAD)


@common.reporting
def run(args: argparse.Namespace) -> int:
    tally = _Tally()
    for each in _lines(args.files):
        if each is None:
            tally.unreadable += 1
            continue
        tally.reasons[verdict := Verdict(each["verdict"])][each["reason"]] += 1
        if verdict is Verdict.UNKNOWN:
            tally.unknown.append(each)
    if args.json:
        counts = {verdict: tally.count(verdict) for verdict in Verdict}
        rest = {"reasons": tally.reasons, "unreadable": tally.unreadable, "latest_unknown": [*tally.unknown]}
        totals = {"compared": tally.compared, "agreed_or_tied": tally.agreed}
        screen.emit({**totals, "safe_to_switch": tally.safe_to_switch, "counts": counts, **rest})
    else:
        _show(tally)
    return int(bool(tally.unknown) or not tally.compared)
