"""A simulated cloud for the console. The real scheduling code places a day of made-up requests on it."""

import math
import random
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import sqlalchemy as sa
from msgspec import json, structs

from schedsvc.console.sources import FileSource, Source
from schedsvc.engine.entry import Entry
from schedsvc.frontends import offline
from schedsvc.insight.claims import ClaimView
from schedsvc.replay.fleet import Placed
from schedsvc.replay.run import Replay, Step, fleet_of
from schedsvc.snapshot import case_requests, cases, history
from schedsvc.snapshot.history import Ask, Membership, Row
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.pools import PoolSandbox
from schedsvc.snapshot.residents import ServerGroup, Volume
from schedsvc.snapshot.sandbox import FleetView
from schedsvc.store import decisions, schema
from schedsvc.store.database import utcnow

_DAY = 86400
_RACKS = {"east": (1, 2, 3), "west": (4, 5)}
_HOSTS_PER_RACK = 8
_GPU_SPECS = {"resources:VGPU": "1"}
_FLAVORS: Mapping[str, tuple[int, int, int, float, Mapping[str, str]]] = {
    # vCPUs, GB of memory and of disk, how often it is asked for, and extra specs.
    "m1.small": (2, 4, 20, 34, {}),
    "m1.medium": (4, 8, 40, 26, {}),
    "m1.large": (8, 32, 80, 20, {}),
    "m1.xlarge": (16, 64, 160, 10, {}),
    "c1.large": (16, 16, 40, 5, {}),
    "r1.huge": (16, 128, 200, 1.2, {}),
    "x1.giant": (32, 384, 400, 1, {}),  # No host is this large.
    "g1.large": (8, 32, 100, 2, _GPU_SPECS),
}
_TYPES: Mapping[str, tuple[float, Mapping[str, str]]] = {
    "standard": (70, {"tier": "hdd"}),
    "fast": (29, {"tier": "ssd"}),
    "fast-encrypted": (1, {"tier": "sdd"}),  # A typing mistake, for the console to explain.
}
_POOLS = {"ceph": {"volumes": (40_000, "hdd"), "ssd": (11_000, "ssd")}, "lvm": {"vg1": (6_000, "hdd")}}
_OUT_OF_SERVICE = {
    "cmp-207": {"disabled": True, "disabled_reason": "firmware upgrade"},
    "cmp-405": {"up": False},
}


def _id(dice: random.Random) -> str:
    return str(uuid.UUID(int=dice.getrandbits(128), version=4))


def _hosts() -> Iterator[dict[str, object]]:
    for zone, racks in _RACKS.items():
        for rack, slot in ((rack, slot) for rack in racks for slot in range(1, _HOSTS_PER_RACK + 1)):
            supplies = {"VCPU": 96, "MEMORY_MB": 262_144, "DISK_GB": 2000} | (
                {"VGPU": 4} if slot == 1 else {}
            )
            yield {
                "host": f"cmp-{rack}{slot:02}",
                "vcpus": 48,
                "cpu_allocation_ratio": 2.0,
                "memory_mb": 262_144,
                "free_ram_mb": 262_144,
                "local_gb": 2000,
                "free_disk_gb": 2000,
                "placement": {"resources": {name: {"capacity": amount} for name, amount in supplies.items()}},
                "aggregates": [
                    {"name": zone, "metadata": {"availability_zone": zone}},
                    {"name": f"rack{rack}", "metadata": {"failure_domain": f"rack{rack}"}},
                ],
            }


def _backends() -> Iterator[dict[str, object]]:
    for zone in _RACKS:
        for backend, sizes in _POOLS.items():
            pools = [
                {"pool_name": name, "total_capacity_gb": size, "free_capacity_gb": size, "tier": tier}
                for name, (size, tier) in sizes.items()
            ]
            yield {"host": f"{zone}@{backend}", "availability_zone": zone, "capabilities": {"pools": pools}}


def _empty_cloud(kind: str) -> dict[str, object]:
    if kind == "volume":
        types = {name: {"extra_specs": dict(specs)} for name, (_, specs) in _TYPES.items()}
        return {"service": kind, "hosts": list(_backends()), "volume_types": types}
    flavors = {
        name: {"vcpus": vcpus, "memory_mb": 1024 * memory, "root_gb": disk, "extra_specs": dict(specs)}
        for name, (vcpus, memory, disk, _, specs) in _FLAVORS.items()
    }
    return {"service": kind, "hosts": list(_hosts()), "flavors": flavors}


