"""Tell one decision, to a person or to a script."""

from collections.abc import Mapping, Sequence
from typing import Any

from schedsvc.cli import screen
from schedsvc.cli.screen import counted, heading, paragraph, say
from schedsvc.engine.entry import Entry
from schedsvc.engine.record import Leader, Miss, Record
from schedsvc.insight import scores

_DETAIL = " " * 10


def as_json(entry: Entry, hints: Sequence[str]) -> dict[str, Any]:
    decider = scores.decider(entry.record) if entry.record and entry.chosen else None
    return {
        "request": entry.request,
        "chosen": entry.chosen,
        "cause": entry.cause,
        "code": entry.cause_code,
        "hints": list(hints),
        "decided_by": decider and decider.weigher,
        "record": entry.record and entry.record.as_json(),
    }


def show_request(request: Mapping[str, Any], indent: str = "") -> None:
    get = request.get
    parts = [f"{request['size']:,} GB"] if "size" in request else []
    if "flavor" in request:
        sizes = f"{get('vcpus')} vCPU, {get('memory_mb')} MB, {get('disk_gb')} GB"
        parts.append(f"flavor {get('flavor')} ({sizes})" if get("flavor") else sizes)
    labelled = {
        "type": get("volume_type"),
        "zone": get("availability_zone") or " or ".join(get("availability_zones", ())),
        "on": get("target"),
        "group policy": get("group_policy"),
        "hints": " ".join(get("hints", ())),
    }
    parts += [f"{label} {value}" for label, value in labelled.items() if value]
    specs = [f"{key}={value!r}" for key, value in get("extra_specs", {}).items()]
    project = [get("project_id", "")]
    lines = {
        "Project:": project,
        "Wanted:": parts,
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
        # A query is one long word, unless it is given places to break.
        paragraph(
            cause.replace("&", " & ") if entry.code == "placement_empty" else cause,
            "NoValidHost: ",
            screen.BAD,
        )
    for hint in hints:
        paragraph(hint, "Hint: ", screen.WARNING)


def show_record(record: Record, noun: str) -> None:
    _show_funnel(record, noun)
    if record.leaders:
        _show_leaders(record, noun)
    elif _has_near_misses(record):
        heading("Nearest misses")
        for miss in record.nearest:
            paragraph(str(miss), "  - ")


def _has_near_misses(record: Record) -> bool:
    """The funnel may end on hosts that never suited the request, and those did not nearly fit."""
    if (
        record.diagnosis
        and record.rejecting_stage
        and record.diagnosis.causes[0].stage != record.rejecting_stage.name
    ):
        return False
    return len(record.nearest) > 1 and any("found" in miss.rejection.operands() for miss in record.nearest)


def _reason(miss: Miss) -> str:
    return f"{miss.rejection} ({'on' if miss.count == 1 else 'such as'} {miss.host})"


def _show_funnel(record: Record, noun: str) -> None:
    heading(f"{noun.capitalize()}s left after each filter")
    say(f"{record.considered:>8,}  to begin with")
    for miss in record.absent:
        paragraph(f"left out: {miss}", _DETAIL, screen.FAINT)
    for stage in record.stages:
        note = " (nothing to check)" if stage.skipped else ""
        say(
            f"{stage.after:>8,}  {stage.name}{note}",
            screen.FAINT if note else None if stage.after else screen.BAD,
        )
        for miss in stage.reasons:
            paragraph(_reason(miss), f"{_DETAIL}-{miss.count:,} ")
        if rest := stage.before - stage.after - sum(miss.count for miss in stage.reasons):
            say(f"{_DETAIL}-{rest:,} for reasons that the record has no room for")


def show_scores(leaders: Sequence[Leader]) -> None:
    """The weighers that tell these hosts apart."""
    rows, alike = [["Weigher", "Times", *(f"{n}: score (raw)" for n in range(1, len(leaders) + 1))]], 0
    for same in zip(*(leader.scores for leader in leaders), strict=False):
        if len({score.weighted for score in same}) == 1:
            alike += 1
            continue
        times = "/".join(dict.fromkeys(f"{score.multiplier:.8g}" for score in same))
        cells = (f"{scores.points(s.weighted)} ({s.raw:.7g})" for s in same)
        rows.append([same[0].weigher, times, *cells])
    if len(rows) > 1:
        screen.table(rows, "<" + ">" * (len(leaders) + 1))
        if alike:
            say(f"  {counted(alike, 'other weigher')} scored them alike.", screen.FAINT)


def show_ranks(leaders: Sequence[Leader]) -> None:
    totals = [f"{leader.total + 0:.3f}" for leader in leaders]
    for rank, (leader, total) in enumerate(zip(leaders, totals, strict=True), 1):
        say(f"  {rank}: {total:>{max(map(len, totals))}}  {leader.host}")
    show_scores(leaders)


def _show_leaders(record: Record, noun: str) -> None:
    if len(record.leaders) > 1:
        heading(f"Best {noun}s, by total score")
        show_ranks(record.leaders)
    if decider := scores.decider(record):
        say()
        paragraph(decider.sentence)
