import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from schedsvc.engine.contracts import SKIP, Filter, Rejection
from schedsvc.engine.fleet import Floats, Hosts, Rows
from schedsvc.engine.requirements import FitsWhenEmpty
from schedsvc.volume import capacity
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest

_LARGEST = capacity.for_both_kinds(capacity.largest_size)


def _largest_when_empty(pool: Pool, thick: bool) -> float:
    unknown = capacity.is_unmeasured(pool) or capacity.defect(pool, thick)
    return math.inf if unknown else capacity.largest_size(capacity.emptied(pool), thick)


_LARGEST_WHEN_EMPTY = capacity.for_both_kinds(_largest_when_empty)


class CapacityFilter(Filter[Pool, VolumeRequest]):
    """Passes pools that have room for the volume, after pending claims are counted."""

    def prepare(self, request: VolumeRequest) -> object:
        return request if request.size else SKIP

    def check(self, pool: Pool, request: VolumeRequest) -> Rejection | None:
        largest = capacity.largest_size(pool, request.thick)
        if largest >= request.size or pool.name == request.current_pool:
            return None
        unit = f"GB, with {pool.claimed_gb} in flight" if pool.claimed_gb else "GB"
        return capacity.defect(pool, request.thick) or Rejection(
            "not_enough_space", unit, request.size, largest
        )

    def screen(self, pools: Hosts[Pool], request: VolumeRequest) -> Rows:
        largest = pools.column(_LARGEST[request.thick])
        # 1 means that the pool is full, and 2 that its reported capacity is unusable.
        reasons = (largest < request.size).astype(np.intp) + (largest < 0)
        if request.current_pool is not None:
            reasons[pools.named([request.current_pool])] = 0
        return reasons

    def shortfall(self, pools: Hosts[Pool], request: VolumeRequest) -> Floats:
        return request.size - pools.column(_LARGEST[request.thick])

    def requirements(self, request: VolumeRequest) -> Iterator[tuple[Filter[Pool, Any], object]]:
        yield self, request
        # The pool that holds a volume keeps it through a retype, whatever its size.
        if request.current_pool is None:
            yield FitsWhenEmpty("GB", _LARGEST_WHEN_EMPTY[request.thick]), request.size
