"""Calculate how much capacity a pool has left."""

import math
from collections.abc import Callable
from dataclasses import replace

from schedsvc.engine.contracts import Rejection
from schedsvc.volume.pool import Pool


def is_unmeasured(pool: Pool) -> bool:
    return isinstance(pool.total_capacity_gb, str) or isinstance(pool.free_capacity_gb, str)


def _gigabytes(capacity: float | str | None) -> float:
    return math.nan if capacity is None or isinstance(capacity, str) else float(capacity)


def _provisioning_limit(pool: Pool, thin: bool) -> float:
    """Return the most gigabytes that may be provisioned on the pool."""
    total = _gigabytes(pool.total_capacity_gb)
    if math.isnan(total):
        return total
    usable = total - math.floor(total * (pool.reserved_percentage / 100))
    return usable * pool.max_over_subscription_ratio if thin else usable


def virtual_free(pool: Pool, thick: bool) -> float:
    """Return the gigabytes left for a thick or thin volume, or NaN if the report does not say."""
    thin = pool.thin and not thick
    left = _provisioning_limit(pool, thin) - pool.provisioned_capacity_gb
    if not thin and not math.isnan(left):
        left = min(_gigabytes(pool.free_capacity_gb), left)
    return round(left, 2)


def defect(pool: Pool, thick: bool) -> Rejection | None:
    """Return the reason why the pool's reported capacity allows no volume of any size, if there is one."""
    total, free = pool.total_capacity_gb, pool.free_capacity_gb
    if free is None:
        return Rejection("capacity_not_reported", "free_capacity_gb")
    if isinstance(free, str):
        return None
    if isinstance(total, str):
        if pool.reserved_percentage:
            return Rejection("reserve_of_unknown_total", "reserved_percentage", 0, pool.reserved_percentage)
        return None
    if total is None or total <= 0:
        return Rejection("no_capacity", "total_capacity_gb", found=total)
    if pool.thin and not thick and pool.max_over_subscription_ratio < 1:
        ratio = pool.max_over_subscription_ratio
        return Rejection("ratio_below_one", "max_over_subscription_ratio", found=ratio)
    return None


def largest_size(pool: Pool, thick: bool) -> float:
    """Return the largest size that fits, in whole gigabytes, or -inf if the capacity is unusable."""
    if defect(pool, thick):
        return -math.inf
    if is_unmeasured(pool):
        return math.inf
    size = math.floor(virtual_free(pool, thick))
    if pool.thin and not thick:
        # Rounding the free space up must not take a pool past its ratio.
        limit = round(_provisioning_limit(pool, thin=True), 2)
        if limit <= 0:
            return 0
        if (pool.provisioned_capacity_gb + size) / limit > pool.max_over_subscription_ratio:
            size -= 1
    return max(size, 0)


def emptied(pool: Pool) -> Pool:
    return replace(pool, provisioned_capacity_gb=0, free_capacity_gb=pool.total_capacity_gb)


def for_both_kinds(rule: Callable[[Pool, bool], float]) -> dict[bool, Callable[[Pool], float]]:
    """Return two long-lived functions for `Hosts.column`, keyed by whether the volume is thick."""
    return {False: lambda pool: rule(pool, False), True: lambda pool: rule(pool, True)}
