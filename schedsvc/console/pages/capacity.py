"""How much room is left, and which hosts could not be lost."""

from collections.abc import Sequence
from dataclasses import dataclass

from schedsvc.console.pages.arguments import Arguments, loaded
from schedsvc.console.pages.hosts import Paging
from schedsvc.console.state import Freshness, State
from schedsvc.planner.capacity import Room, ZoneRoom
from schedsvc.planner.failover import Loss

_ROOMS_PER_PAGE = 200
_MAX_LOSSES = 8


@dataclass(frozen=True)
class CapacityPage:
    kind: str
    freshness: Freshness
    volume_size: int | None
    flavors: Sequence[Room]
    paging: Paging
    zones: Sequence[ZoneRoom]
    unsafe_host_count: int | None
    """This is None if N+1 could not be checked."""
    unsafe_hosts: Sequence[Loss]
    failure_domain: str | None
    unsafe_domain_count: int
    unsafe_domains: Sequence[Loss]
    caveats: Sequence[str]


def page(state: State, arguments: Arguments) -> CapacityPage:
    latest = (fleet := arguments.fleet(state)).capacity
    report = loaded(latest)
    # A page holds whole rows of the table, which has a column for each zone.
    zones = max(len(report.zones), 1)
    paging, shown = Paging.of(arguments, len(report.flavors), max(_ROOMS_PER_PAGE // zones, 1) * zones)
    return CapacityPage(
        fleet.kind,
        latest.freshness,
        state.options.volume_size if fleet.kind == "volume" else None,
        report.flavors[shown],
        paging,
        report.zones,
        None if report.unsafe_hosts is None else len(report.unsafe_hosts),
        report.unsafe_host_reasons[:_MAX_LOSSES],
        report.failure_domain,
        len(report.unsafe_domains),
        report.unsafe_domains[:_MAX_LOSSES],
        report.caveats,
    )