def _rows(kind: str, now: datetime, dice: random.Random) -> list[Row]:
    projects, groups = [_id(dice).replace("-", "") for _ in range(12)], [_id(dice) for _ in range(8)]
    rows = []
    for _ in range(690 if kind == "compute" else 620):
        start = history.seconds(now) - dice.triangular(60, _DAY, 60)
        ask = Ask(
            availability_zone=dice.choices(["east", "west"], [57, 43])[0], project_id=dice.choice(projects)
        )
        if kind == "compute":
            ask = replace(
                ask, flavor=dice.choices(list(_FLAVORS), [each[3] for each in _FLAVORS.values()])[0]
            )
        else:
            name = dice.choices(list(_TYPES), [each[0] for each in _TYPES.values()])[0]
            ask = replace(ask, volume_type=name, size=dice.choice([10, 20, 50, 100, 100, 200, 500]))
        group = (
            Membership(dice.choice(groups), "anti-affinity")
            if kind == "compute" and dice.random() < 0.05
            else None
        )
        end = start + dice.expovariate(1 / 20_000) if dice.random() < 0.55 else math.inf
        rows.append(Row(start, end, ask, group, _id(dice)))
    return sorted(rows, key=lambda row: row.start)


def _entry(step: Step, kind: str, now: datetime, dice: random.Random) -> Entry:
    at = now - timedelta(seconds=history.seconds(now) - step.row.start)
    operation, outcome = "boot" if kind == "compute" else "create_volume", step.outcome
    if isinstance(outcome, Placed):
        decided = Entry(at, operation, None, None, outcome.summarize(), outcome.host, None, outcome.record)
    else:
        decided = outcome.diagnose()
    return replace(
        decided, at=at, operation=operation, request_id=f"req-{_id(dice)}", resource_id=step.row.id
    )


def _report_new_volumes(fleet: PoolSandbox, now: datetime) -> None:
    """Turn claims into used space, as the backends' next reports would."""
    for pool in fleet.hosts():
        usage = {
            "free_capacity_gb": pool.free_capacity_gb,
            "allocated_capacity_gb": pool.allocated_capacity_gb,
        }
        reported = replace(pool, capabilities={**pool.capabilities, **usage}, claimed_gb=0, reported_at=now)
        fleet.pool_cache.reported.put(reported)
        fleet.pool_cache.set_claimed(pool.name, 0)


def _describe_residents(fleet: FleetView, steps: Sequence[Step], last_start: float) -> None:
    """Give the fleet what a live snapshot knows of each server or volume."""
    live = [
        (s.row, s.outcome.host) for s in steps if isinstance(s.outcome, Placed) and s.row.end > last_start
    ]
    if isinstance(fleet, PoolSandbox):
        fleet.volumes = {
            row.id: Volume(
                host, row.ask.size, row.ask.volume_type, row.ask.project_id, row.ask.availability_zone
            )
            for row, host in live
        }
    elif isinstance(fleet, HostSandbox):
        members: dict[str, list[str]] = {}
        for row, host in live:
            described = {
                "flavor": row.ask.flavor,
                "project_id": row.ask.project_id,
                "availability_zone": row.ask.availability_zone,
            }
            fleet.servers[host][row.id] = structs.replace(fleet.servers[host][row.id], **described)
            if row.membership:
                members.setdefault(row.membership.server_group, []).append(row.id)
        fleet.groups = [ServerGroup(group, "anti-affinity", tuple(ids)) for group, ids in members.items()]


def _source(title: str, kind: str, folder: Path) -> Source:
    now, dice, cloud = utcnow(), random.Random(kind), _empty_cloud(kind)
    sandbox, rows = offline.sandbox(cloud), _rows(kind, now, dice)
    steps, entries = [], []
    for step in Replay(fleet_of(sandbox, case_requests.flavors_or_types(cloud)), rows, 0, 0).steps():
        steps.append(step)
        if isinstance(sandbox, PoolSandbox):
            _report_new_volumes(sandbox, now)
        entries.append(_entry(step, kind, now, dice))
    _describe_residents(sandbox, steps, rows[-1].start)
    fleet = sandbox.export()
    for host in fleet["hosts"]:
        if service := _OUT_OF_SERVICE.get(str(host["host"])):
            host["service"] = service
    path, decisions_path = folder / f"demo.{kind}.json", folder / f"demo.{kind}.db"
    path.write_bytes(json.encode({**cloud, **fleet, "format": cases.FORMAT}))
    engine = sa.create_engine(f"sqlite:///{decisions_path}", poolclass=sa.NullPool)
    schema.decisions.create(engine)
    decisions.write(engine, "demo", entries)
    placed = [(step, entry) for step, entry in zip(steps, entries, strict=True) if entry.chosen][-3:]
    claims = tuple(
        ClaimView(entry.operation, step.row.id, entry.chosen or "", step.prepared.demand, entry.at, None)
        for step, entry in placed
    )
    return FileSource(title, (kind,), str(path), (), decisions_path, claims)


def build(folder: Path) -> list[Source]:
    return [_source("Nova", "compute", folder), _source("Cinder", "volume", folder)]
