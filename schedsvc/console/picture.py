"""A fleet at one moment, arranged once so that no page's work depends on the number of hosts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import msgspec

from schedsvc.compute.host import Host
from schedsvc.console.sources import Reading
from schedsvc.engine import fields
from schedsvc.insight import hints
from schedsvc.insight.claims import ClaimView
from schedsvc.insight.inspector import KeptAllocation
from schedsvc.planner.capacity import Capacity
from schedsvc.snapshot import case_requests
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.pools import PoolSandbox
from schedsvc.snapshot.sandbox import FleetView, HostView, Sandbox, Usage
from schedsvc.volume.pool import Pool

BANDS = 10
"""The number of bars in a group's histogram of utilisation."""


@dataclass(frozen=True, slots=True)
class HostRow:
    name: str
    service: str
    """The compute service or the volume backend."""
    zone: str
    group: str
    """Its aggregates other than the zone's, or a pool's backend."""
    aggregates: tuple[str, ...]
    resources: tuple[Usage, ...]
    utilisation: float | None
    residents: int
    state: str
    """`up`, `disabled`, or `down` for every other reason why it takes nothing."""
    problem: str
    reported_at: datetime | None
    stranded: bool = False
    """Whether it has free room in which no flavor or volume type fits."""
    unsafe: bool = False
    """Whether what it holds would not all fit elsewhere."""


class Resident(msgspec.Struct):
    id: str
    request: str
    """The flavor's name, or the volume's size and type."""
    status: str
    project_id: str | None


@dataclass(frozen=True)
class Group:
    name: str
    hosts: int
    out_of_service: int
    stranded_hosts: int
    resources: list[Usage]
    """The totals of the hosts that are in service."""
    histogram: list[int]
    """The number of those hosts in each tenth of utilisation."""


@dataclass(frozen=True)
class Picture:
    kind: str
    taken_at: datetime | None
    hosts: Sequence[HostRow]
    """They are in order of zone, group and name."""
    index: Mapping[str, int]
    selections: Mapping[tuple[str, str], Sequence[int]]
    """The indexes of the hosts in each zone, aggregate and state, by that word and its value."""
    fullest_first: Sequence[int]
    total: Group
    zones: Sequence[Group]
    aggregates: Sequence[Group]
    unreachable: Mapping[str, str]
    """The cells and backends whose hosts are not known, each with the reason."""
    residents: Mapping[str, bytes]
    """Each host's residents as JSON, which passes between processes far faster than objects do."""
    host_of: Mapping[str, str]
    claims: Mapping[str, Sequence[ClaimView]]
    kept_allocations: Sequence[KeptAllocation]
    templates: Sequence[str]
    warnings: Sequence[str]

    def residents_of(self, host: str) -> list[Resident]:
        return msgspec.json.decode(self.residents.get(host, b"[]"), type=list[Resident])


def _residents(fleet: FleetView) -> Iterator[tuple[str, Resident]]:
    if isinstance(fleet, HostSandbox):
        for host, servers in fleet.servers.items():
            for key, server in servers.items():
                flavor = server.flavor.get("name") if isinstance(server.flavor, dict) else server.flavor
                status = server.task_state or server.status if flavor else "not described"
                yield host, Resident(key, str(flavor or ""), status, server.project_id)
    elif isinstance(fleet, PoolSandbox):
        for key, volume in fleet.volumes.items():
            size = "" if volume.size is None else f"{volume.size:,} GB"
            request = " of ".join(filter(None, (size, volume.volume_type)))
            yield volume.host, Resident(key, request, volume.status, volume.project_id)


def _row(host: Host | Pool, view: HostView, listed: int, fleet: FleetView) -> HostRow:
    names: tuple[str, ...]
    if isinstance(host, Host):
        names = tuple(
            sorted(each.name for each in host.aggregates if "availability_zone" not in each.metadata)
        )
        service, residents = host.host, max(listed, host.num_instances)
    else:
        assert isinstance(fleet, PoolSandbox)
        service, names = host.backend, (host.backend,)
        residents = max(listed, fleet.volume_counts.get(host.host, 0))
    why = view.problem
    state = "up" if why is None else "disabled" if why.code.endswith(("_disabled", "_frozen")) else "down"
    place = view.name, service, view.zone or "", " + ".join(names), names
    usage = view.usages, view.fullness, residents
    return HostRow(*place, *usage, state, hints.standing(why) if why else "", view.reported_at)


