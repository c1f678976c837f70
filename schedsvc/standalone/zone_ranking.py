"""Weigh the best hosts of several zones on one scale.

Each zone scales its scores to its own hosts, so scores do not compare. A child therefore describes its
best hosts, work in flight included, and the parent runs its own weighers over them all.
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

MARK = "!"

_FIGURES = (
    *("vcpus", "vcpus_used", "memory_mb", "free_ram_mb", "local_gb", "disk_mb_used", "free_disk_mb"),
    *("num_instances", "io_ops", "failed_builds", "hypervisor_version"),
)
_RATIOS = ("cpu_allocation_ratio", "ram_allocation_ratio", "disk_allocation_ratio")


def describe(host: AnyHost) -> dict[str, Any]:
    if isinstance(host, Pool):
        own = {"pool_name": host.pool_name, "max_over_subscription_ratio": host.max_over_subscription_ratio}
        return {
            "host": host.backend,
            "availability_zone": host.availability_zone,
            "capabilities": {**host.capabilities, **own, "volumes": []},
            "claimed_gb": host.claimed_gb,
        }
    if isinstance(host, NetworkHost):
        return {"host": host.name, "availability_zone": host.availability_zone, "networks": host.networks}
    return {
        **{key: getattr(host, key) for key in ("host", "node", *_FIGURES, *_RATIOS)},
        "aggregates": [{"name": each.name, "metadata": each.metadata} for each in host.aggregates],
        "metrics": host.metrics,
    }


def _rebuild(topic: str, zone: str, given: Mapping[str, Any]) -> AnyHost:
    name = f"{zone}{MARK}{given['host']}"
    if topic == "network":
        return NetworkHost(name, str(given["availability_zone"]), int(given["networks"]))
    if topic == "volume":
        report = reports.Report({"pools": [given["capabilities"]]}, utcnow())
        [pool] = reports.read(report, Service(0, name, given["availability_zone"]), "1").pools.values()
        return pool.less(float(given["claimed_gb"]))
    figures: dict[str, Any] = {key: int(given[key] or 0) for key in _FIGURES}
    figures |= {key: float(given[key]) for key in _RATIOS}
    node = str(given["node"])
    return Host(
        name if node == name.rpartition(MARK)[2] else f"{name}/{node}",
        name,
        node,
        aggregates=reading.read_aggregates(given["aggregates"]),
        metrics={str(key): int(value) for key, value in given["metrics"].items()},
        **figures,
    )


def offered(topic: str, zone: str, answer: Mapping[str, Any]) -> list[AnyHost]:
    """Raises if the child's answer makes no sense."""
    return [_rebuild(topic, zone, each) for each in answer["hosts"][:MAX_LEADERS]]


def hold(state: State, topic: str, own: Choice, others: list[AnyHost]) -> Decision[Any]:
    """Ties go to this service's own hosts."""
    fleet: Fleet[Any] = Fleet()
    for leader in own.records[0].leaders if own.refusal is None else ():
        fleet.put(state.fleet(topic).get(leader.host))
    for host in others:
        fleet.put(host)
    policy = replace(state.settings.policies[topic], weigh_lone_host=True)
    return policy.weigh(Funnel(fleet.hosts(), None), own.first, own.first.seed).pick()
