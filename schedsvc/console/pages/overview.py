"""Is all well, what runs out first, and what is being refused."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import nsmallest
from typing import Literal

from schedsvc.console.activity import Activity
from schedsvc.console.pages.arguments import Arguments
from schedsvc.console.picture import Group
from schedsvc.console.state import FleetState, Freshness, Latest, State
from schedsvc.engine.text import counted
from schedsvc.planner.capacity import Room

_MAX_LISTED = 5
_NEARLY_FULL = 0.9


@dataclass(frozen=True)
class Finding:
    severity: Literal["critical", "warning"]
    text: str
    page: str | None = None
    arguments: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class FleetSummary:
    kind: str
    service: str
    freshness: Freshness
    total: Group | None
    capacity_freshness: Freshness
    least_room: Sequence[Room]


@dataclass(frozen=True)
class ServiceActivity:
    service: str
    freshness: Freshness
    activity: Activity | None


@dataclass(frozen=True)
class Overview:
    status: Literal["loading", "ok", "warning", "critical"]
    findings: Sequence[Finding]
    fleets: Sequence[FleetSummary]
    services: Sequence[ServiceActivity]


def _least_room(fleet: FleetState) -> list[Room]:
    rooms = fleet.capacity.value.flavors if fleet.capacity.value else ()
    return nsmallest(_MAX_LISTED, (room for room in rooms if room.is_offered), key=lambda room: room.fit)


def _of_fleet(fleet: FleetState) -> Iterator[Finding]:
    picture, capacity, title = fleet.picture.value, fleet.capacity.value, fleet.source.title
    noun, kind = "host" if fleet.kind == "compute" else "pool", {"kind": fleet.kind}
    if error := fleet.picture.error or fleet.capacity.error:
        yield Finding("critical", f"{title}'s {noun}s cannot be read: {error}")
    if picture is None:
        return
    for name, why in list(picture.unreachable.items())[:_MAX_LISTED]:
        yield Finding("critical", f"{name} {why}.", "hosts", kind)
    if down := len(picture.selections.get(("state", "down"), ())):
        yield Finding(
            "critical",
            f"{counted(down, noun)} {'is' if down == 1 else 'are'} down.",
            "hosts",
            {**kind, "state": "down"},
        )
    if full := [room for room in _least_room(fleet) if not room.fit]:
        more = " Others have run out too." * (len(full) > 1)
        yield Finding(
            "critical", f"Zone {full[0].zone} has no room for {full[0].flavor}.{more}", "capacity", kind
        )
    for usage in picture.total.resources:
        if usage.share >= _NEARLY_FULL:
            yield Finding(
                "warning", f"{usage.share:.0%} of all {usage.resource} is in use.", "capacity", kind
            )
    if capacity and capacity.unsafe_hosts:
        what, held = ("host", "servers") if fleet.kind == "compute" else ("backend", "volumes")
        unsafe = counted(len(capacity.unsafe_hosts), what)
        text = f"{unsafe} could not be lost: some {held} would fit nowhere else."
        yield Finding("warning", text, "capacity", kind)
    if kept := len(picture.kept_allocations):
        yield Finding("warning", f"{counted(kept, 'allocation')} may be unused. `schedsvc fleet` lists them.")


def _of_activity(title: str, latest: Latest[Activity]) -> Iterator[Finding]:
    if latest.error:
        yield Finding("warning", f"{title}'s decisions cannot be read: {latest.error}")
    elif activity := latest.value:
        if activity.daemons is not None and not activity.daemons:
            yield Finding("critical", f"No schedsvc daemon is running for {title}.")
        if activity.refused_in_last_hour:
            yield Finding(
                "warning",
                f"{title} refused {counted(activity.refused_in_last_hour, 'request')} in the last hour.",
            )


def page(state: State, arguments: Arguments) -> Overview:
    fleets, activities = list(state.fleets.values()), dict(state.activities)
    findings = [finding for fleet in fleets for finding in _of_fleet(fleet)]
    findings += [each for source, latest in activities.items() for each in _of_activity(source.title, latest)]
    findings.sort(key=lambda finding: finding.severity != "critical")
    summaries = [
        FleetSummary(
            fleet.kind,
            fleet.source.title,
            fleet.picture.freshness,
            fleet.picture.value.total if fleet.picture.value else None,
            fleet.capacity.freshness,
            _least_room(fleet),
        )
        for fleet in fleets
    ]
    services = [
        ServiceActivity(source.title, each.freshness, each.value) for source, each in activities.items()
    ]
    states = {each.capacity_freshness.state for each in summaries} | {
        each.freshness.state for each in services
    }
    if "stale" in states and not findings:
        findings.append(Finding("warning", "These figures are old, because a refresh has not finished."))
    status: Literal["loading", "ok"] = "loading" if "loading" in states else "ok"
    return Overview(findings[0].severity if findings else status, findings, summaries, services)
