"""Weighers that compare pools of different sizes by proportion."""

import math
from typing import ClassVar

from oslo_config import cfg

from schedsvc.engine.fleet import Floats, Hosts
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest
from schedsvc.volume.weighers import ConfiguredWeigher


class _RatioWeigher(ConfiguredWeigher):
    """Weighs by the attribute `part` over total capacity. Pools of unknown capacity always come last."""

    part: ClassVar[str]

    def _ratio(self, pool: Pool) -> float:
        part, total = getattr(pool, self.part), pool.total_capacity_gb
        numeric = isinstance(part, int | float) and math.isfinite(part)
        if numeric and isinstance(total, int | float) and total > 0:
            return float(part / total)
        return -1 if self.multiplier > 0 else math.inf

    def weigh(self, pool: Pool, request: VolumeRequest) -> float:
        return self._ratio(pool)

    def weigh_all(self, pools: Hosts[Pool], request: VolumeRequest) -> Floats:
        return pools.column(self._ratio)


class FreeRatioWeigher(_RatioWeigher):
    part = "free_capacity_gb"
    options: ClassVar = [
        cfg.FloatOpt(
            "free_ratio_weight_multiplier",
            default=1.0,
            help="Weight of free over total capacity. Positive spreads volumes; negative stacks them.",
        )
    ]


class AllocatedRatioWeigher(_RatioWeigher):
    part = "allocated_capacity_gb"
    options: ClassVar = [
        cfg.FloatOpt(
            "allocated_ratio_weight_multiplier",
            default=-1.0,
            help="Weight of allocated over total capacity. Negative spreads volumes; positive stacks them.",
        )
    ]
