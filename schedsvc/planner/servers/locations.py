"""Describe a snapshot's compute hosts to the planner: their names, zones, state and totals."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from schedsvc.compute import aggregates
from schedsvc.compute.hardware import hardware_of
from schedsvc.compute.host import Host
from schedsvc.compute.query.demands import DISABLED, SHARING
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.fleet import Floats
from schedsvc.planner.cloud import UNLIMITED, Location
from schedsvc.snapshot import inventory
from schedsvc.snapshot.hardware import pools_of
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.inventory import Inventory

DEVICES = "PCI devices"
"""The name under which all of a host's PCI devices are counted together, as if they were a resource class."""


def inventories(sandbox: HostSandbox) -> dict[str, Inventory]:
    known = sandbox.inventories.by_host
    return {host.name: known.get(host.name) or inventory.estimate(host) for host in sandbox.all_hosts()}


def locations(sandbox: HostSandbox) -> list[Location]:
    hosts, excluded = sandbox.all_hosts(), sandbox.excluded()
    nodes = Counter(host.host for host in hosts)

    def problem(host: Host) -> Rejection | None:
        known = sandbox.inventories.by_host.get(host.name)
        by_trait = Rejection("service_disabled") if known and DISABLED in (known.traits or ()) else None
        return excluded.get(host.name) or host.service.trouble or by_trait

    return [
        Location(
            # The compute API names a destination by its service's host.
            host.host if nodes[host.host] == 1 else host.name,
            aggregates.zone(host, sandbox.default_zone),
            host.host,
            (host.name, host.host, host.node),
            {key: aggregates.values(host, key) for key in aggregates.keys(host)},
            problem(host),
        )
        for host in hosts
    ]


def totals(hosts: Sequence[Host], by_host: Mapping[str, Inventory]) -> tuple[list[str], Floats, Floats]:
    """Return the resource classes, and each host's capacity and usage. Only free devices are counted."""
    resources = list(dict.fromkeys(name for each in by_host.values() for name in each.resources))
    resources += [DEVICES] * any(host.pci_stats for host in hosts)
    capacity, used = np.zeros((2, len(resources), len(hosts)))
    for column, host in enumerate(hosts):
        own = by_host[host.name]
        shared = {name for each in own.providers[1:] if SHARING in each.traits for name in each.resources}
        for row, name in enumerate(resources):
            if name == DEVICES:
                capacity[row, column] = sum(pool.free for pool in pools_of(hardware_of(host)))
            elif (usage := own.resources.get(name)) and name not in shared:
                capacity[row, column], used[row, column] = min(usage.capacity, UNLIMITED), usage.used
            elif name in shared or own.largest_allocation(name):
                capacity[row, column] = UNLIMITED
    return resources, capacity, used


def caveats(sandbox: HostSandbox, requests: Sequence[ComputeRequest]) -> Iterator[str]:
    hosts, known = sandbox.all_hosts(), sandbox.inventories.by_host
    queries = (query for request in requests for query in inventory.demand_of(request).queries)
    unchecked = sorted({name for query in queries for name in inventory.needs_placement(query)})
    if unchecked and (lacking := sum(host.name not in known for host in hosts)):
        yield inventory.without_placement_caveat(lacking, len(hosts), unchecked)
    if any(
        "DISK_GB" not in each.resources and not each.providers for each in known.values() if each.resources
    ):
        yield "Hosts with no DISK_GB of their own were taken to share a disk that never fills."
    if sandbox.switches.query_placement_for_routed_network_aggregates:
        yield "Neutron was not asked, so Nova may refuse a move that leaves a routed network's segment."
    if unlisted := [host for host in hosts if host.num_instances > len(sandbox.servers.get(host.name, ()))]:
        yield (
            f"{len(unlisted):,} of the hosts, such as {unlisted[0].name}, count more servers than the "
            "snapshot lists. Any that are not listed were not planned for."
        )
