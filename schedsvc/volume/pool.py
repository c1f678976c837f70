"""A pool as filters and weighers see it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from schedsvc.volume import names

Capacity = float | str | None
"""Gigabytes, `"infinite"`, `"unknown"`, or None where the backend sent null."""


@dataclass(frozen=True, slots=True)
class Service:
    """The cinder-volume service behind a backend. For a cluster, its first live member."""

    id: int
    host: str
    availability_zone: str | None
    cluster_name: str | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    """More of the service's row, for `$service.` in queries."""

    @property
    def backend(self) -> str:
        return self.cluster_name or self.host


@dataclass(frozen=True, slots=True)
class Pool:
    """The capacity figures include work in flight; `capabilities` is the report as it came."""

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
        """What goes in a volume's `host` column."""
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
        """This pool with that much more in flight."""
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
