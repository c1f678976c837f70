"""Weighers that compare pools of different sizes by proportion."""

import math
from typing import ClassVar

from oslo_config import cfg

from schedsvc.engine.contracts import Weigher
from schedsvc.engine.fleet import Floats, Hosts
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest


class _RatioWeigher(Weigher[Pool, VolumeRequest]):
    """Pools that do not know their figures come last, whether spreading or stacking."""

    part: ClassVar[str]

    @property
    def multiplier(self) -> float:
        return float(self.settings[self.options[0].dest])

    def _ratio(self, pool: Pool) -> float:
        part, total = getattr(pool, self.part), pool.total_capacity_gb
        if isinstance(part, int | float) and isinstance(total, int | float) and total > 0:
            return part / total if math.isfinite(part) else self._last()
        return self._last()

    def _last(self) -> float:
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
            help="Weight of a pool's free / total. Positive spreads volumes; negative stacks them.",
        )
    ]


class AllocatedRatioWeigher(_RatioWeigher):
    part = "allocated_capacity_gb"
    options: ClassVar = [
        cfg.FloatOpt(
            "allocated_ratio_weight_multiplier",
            default=-1.0,
            help="Weight of a pool's allocated / total. Negative spreads volumes; positive stacks them.",
        )
    ]
