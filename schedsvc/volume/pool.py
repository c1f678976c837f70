"""The storage pool that is passed to volume filters and weighers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from operator import attrgetter
from typing import Any

from schedsvc.volume import names

Capacity = float | str | None
"""Gigabytes, `"infinite"`, `"unknown"`, or None where the backend sent null."""


@dataclass(frozen=True, slots=True)
class Service:
    """The cinder-volume service of a backend. For a cluster, this is its first live member."""

    id: int
    host: str
    availability_zone: str | None
    cluster_name: str | None = None
    columns: Mapping[str, object] = field(default_factory=dict)
    """Other columns of the service's row, which the `query` hint reads as `$service.<column>`."""

    @property
    def backend(self) -> str:
        return self.cluster_name or self.host


@dataclass(frozen=True, slots=True)
class Pool:
    """A storage pool. The capacity fields include pending claims; `capabilities` is the raw report."""

    name: str
    """`node@backend#pool`, or `cluster@backend#pool` in a cluster."""
    pool_name: str
    service: Service
    capabilities: Mapping[str, Any]
    reported_at: datetime
    total_capacity_gb: Capacity
    free_capacity_gb: Capacity
    allocated_capacity_gb: float
    provisioned_capacity_gb: float
    reserved_percentage: float
    max_over_subscription_ratio: float
    thin: bool
    claimed_gb: float = 0

    @property
    def host(self) -> str:
        """The value for the `host` column of a volume on this pool."""
        return names.with_pool(self.service.host, self.pool_name)

    @property
    def cluster_name(self) -> str | None:
        return self.name if self.service.cluster_name else None

    @property
    def backend(self) -> str:
        return self.service.backend

    @property
    def availability_zone(self) -> str | None:
        return self.service.availability_zone

    def less(self, gigabytes: float) -> Pool:
        """Return a copy of the pool with that many more gigabytes claimed."""
        if not gigabytes:
            return self
        free = self.free_capacity_gb
        return replace(
            self,
            free_capacity_gb=free if free is None or isinstance(free, str) else free - gigabytes,
            allocated_capacity_gb=self.allocated_capacity_gb + gigabytes,
            provisioned_capacity_gb=self.provisioned_capacity_gb + gigabytes,
            claimed_gb=self.claimed_gb + gigabytes,
        )


BACKEND: Callable[[Pool], str] = attrgetter("backend")
"""A long-lived key function, with which `Hosts` groups pools by backend."""
