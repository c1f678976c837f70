"""The fleet as a picture, and one host or pool."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from schedsvc.console.pages.arguments import Arguments, NoSuchPage, loaded
from schedsvc.console.picture import Group, HostRow, Picture, Resident
from schedsvc.console.state import Freshness, State
from schedsvc.engine.text import quoted
from schedsvc.insight.claims import ClaimView
from schedsvc.insight.inspector import KeptAllocation
from schedsvc.planner.failover import Loss

HOSTS_PER_PAGE = 150
RESIDENTS_PER_PAGE = 200
STATES = ("out of service", "down", "disabled", "stranded", "unsafe")

_MAX_GROUPS = 24
_FACETS = ("zone", "aggregate", "state")


@dataclass(frozen=True)
class Paging:
    number: int
    pages: int
    items: int

    @classmethod
    def of(cls, arguments: Arguments, items: int, size: int) -> tuple["Paging", slice]:
        pages = max(math.ceil(items / size), 1)
        number = min(arguments.whole("page", 1, 10**6) or 1, pages)
        return cls(number, pages, items), slice((number - 1) * size, number * size)


@dataclass(frozen=True)
class Hosts:
    kind: str
    freshness: Freshness
    selection: Mapping[str, str]
    total: Group
    zones: Sequence[Group]
    aggregates: Sequence[Group]
    more_groups: int
    states: Mapping[str, int]
    unreachable: Mapping[str, str]
    hosts: Sequence[HostRow]
    paging: Paging
    warnings: Sequence[str]


@dataclass(frozen=True)
class OneHost:
    kind: str
    freshness: Freshness
    host: HostRow
    loss: Loss | None
    """Why it could not be lost, if it could not."""
    residents: Sequence[Resident]
    paging: Paging
    claims: Sequence[ClaimView]
    kept_allocations: Sequence[KeptAllocation]


def _selected(picture: Picture, selection: Mapping[str, str]) -> Sequence[int]:
    order = picture.fullest_first if selection.get("order") == "fullest" else range(len(picture.hosts))
    lists = [picture.selections.get((facet, selection[facet]), ()) for facet in _FACETS if facet in selection]
    if not lists or (len(lists) == 1 and isinstance(order, range)):
        return lists[0] if lists else order
    return list(filter(set(lists[0]).intersection(*lists[1:]).__contains__, order))


def page(state: State, arguments: Arguments) -> Hosts:
    latest = (fleet := arguments.fleet(state)).picture
    picture = loaded(latest)
    selection = {name: value for name in (*_FACETS, "order") if (value := arguments.text(name))}
    selected = _selected(picture, selection)
    paging, shown = Paging.of(arguments, len(selected), HOSTS_PER_PAGE)
    return Hosts(
        fleet.kind,
        latest.freshness,
        selection,
        picture.total,
        picture.zones[:_MAX_GROUPS],
        picture.aggregates[:_MAX_GROUPS],
        sum(max(len(groups) - _MAX_GROUPS, 0) for groups in (picture.zones, picture.aggregates)),
        {name: len(picture.selections.get(("state", name), ())) for name in STATES},
        dict(list(picture.unreachable.items())[:_MAX_GROUPS]),
        [picture.hosts[index] for index in selected[shown]],
        paging,
        picture.warnings,
    )


def one(state: State, arguments: Arguments, name: str) -> OneHost:
    for fleet in state.fleets.values():
        if (picture := (latest := fleet.picture).value) and name in picture.index:
            host, residents = picture.hosts[picture.index[name]], picture.residents_of(name)
            losses = fleet.capacity.value.unsafe_host_reasons if fleet.capacity.value and host.unsafe else ()
            paging, shown = Paging.of(arguments, len(residents), RESIDENTS_PER_PAGE)
            return OneHost(
                fleet.kind,
                latest.freshness,
                host,
                next((loss for loss in losses if loss.name == host.service), None),
                residents[shown],
                paging,
                picture.claims.get(name, ())[:RESIDENTS_PER_PAGE],
                [each for each in picture.kept_allocations if each.host in (name, host.service)],
            )
    for fleet in state.fleets.values():
        loaded(fleet.picture)
    raise NoSuchPage(f"no host or pool is named {quoted(name)}")
