"""Backends that count their jobs and create nothing, for the demo and for trying a configuration."""

import threading
from collections.abc import Mapping
from typing import Any

from schedsvc.client import Job, Topic


class Simulated:
    topic: Topic

    def __init__(self, host: str, **fixed: Any) -> None:
        """The keyword arguments are capabilities that every report includes unchanged."""
        self.host = host
        self.fixed = fixed
        self.broken: str | None = None  # If set, every job fails with this reason.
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

    def capabilities(self) -> dict[str, object]:
        return {**self.fixed, **self._usage(self.jobs)}

    def _usage(self, jobs: list[Job]) -> dict[str, object]:
        raise NotImplementedError


class VolumeBackend(Simulated):
    """Takes `pools`, the capabilities of each pool by name. Volumes in a thin pool use no space."""

    topic = "volume"

    def _usage(self, jobs: list[Job]) -> dict[str, object]:
        return {"pools": [_pool_report(name, pool, jobs) for name, pool in self.fixed["pools"].items()]}


def _pool_report(name: str, fixed: Mapping[str, Any], all_jobs: list[Job]) -> dict[str, object]:
    jobs = [job for job in all_jobs if job.pool == name]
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

    def _usage(self, jobs: list[Job]) -> dict[str, object]:
        return {"servers": [_server_report(job) for job in jobs]}


def _server_report(job: Job) -> dict[str, object]:
    group = job.request.get("instance_group") or {}
    return {"id": job.id, "flavor": job.request["flavor"], "group": group.get("uuid")}


class NetworkBackend(Simulated):
    topic = "network"

    def _usage(self, jobs: list[Job]) -> dict[str, object]:
        return {"networks": [job.id for job in jobs]}
