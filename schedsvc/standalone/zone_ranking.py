"""Weigh the best hosts of several zones on one scale.

Each zone normalises scores over its own hosts, so scores from different zones cannot be compared. A child
zone therefore sends its best hosts, with their claims counted, and the parent weighs them all again.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from schedsvc.compute import reading
from schedsvc.compute.host import Host
from schedsvc.engine.filtering import Funnel
from schedsvc.engine.fleet import Fleet
from schedsvc.engine.policy import Decision
from schedsvc.engine.record import MAX_LEADERS
from schedsvc.standalone.model import AnyHost, NetworkHost
from schedsvc.standalone.selection import Choice
from schedsvc.standalone.state import State
from schedsvc.store.database import utcnow
from schedsvc.volume import reports
from schedsvc.volume.pool import Pool, Service

MARK = "!"  # Separates the name of a child zone from the name of its host.

_TOTALS = ("vcpus", "memory_mb", "local_gb")
_USAGE = ("vcpus_used", "free_ram_mb", "disk_mb_used", "free_disk_mb", "num_instances", "io_ops")
_INTEGERS = (*_TOTALS, *_USAGE, "failed_builds", "hypervisor_version")
_RATIOS = ("cpu_allocation_ratio", "ram_allocation_ratio", "disk_allocation_ratio")


def describe(host: AnyHost) -> dict[str, object]:
    """Return the host as plain data, for the parent zone to weigh."""
    if isinstance(host, Pool):
        extra = {"pool_name": host.pool_name, "max_over_subscription_ratio": host.max_over_subscription_ratio}
        return {
            "host": host.backend,
            "availability_zone": host.availability_zone,
            "capabilities": {**host.capabilities, **extra, "volumes": []},
            "claimed_gb": host.claimed_gb,
        }
    if isinstance(host, NetworkHost):
        return {"host": host.name, "availability_zone": host.availability_zone, "networks": host.networks}
    return {
        **{key: getattr(host, key) for key in ("host", "node", *_INTEGERS, *_RATIOS)},
        "aggregates": [{"name": agg.name, "metadata": agg.metadata} for agg in host.aggregates],
        "metrics": host.metrics,
    }


def _read_host(topic: str, zone: str, entry: Mapping[str, Any]) -> AnyHost:
    name = f"{zone}{MARK}{entry['host']}"
    if topic == "network":
        return NetworkHost(name, str(entry["availability_zone"]), int(entry["networks"]))
    if topic == "volume":
        report = reports.Report({"pools": [entry["capabilities"]]}, utcnow())
        [pool] = reports.read(report, Service(0, name, entry["availability_zone"]), "1").pools.values()
        return pool.less(float(entry["claimed_gb"]))
    numbers: dict[str, Any] = {key: int(entry[key] or 0) for key in _INTEGERS}
    numbers |= {key: float(entry[key]) for key in _RATIOS}
    node = str(entry["node"])
    return Host(
        name if node == name.rpartition(MARK)[2] else f"{name}/{node}",
        name,
        node,
        aggregates=reading.read_aggregates(entry["aggregates"]),
        metrics={str(key): int(value) for key, value in entry["metrics"].items()},
        **numbers,
    )


def offered(topic: str, zone: str, reply: Mapping[str, Any]) -> list[AnyHost]:
    """Return the hosts in a child zone's reply to `offer_hosts`. A malformed reply raises an exception."""
    return [_read_host(topic, zone, entry) for entry in reply["hosts"][:MAX_LEADERS]]


def rank(state: State, topic: str, local: Choice, child_hosts: list[AnyHost]) -> Decision[AnyHost]:
    """Weigh the best local hosts together with the child zones' hosts. A local host wins a tie."""
    fleet: Fleet[AnyHost] = Fleet()
    for leader in local.records[0].leaders if local.refusal is None else ():
        local_host = state.fleet(topic).get(leader.host)
        assert local_host is not None
        fleet.put(local_host)
    for host in child_hosts:
        fleet.put(host)
    policy = replace(state.settings.policies[topic], weigh_lone_host=True)
    return policy.weigh(Funnel(fleet.hosts(), None), local.first, local.first.seed).pick()
