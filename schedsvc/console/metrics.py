"""Export the capacity that was last worked out. A scrape does no other work."""

from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from schedsvc.console.state import FleetState, State
from schedsvc.engine.text import plain

MAX_SERIES = 1000
"""The most series of one metric for one kind of fleet."""
MAX_UNSAFE_HOSTS = 100

FAMILIES = {
    "room": ("How many more of a flavor or volume type fit in a zone.", "flavor zone"),
    "capacity": ("A resource's capacity on a zone's hosts that are in service.", "zone resource"),
    "free": ("The amount of a resource that is free in a zone.", "zone resource"),
    "stranded": ("The amount that is free on hosts where no flavor or volume type fits.", "zone resource"),
    "hosts": ("The number of hosts or pools.", "state"),
    "unsafe_hosts": ("Hosts or backends whose servers or volumes would not all fit elsewhere.", ""),
    "unsafe_host": ("1 for each of those hosts or backends.", "host"),
    "unsafe_domains": ("Failure domains whose servers or volumes would not all fit elsewhere.", ""),
    "capacity_age_seconds": ("The time since the cloud was in the state that these figures describe.", ""),
    "capacity_stale": ("1 if the figures are missing, or could not be refreshed.", ""),
    "capacity_series_omitted": ("Series that were left out to bound their number.", ""),
}

_Sample = tuple[str, Sequence[str], float]


def _samples(fleet: FleetState) -> Iterator[_Sample]:
    latest, picture = fleet.capacity, fleet.picture.value
    report, freshness = latest.value, latest.freshness
    yield "capacity_stale", (), freshness.state != "fresh"
    if report is None or picture is None:
        return
    yield "capacity_age_seconds", (), freshness.age or 0
    # The least room comes first, so that the bound never hides what an alert needs.
    for room in sorted((room for room in report.flavors if room.is_offered), key=lambda room: room.fit):
        yield "room", (room.flavor, room.zone), room.fit
    for group in picture.zones:
        yield from (("capacity", (group.name, each.resource), each.capacity) for each in group.resources)
    for zone in report.zones:
        for name, amounts in (("free", zone.free), ("stranded", zone.stranded)):
            yield from ((name, (zone.zone, resource), amount) for resource, amount in amounts.items())
    for state in ("up", "disabled", "down"):
        yield "hosts", (state,), len(picture.selections.get(("state", state), ()))
    if report.unsafe_hosts is not None:
        yield "unsafe_hosts", (), len(report.unsafe_hosts)
        yield from (("unsafe_host", (host,), 1) for host in report.unsafe_hosts)
        if report.failure_domain:
            yield "unsafe_domains", (), len(report.unsafe_domains)


class _Capacity(Collector):
    def __init__(self, state: State) -> None:
        self._state = state

    def collect(self) -> Iterator[Metric]:
        families = {
            name: GaugeMetricFamily(f"schedsvc_{name}", meaning, labels=["kind", *labels.split()])
            for name, (meaning, labels) in FAMILIES.items()
        }
        for kind, fleet in self._state.fleets.items():
            seen: dict[str, set[tuple[str, ...]]] = {name: set() for name in families}
            omitted = 0
            for name, values, amount in _samples(fleet):
                labels, limit = (
                    tuple(map(plain, values)),
                    MAX_UNSAFE_HOSTS if name == "unsafe_host" else MAX_SERIES,
                )
                if len(seen[name]) >= limit or labels in seen[name]:
                    omitted += 1
                else:
                    seen[name].add(labels)
                    families[name].add_metric([kind, *labels], amount)
            families["capacity_series_omitted"].add_metric([kind], omitted)
        yield from families.values()


def render(state: State) -> bytes:
    (registry := CollectorRegistry(auto_describe=False)).register(_Capacity(state))
    return generate_latest(registry)
