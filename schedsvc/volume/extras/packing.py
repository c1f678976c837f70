"""A weigher that keeps room for the sizes that are asked for, and scarce pools for the types in need."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta, Struct
from oslo_config import cfg

from schedsvc.engine import fields
from schedsvc.engine.contracts import SKIP
from schedsvc.engine.demand import DemandLearner
from schedsvc.engine.fleet import Fleet, Floats, Hosts
from schedsvc.engine.options import OWN_GROUP, PACKING_HALF_LIFE, PACKING_MULTIPLIER
from schedsvc.volume import capacity
from schedsvc.volume.filters.capabilities import CapabilitiesFilter
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest
from schedsvc.volume.weighers import ConfiguredWeigher

_THIN_LIMIT = cfg.FloatOpt(
    "packing_thin_pool_limit",
    default=0.7,
    min=0,
    max=1,
    help="Packing avoids a thin pool once this share of its real space is in use, since volumes grow.",
)

_MAX_TYPES = 8
_MAX_SPECS = 16
_SIZE_DIGITS = 2
# Using room that only some pools could offer costs this many times as much as stranding it.
_SCARCE = 50
# Between pools that strand alike, the fuller one wins, so that the roomiest stay free for large volumes.
_FULLER_FIRST = 0.01
_LAST_RESORT = 1e9
_CAPABILITIES = CapabilitiesFilter({})

_Specs = tuple[tuple[str, str | None], ...]


class Demand(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    size: Annotated[int, Meta(ge=1, le=fields.LARGEST)]
    extra_specs: _Specs = ()

    @property
    def is_particular(self) -> bool:
        return bool(self.extra_specs)


class Mix:
    def __init__(self, shares: Mapping[Demand, float]) -> None:
        total = sum(share * demand.size for demand, share in shares.items())
        by_size, by_specs = dict[int, float](), dict[_Specs, float]()
        for demand, share in shares.items():
            by_size[demand.size] = by_size.get(demand.size, 0) + share * demand.size / total
            by_specs[demand.extra_specs] = by_specs.get(demand.extra_specs, 0) + share * demand.size / total
        self._sizes = np.array(sorted(by_size), np.float64)
        self._share_above = 1 - np.cumsum([0, *(by_size[size] for size in sorted(by_size))])
        commonest = Counter(by_specs).most_common(_MAX_TYPES)
        rules = ((_CAPABILITIES.prepare(VolumeRequest(1, extra_specs=dict(s))), n) for s, n in commonest)
        self.types: list[tuple[Any, float]] = [pair for pair in rules if pair[0] is not SKIP]
        """The capability rules of the commonest types, each with its share of the requested gigabytes."""

    def _stranded(self, free: Floats) -> Floats:
        """Return the free space, times the share of the demand that is too large for it."""
        return np.asarray(free * self._share_above[self._sizes.searchsorted(free, "right")])

    def growth(self, free: Floats, size: int) -> Floats:
        growth, tight = np.zeros(len(free)), np.flatnonzero(free < size + self._sizes[-1])
        growth[tight] = self._stranded(free[tight] - size) - self._stranded(free[tight])
        return growth


def _rounded(size: int) -> int:
    """Keep the leading digits of a size, so that there are few kinds of request to count."""
    return int(str(size)[:_SIZE_DIGITS].ljust(len(str(size)), "0"))


def _free_gb(pool: Pool, thick: bool) -> float:
    free = capacity.virtual_free(pool, thick)
    return _LAST_RESORT if capacity.is_unmeasured(pool) or math.isnan(free) else max(free, 0)


_FREE_GB = capacity.for_both_kinds(_free_gb)


class PackingWeigher(ConfiguredWeigher, DemandLearner[Demand, Mix]):
    """The raw value is minus the gigabytes that the volume would strand on the pool."""

    option_group = OWN_GROUP
    options: ClassVar = [PACKING_MULTIPLIER, PACKING_HALF_LIFE, _THIN_LIMIT]
    demand_type = Demand

    def __init__(self, settings: Mapping[str, Any]) -> None:
        ConfiguredWeigher.__init__(self, settings)
        DemandLearner.__init__(self, settings)

    def demand_of(self, request: VolumeRequest) -> Demand | None:
        # Only the specs that filters match are kept, because a driver's own may hold secrets.
        specs = (
            s for s in request.extra_specs.items() if ":" not in s[0] or s[0].startswith("capabilities:")
        )
        return Demand(_rounded(request.size), tuple(sorted(specs))[:_MAX_SPECS]) if request.size else None

    def summarize(self, shares: Mapping[Demand, float]) -> Mix:
        return Mix(shares)

    def _overuse(self, pool: Pool) -> float:
        """Return 0, or more than 1 for a thin pool that is over the limit of its real space."""
        total, free = pool.total_capacity_gb, pool.free_capacity_gb
        if not (pool.thin and isinstance(total, int | float) and isinstance(free, int | float) and total > 0):
            return 0
        used = 1 - free / total
        return 1 + used if used > self.settings[_THIN_LIMIT.dest] else 0

    def weigh(self, pool: Pool, request: VolumeRequest) -> float:
        (alone := Fleet[Pool]()).put(pool)
        return float(self.weigh_all(alone.hosts(), request)[0])

    def weigh_all(self, pools: Hosts[Pool], request: VolumeRequest) -> Floats:
        free, mix = pools.column(_FREE_GB[request.thick]), self.mix
        cost = _FULLER_FIRST * request.size * np.log1p(free) + _LAST_RESORT * pools.column(self._overuse)
        if mix is not None:
            cost += mix.growth(free, request.size)
            for rules, share in mix.types:
                suits = _CAPABILITIES.screen(pools, rules) == 0
                if 0 < (suitable := np.count_nonzero(suits)) < len(pools):
                    cost += suits * (_SCARCE * share * (len(pools) / suitable - 1) * request.size)
        return np.asarray(0 - cost)
