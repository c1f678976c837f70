"""Count how many more of each flavor or volume type fit in each zone, and what is left over."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.fleet import Floats, Rows
from schedsvc.engine.text import plain, quoted
from schedsvc.planner.cloud import Cloud
from schedsvc.planner.failover import Failover, Loss
from schedsvc.snapshot import cases
from schedsvc.snapshot.cases import CaseError


@dataclass(frozen=True)
class Room:
    flavor: str
    """The name of the flavor or the volume type."""
    zone: str
    fit: int
    runs_out: str | None
    """The resource class or the rejection code that limits the count most."""
    stranded: Mapping[str, int]
    """What would stay free on the suitable hosts after `fit` had been placed."""

    @property
    def is_offered(self) -> bool:
        """Whether any host in the zone could take it when empty."""
        return bool(self.fit or self.stranded)


@dataclass(frozen=True)
class ZoneRoom:
    zone: str
    hosts: int
    """The number that are enabled and up."""
    free: Mapping[str, int]
    stranded: Mapping[str, int]
    """What is free on the hosts that could take none of the flavors or types."""


@dataclass(frozen=True)
class Capacity:
    service: str
    flavors: list[Room]
    zones: list[ZoneRoom]
    unsafe_hosts: list[str] | None
    """This is None if the snapshot does not describe its residents."""
    unsafe_host_reasons: list[Loss]
    failure_domain: str | None
    unsafe_domains: list[Loss]
    caveats: list[str]
    stranded_hosts: list[str]
    """The hosts that have something free, but could take none of the flavors or types."""


def _amounts(cloud: Cloud, free: Floats, hosts: Rows) -> dict[str, int]:
    totals = (np.maximum(free, 0) * cloud.limited[:, hosts]).sum(axis=1)
    return {cloud.resources[row]: int(totals[row]) for row in cloud.main_rows if cloud.limited[row].any()}


def _room(cloud: Cloud, name: str, zone: str, project: str | None, in_zone: Rows) -> tuple[Room, Rows]:
    """Return the room for one flavor in one zone, and the hosts that could take any."""
    resident = cloud.new_resident(name, zone or None, project)
    hosts = in_zone[cloud.eligible(resident.shape)[in_zone]]
    if not len(hosts):
        among = np.isin(np.arange(len(cloud.hosts)), in_zone)
        miss = cloud.why_ineligible(resident.shape, among) if len(in_zone) else None
        return Room(name, zone, 0, miss[1].code if miss else "no_usable_host", {}), hosts
    counts, limits = cloud.count_fitting(resident, hosts)
    # A limit counts by the room that it ends, so that full hosts do not outvote those that still have room.
    votes: Counter[str] = Counter()
    for limit, count in zip(limits, counts.tolist(), strict=True):
        votes[limit] += int(count) + 1
    left = cloud.free[:, hosts] - np.outer(resident.shape.demand, counts)
    return Room(
        name, zone, int(counts.sum()), votes.most_common(1)[0][0], _amounts(cloud, left, hosts)
    ), hosts[counts > 0]


def by_service(cloud: Cloud) -> dict[str, list[int]]:
    units: dict[str, list[int]] = {}
    for index, host in enumerate(cloud.hosts):
        units.setdefault(host.service, []).append(index)
    return units


def by_key(cloud: Cloud, key: str) -> dict[str, list[int]]:
    """Group hosts by the value of an aggregate key. Every host has the key `availability_zone`."""
    units: dict[str, list[int]] = {}
    for index, host in enumerate(cloud.hosts):
        for value in [host.zone] if key == "availability_zone" else host.metadata.get(key, ()):
            units.setdefault(value, []).append(index)
    if not units and cloud.hosts:
        raise cases.no_such(
            "aggregate key", key, {"availability_zone"}.union(*(h.metadata for h in cloud.hosts))
        )
    return dict(sorted(units.items()))


def report(
    cloud: Cloud,
    names: Sequence[str],
    project: str | None = None,
    failure_domain: str | None = None,
    tick: Callable[[], object] = int,
) -> Capacity:
    """`tick` is called once for each name and for each service."""
    domains = by_key(cloud, failure_domain) if failure_domain else {}
    zones = {
        zone: np.array(hosts)[cloud.usable[hosts]]
        for zone, hosts in by_key(cloud, "availability_zone").items()
    }
    rooms, notes, takes_any = [], [], np.zeros(len(cloud.hosts), dtype=np.bool_)
    for name in names:
        try:
            for zone, hosts in zones.items():
                room, with_room = _room(cloud, name, zone, project, hosts)
                rooms.append(room)
                takes_any[with_room] = True
        except (CaseError, InvalidRequest) as error:
            notes.append(f"{quoted(name)} was left out: {plain(error)}")
        tick()
    by_zone, stranded_hosts = [], []
    for zone, hosts in zones.items():
        unusable = hosts[~takes_any[hosts]] if names else hosts[:0]
        free, stranded = (_amounts(cloud, cloud.free[:, each], each) for each in (hosts, unusable))
        by_zone.append(ZoneRoom(zone, len(hosts), free, stranded))
        has_free = ((cloud.free > 0) & cloud.limited)[cloud.main_rows][:, unusable].any(axis=0)
        stranded_hosts += [cloud.hosts[index].name for index in unusable[has_free].tolist()]
    if cloud.missing:
        notes.append(f"N+1 was not checked, because the snapshot lacks {cloud.missing}. Take a new snapshot.")
        return Capacity(
            cloud.kind, rooms, by_zone, None, [], failure_domain, [], notes + cloud.caveats(), stranded_hosts
        )
    failover, unsafe = Failover(cloud), []
    for loss in failover.losses(by_service(cloud)):
        unsafe += [loss] if loss else []
        tick()
    unsafe_domains = list(filter(None, failover.losses(domains)))
    unsafe_names = [loss.name for loss in unsafe]
    return Capacity(
        cloud.kind,
        rooms,
        by_zone,
        unsafe_names,
        unsafe,
        failure_domain,
        unsafe_domains,
        notes + cloud.caveats(),
        stranded_hosts,
    )
