"""Try a request or preview a drain, on the latest snapshot. Neither reaches the cloud."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from schedsvc.console import jobs
from schedsvc.console.jobs import Saved, Trial
from schedsvc.console.pages.arguments import Arguments, loaded
from schedsvc.console.state import FleetState, Freshness, State
from schedsvc.console.workers import BadQuestion
from schedsvc.engine.entry import Entry
from schedsvc.engine.text import quoted
from schedsvc.insight.dry_run import DryRunView
from schedsvc.planner.cloud import Permissions
from schedsvc.planner.plan import Plan

MAX_COUNT = 1000
MAX_DRAINED = 100

_LARGEST = 2**31 - 1


@dataclass(frozen=True)
class Choices:
    kind: str
    freshness: Freshness
    templates: Sequence[str]
    zones: Sequence[str]


def choices(state: State, arguments: Arguments) -> Choices:
    latest = (fleet := arguments.fleet(state)).picture
    picture = loaded(latest)
    return Choices(fleet.kind, latest.freshness, picture.templates, [zone.name for zone in picture.zones])


def _saved(fleet: FleetState) -> Saved:
    loaded(fleet.picture)
    assert fleet.saved is not None
    return fleet.saved


def _extra_specs(text: str) -> tuple[tuple[str, str], ...]:
    pairs = [line.partition("=") for line in text.splitlines() if line.strip()]
    for key, equals, _ in pairs:
        if not (key.strip() and equals):
            raise BadQuestion(f"the extra spec {quoted(key)} is not of the form key=value")
    return tuple((key.strip(), value.strip()) for key, _, value in pairs)


def try_request(state: State, arguments: Arguments) -> tuple[DryRunView, list[Entry]]:
    """Also return the first decision and, after it, the refusal that ended a series."""
    fleet = arguments.fleet(state)
    is_volume = fleet.kind == "volume"
    names = ("size",) if is_volume else ("vcpus", "memory_mb", "root_gb")
    sizes = {name: size for name in names if (size := arguments.whole(name, 0, _LARGEST)) is not None}
    template = arguments.text("volume_type" if is_volume else "flavor")
    if is_volume and not sizes:
        raise BadQuestion("a volume needs a size")
    if not (is_volume or template or {"vcpus", "memory_mb"} <= sizes.keys()):
        raise BadQuestion("a server needs a flavor, or vCPUs and memory")
    trial = Trial(
        template,
        tuple(sizes.items()),
        _extra_specs(arguments.text("extra_specs")),
        arguments.text("zone"),
        arguments.text("project"),
        arguments.whole("count", 1, MAX_COUNT) or 1,
    )
    saved = _saved(fleet)
    view, first, refusal = state.questions.ask(
        ("try", fleet.kind, trial), partial(jobs.try_request, saved, trial)
    )
    return view, [first, *([refusal] if refusal else ())]


def drain(state: State, arguments: Arguments) -> Plan:
    fleet, hosts = arguments.fleet(state), tuple(arguments.text("hosts").replace(",", " ").split())
    if not 0 < len(hosts) <= MAX_DRAINED:
        raise BadQuestion(f"name from 1 to {MAX_DRAINED} hosts, backends or pools to drain")
    permissions = Permissions(
        cold=bool(arguments.whole("cold", 0, 1)), locked=bool(arguments.whole("locked", 0, 1))
    )
    job = partial(jobs.drain, _saved(fleet), hosts, permissions)
    return state.questions.ask(("drain", fleet.kind, hosts, permissions), job)
