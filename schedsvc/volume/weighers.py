"""The built-in volume weighers."""

import math
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import ClassVar

import numpy as np
from oslo_config import cfg

from schedsvc.engine.contracts import Weigher
from schedsvc.engine.driver import RandomWeigher
from schedsvc.engine.expressions import ExpressionError
from schedsvc.engine.fleet import Floats, Hosts
from schedsvc.volume import capacity
from schedsvc.volume.functions import STATS, PoolFunction
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import Fact, VolumeRequest

_ALLOCATED: Callable[[Pool], float] = attrgetter("allocated_capacity_gb")


class ConfiguredWeigher(Weigher[Pool, VolumeRequest]):
    """A weigher whose only option is its multiplier."""

    @property
    def multiplier(self) -> float:
        return float(self.settings[self.options[0].dest])


class CapacityWeigher(ConfiguredWeigher):
    """Weighs by free gigabytes. Pools of unknown capacity come last, whether spreading or stacking."""

    options: ClassVar = [
        cfg.FloatOpt(
            "capacity_weight_multiplier",
            default=1.0,
            help="Weight of a pool's free space. Positive spreads volumes; negative stacks them.",
        )
    ]

    def __init__(self, settings: Mapping[str, object]) -> None:
        super().__init__(settings)
        self._readers = capacity.for_both_kinds(self._free_gb)

    def _free_gb(self, pool: Pool, thick: bool) -> float:
        if capacity.is_unmeasured(pool):
            return -1 if self.multiplier > 0 else math.inf
        return capacity.virtual_free(pool, thick)

    def weigh(self, pool: Pool, request: VolumeRequest) -> float:
        return self._free_gb(pool, request.thick)

    def weigh_all(self, pools: Hosts[Pool], request: VolumeRequest) -> Floats:
        return pools.column(self._readers[request.thick])


class AllocatedCapacityWeigher(ConfiguredWeigher):
    """Weighs by the gigabytes that Cinder has allocated on the pool."""

    options: ClassVar = [
        cfg.FloatOpt(
            "allocated_capacity_weight_multiplier",
            default=-1.0,
            help="Weight of a pool's allocated space. Negative spreads volumes; positive stacks them.",
        )
    ]

    def weigh(self, pool: Pool, request: VolumeRequest) -> float:
        return pool.allocated_capacity_gb

    def weigh_all(self, pools: Hosts[Pool], request: VolumeRequest) -> Floats:
        return pools.column(_ALLOCATED)


class VolumeNumberWeigher(ConfiguredWeigher):
    """Weighs by the number of volumes on the pool."""

    needs = (Fact.VOLUME_COUNTS,)
    options: ClassVar = [
        cfg.FloatOpt(
            "volume_number_multiplier",
            default=-1.0,
            help="Weight of a pool's number of volumes. Negative spreads volumes; positive stacks them.",
        )
    ]

    def weigh(self, pool: Pool, request: VolumeRequest) -> float:
        return request.facts.volume_counts.get(pool.host, 0)


def _goodness(value: object) -> float:
    if isinstance(value, ExpressionError):
        return 0
    if isinstance(value, bool):
        return 100 * value
    if not isinstance(value, int | float):
        return math.nan
    return 0 if value < 0 or value > 100 else value


class GoodnessWeigher(Weigher[Pool, VolumeRequest]):
    """Weighs by the pool's `goodness_function`, which gives 0 to 100."""

    option_group = "schedsvc"
    options: ClassVar = [
        cfg.BoolOpt(
            "exact_goodness_values",
            default=False,
            help="Do not truncate the numbers that a goodness_function reads to integers, as Cinder does. "
            "The smallest difference between two pools can then outweigh their free space.",
        )
    ]

    def __init__(self, settings: Mapping[str, object]) -> None:
        super().__init__(settings)
        self._function = PoolFunction(
            "goodness_function", STATS, _goodness, bool(settings.get("exact_goodness_values"))
        )

    def weigh(self, pool: Pool, request: VolumeRequest) -> float:
        text = self._function.text(pool)
        return 0 if text is None else float(np.max(list(self._function.results(text, pool, request))))

    def weigh_all(self, pools: Hosts[Pool], request: VolumeRequest) -> Floats:
        return pools.per_value(self._function.inputs, lambda pool: self.weigh(pool, request))


class ChanceWeigher(RandomWeigher[Pool]):
    """Gives each pool a random weight that is repeatable from the request's seed."""

    purpose = 1
