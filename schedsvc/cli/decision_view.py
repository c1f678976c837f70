"""Print one decision: its request, its outcome, the filter results and the scores."""

from collections.abc import Mapping, Sequence
from typing import Any

from schedsvc.cli import screen
from schedsvc.cli.screen import counted, heading, paragraph, say
from schedsvc.engine.entry import Entry
from schedsvc.engine.record import Leader, Miss, Record
from schedsvc.insight import scores, views

_DETAIL = " " * 10


def show_request(request: Mapping[str, Any], indent: str = "") -> None:
    get = request.get
    specs = [f"{key}={value!r}" for key, value in get("extra_specs", {}).items()]
    lines = {
        "Project:": [get("project_id", "")],
        "Wanted:": views.wanted(request),
        "Specs:": specs,
        "Image:": [get("image", "")],
        "Tried:": get("tried", ()),
    }
    for label, items in lines.items():
        paragraph(", ".join(items), f"{indent}{label:<9}")


def show_outcome(entry: Entry, hints: Sequence[str]) -> None:
    if entry.chosen:
        paragraph(entry.chosen, "Chosen: ", screen.GOOD)
    else:
        cause = entry.cause or "no cause was recorded"
        if entry.code == "placement_empty":
            cause = cause.replace("&", " & ")  # Lets the query string wrap.
        paragraph(cause, "NoValidHost: ", screen.BAD)
    for hint in hints:
        paragraph(hint, "Hint: ", screen.WARNING)


def show_record(record: Record, noun: str) -> None:
    _show_filters(record, noun)
    if record.leaders:
        _show_leaders(record, noun)
    elif _has_near_misses(record):
        heading("Nearest misses")
        for miss in record.nearest:
            paragraph(str(miss), "  - ")


def _has_near_misses(record: Record) -> bool:
    """Return whether the last hosts to be rejected nearly fit. They may never have suited the request."""
    stage = record.rejecting_stage
    if record.diagnosis and stage and record.diagnosis.causes[0].stage != stage.name:
        return False
    return len(record.nearest) > 1 and any("found" in miss.rejection.operands() for miss in record.nearest)


def _reason(miss: Miss) -> str:
    return f"{miss.rejection} ({'on' if miss.count == 1 else 'such as'} {miss.host})"


def _show_filters(record: Record, noun: str) -> None:
    heading(f"{noun.capitalize()}s left after each filter")
    say(f"{record.considered:>8,}  before filtering")
    for miss in record.absent:
        paragraph(f"not considered: {miss}", _DETAIL, screen.FAINT)
    for stage in record.stages:
        note = " (nothing to check)" if stage.skipped else ""
        style = screen.FAINT if note else None if stage.after else screen.BAD
        say(f"{stage.after:>8,}  {stage.name}{note}", style)
        for miss in stage.reasons:
            paragraph(_reason(miss), f"{_DETAIL}-{miss.count:,} ")
        if rest := stage.before - stage.after - sum(miss.count for miss in stage.reasons):
            say(f"{_DETAIL}-{rest:,} for other reasons, which were not recorded")


def _show_scores(leaders: Sequence[Leader]) -> None:
    """Print a table of the weighers that gave these hosts different scores."""
    rows, equal = [["Weigher", "Multiplier", *(f"{n}: score (raw)" for n in range(1, len(leaders) + 1))]], 0
    for by_host in zip(*(leader.scores for leader in leaders), strict=False):
        if len({score.weighted for score in by_host}) == 1:
            equal += 1
            continue
        multipliers = "/".join(dict.fromkeys(f"{score.multiplier:.8g}" for score in by_host))
        cells = (f"{scores.format_score(s.weighted)} ({s.raw:.7g})" for s in by_host)
        rows.append([by_host[0].weigher, multipliers, *cells])
    if len(rows) > 1:
        screen.table(rows, "<" + ">" * (len(leaders) + 1))
        if equal:
            say(f"  {counted(equal, 'other weigher')} gave them equal scores.", screen.FAINT)


def show_ranks(leaders: Sequence[Leader]) -> None:
    totals = [f"{leader.total + 0:.3f}" for leader in leaders]
    for rank, (leader, total) in enumerate(zip(leaders, totals, strict=True), 1):
        say(f"  {rank}: {total:>{max(map(len, totals))}}  {leader.host}")
    _show_scores(leaders)


def _show_leaders(record: Record, noun: str) -> None:
    if len(record.leaders) > 1:
        heading(f"Best {noun}s, by total score")
        show_ranks(record.leaders)
    if margin := scores.winning_margin(record):
        say()
        paragraph(margin.sentence)