def _group(name: str, hosts: Sequence[HostRow]) -> Group:
    in_service = [host for host in hosts if host.state == "up"]
    sums: defaultdict[str, list[float]] = defaultdict(lambda: [0, 0, 0])
    for usage in (usage for host in in_service for usage in host.resources):
        # An overfilled host takes no room away from the others.
        taken = usage.capacity - usage.free
        for position, amount in enumerate(
            (usage.capacity, taken - min(usage.in_flight, taken), min(usage.in_flight, taken))
        ):
            sums[usage.resource][position] += amount
    bands = Counter(
        min(int(h.utilisation * BANDS), BANDS - 1) for h in in_service if h.utilisation is not None
    )
    return Group(
        name,
        len(hosts),
        len(hosts) - len(in_service),
        sum(host.stranded for host in hosts),
        [Usage(resource, *amounts) for resource, amounts in sums.items()],
        [bands[band] for band in range(BANDS)],
    )


def _arranged(hosts: Sequence[HostRow]) -> dict[str, Any]:
    selections: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for index, host in enumerate(hosts):
        states = [host.state, *["stranded"] * host.stranded, *["unsafe"] * host.unsafe]
        states += ["out of service"] * (host.state != "up")
        for facet, values in (("zone", [host.zone]), ("aggregate", host.aggregates), ("state", states)):
            for value in set(values):
                selections[facet, value].append(index)

    def groups(wanted: str) -> list[Group]:
        named = sorted((value, indexes) for (facet, value), indexes in selections.items() if facet == wanted)
        return [_group(value, [hosts[index] for index in indexes]) for value, indexes in named]

    return {
        "hosts": hosts,
        "selections": dict(selections),
        "total": _group("", hosts),
        "zones": groups("zone"),
        "aggregates": groups("aggregate"),
    }


def draw(reading: Reading, sandbox: Sandbox[Any]) -> Picture:
    fleet = sandbox.fleet_view()
    residents, claims = defaultdict[str, list[Resident]](list), defaultdict[str, list[ClaimView]](list)
    for host, resident in _residents(fleet):
        residents[host].append(resident)
    for claim in reading.claims:
        claims[claim.target].append(claim)
    assert isinstance(fleet, HostSandbox | PoolSandbox)
    everything = fleet.all_hosts() if isinstance(fleet, HostSandbox) else fleet.all_pools()
    views = {view.name: view for view in (*fleet.host_views(), *fleet.excluded_views())}
    rows = [_row(host, views[host.name], len(residents.get(host.name, ())), fleet) for host in everything]
    rows.sort(key=lambda row: (row.zone, row.group, len(row.name), row.name))
    known = {name for row in rows for name in (row.name, row.service)}
    return Picture(
        kind=fleet.kind,
        taken_at=fields.timestamp(reading.snapshot.get("taken_at"), "taken_at"),
        index={row.name: index for index, row in enumerate(rows)},
        fullest_first=sorted(range(len(rows)), key=lambda index: -(rows[index].utilisation or 0)),
        unreachable={
            name: hints.standing(why) for name, why in fleet.excluded().items() if name not in known
        },
        residents={host: msgspec.json.encode(listed) for host, listed in residents.items()},
        host_of={resident.id.lower(): host for host, listed in residents.items() for resident in listed},
        claims=dict(claims),
        kept_allocations=reading.kept_allocations,
        templates=list(case_requests.flavors_or_types(reading.snapshot)),
        warnings=sandbox.offline_caveats(()),
        **_arranged(rows),
    )


def with_capacity(picture: Picture, capacity: Capacity) -> Picture:
    stranded, unsafe = set(capacity.stranded_hosts), set(capacity.unsafe_hosts or ())
    hosts = [
        replace(
            host, stranded=not stranded.isdisjoint((host.name, host.service)), unsafe=host.service in unsafe
        )
        for host in picture.hosts
    ]
    return replace(picture, **_arranged(hosts))
