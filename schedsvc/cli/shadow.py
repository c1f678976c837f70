"""`schedsvc shadow`: reports how often a shadow agreed with the stock scheduler."""

import argparse
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from schedsvc.cli import common, screen
from schedsvc.shadow import comparison_file
from schedsvc.shadow.comparison_file import Line
from schedsvc.shadow.verdicts import Verdict

_MAX_SHOWN = 10
_SMALL_SAMPLE = 100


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
        help="a shadow_file; its rotated part, FILE.1, is also read",
    )
    common.add_json(parser)


@dataclass
class _Totals:
    reasons: dict[Verdict, Counter[str]]
    unknown: deque[Line] = field(default_factory=lambda: deque(maxlen=_MAX_SHOWN))
    unreadable: int = 0

    def count(self, verdict: Verdict) -> int:
        return self.reasons[verdict].total()

    @property
    def compared(self) -> int:
        return sum(map(self.count, Verdict)) - self.count(Verdict.NOT_COMPARED)

    @property
    def agreed(self) -> int:
        """The number of agreements. A tie counts, because stock could equally have given our answer."""
        return self.count(Verdict.AGREED) + self.count(Verdict.TIE)

    @property
    def safe_to_switch(self) -> bool:
        return not self.unknown and self.compared >= max(self.count(Verdict.NOT_COMPARED), 1)


def _lines(files: Sequence[Path]) -> Iterator[Line | None]:
    try:
        yield from comparison_file.read_with_older(files)
    except OSError as error:
        raise common.UsageError(f"cannot read {error.filename}: {error.strerror}") from None


def _conclusion(totals: _Totals) -> str:
    requests, skipped = screen.counted(totals.compared, "request"), totals.count(Verdict.NOT_COMPARED)
    if unknown := totals.count(Verdict.UNKNOWN):
        return (
            f"Not safe to switch yet: {screen.counted(unknown, 'difference')} could not be explained. "
            "Check that the shadow and stock run on the same options."
        )
    if not totals.compared:
        return "Not yet known whether it is safe to switch: no request has been compared."
    if not totals.safe_to_switch:
        return (
            f"Not yet known whether it is safe to switch: {skipped:,} of {skipped + totals.compared:,} "
            "requests were not compared, for the reasons above."
        )
    advice = " That is a small sample, so run the shadow for a typical day first." * (
        totals.compared < _SMALL_SAMPLE
    )
    return f"Safe to switch, based on {requests}: every difference is explained.{advice}"


def _show(totals: _Totals) -> None:
    agreed, compared = totals.agreed, totals.compared
    share = f": the same answer for {agreed:,} ({100 * agreed // compared}%)" if compared else ""
    ties = ", ties included" if totals.count(Verdict.TIE) else ""
    screen.paragraph(f"{screen.counted(compared, 'request')} compared{share}{ties}", style=screen.HEADING)
    screen.say()
    for verdict, reasons in totals.reasons.items():
        style = screen.BAD if verdict is Verdict.UNKNOWN and reasons else None
        screen.say(f"{reasons.total():>8,}  {verdict.replace('_', ' ')}", style)
        for reason, count in reasons.most_common():
            screen.paragraph(reason, f"{count:>14,}  ", screen.FAINT)
    if totals.unreadable:
        screen.say(
            f"{totals.unreadable:>8,}  lines that are damaged, or from a newer release", screen.WARNING
        )
    for line in totals.unknown:
        screen.heading(f"{line['operation']} of {line.get('resource_id')}, at {line['at'][:19]}Z")
        screen.paragraph(str(line.get("stock") or "refused"), "  Stock: ")
        screen.paragraph(str(line.get("ours") or "refused"), "  We:    ")
        screen.paragraph("; ".join(filter(None, (line["reason"], line["detail"]))), "  Why:   ")
    screen.say()
    screen.paragraph(_conclusion(totals), style=screen.GOOD if totals.safe_to_switch else screen.BAD)


@common.reporting
def run(args: argparse.Namespace) -> int:
    totals = _Totals({verdict: Counter() for verdict in Verdict})
    for line in _lines(args.files):
        if line is None:
            totals.unreadable += 1
            continue
        totals.reasons[verdict := Verdict(line["verdict"])][line["reason"]] += 1
        if verdict is Verdict.UNKNOWN:
            totals.unknown.append(line)
    if args.json:
        screen.emit(
            {
                "compared": totals.compared,
                "agreed_or_tied": totals.agreed,
                "safe_to_switch": totals.safe_to_switch,
                "counts": {verdict: totals.count(verdict) for verdict in Verdict},
                "reasons": totals.reasons,
                "unreadable": totals.unreadable,
                "latest_unknown": list(totals.unknown),
            }
        )
    else:
        _show(totals)
    return int(bool(totals.unknown) or not totals.compared)
