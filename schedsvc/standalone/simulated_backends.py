"""Backends that only keep count, for the demo and for trying a configuration."""

import threading
from collections.abc import Mapping
from typing import Any

from schedsvc.client import Job, Topic


class Simulated:
    topic: Topic

    def __init__(self, host: str, **fixed: Any) -> None:
        """`fixed` goes into every report."""
        self.host = host
        self.fixed = fixed
        self.broken: str | None = None
        """If set, every job is handed back with this reason."""
        self._jobs: dict[str, Job] = {}
        self._lock = threading.Lock()

    @property
    def jobs(self) -> list[Job]:
        with self._lock:
            return list(self._jobs.values())

    def handle(self, job: Job) -> None:
        if self.broken:
            raise RuntimeError(self.broken)
        with self._lock:
            self._jobs[job.id] = job

    def capabilities(self) -> dict[str, Any]:
        return {**self.fixed, **self._usage(self.jobs)}

    def _usage(self, jobs: list[Job]) -> dict[str, Any]:
        raise NotImplementedError


class VolumeBackend(Simulated):
    """`pools` gives each pool's capabilities, by name. A thin pool's volumes stay empty."""

    topic = "volume"

    def _usage(self, jobs: list[Job]) -> dict[str, Any]:
        pools: Mapping[str, Mapping[str, Any]] = self.fixed["pools"]
        return {
            "pools": [_pool(name, pool, [j for j in jobs if j.pool == name]) for name, pool in pools.items()]
        }


def _pool(name: str, fixed: Mapping[str, Any], jobs: list[Job]) -> dict[str, Any]:
    allocated = sum(max(job.size or 0, fixed.get("partition_size_gb", 0)) for job in jobs)
    written = 0 if fixed.get("thin_provisioning_support") else allocated
    return {
        **fixed,
        "pool_name": name,
        "free_capacity_gb": fixed["total_capacity_gb"] - written,
        "allocated_capacity_gb": allocated,
        "volumes": [job.id for job in jobs],
    }


class ComputeBackend(Simulated):
    topic = "compute"

    def _usage(self, jobs: list[Job]) -> dict[str, Any]:
        servers = [
            {
                "id": job.id,
                "flavor": job.request["flavor"],
                "group": (job.request.get("instance_group") or {}).get("uuid"),
            }
            for job in jobs
        ]
        return {"servers": servers}


class NetworkBackend(Simulated):
    topic = "network"

    def _usage(self, jobs: list[Job]) -> dict[str, Any]:
        return {"networks": [job.id for job in jobs]}
