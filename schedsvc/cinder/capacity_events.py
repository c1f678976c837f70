"""The `capacity.pool` and `capacity.backend` notifications."""

from datetime import datetime
from typing import Any

from schedsvc.volume import capacity, names, reports
from schedsvc.volume.pool import Pool, Service

_WATCHED = (
    *("total_capacity_gb", "free_capacity_gb", "allocated_capacity_gb", "provisioned_capacity_gb"),
    *("thin_provisioning_support", "thick_provisioning_support"),
    *("max_over_subscription_ratio", "reserved_percentage"),
)
_SUMMED = ("total", "free", "allocated", "provisioned", "virtual_free")


def _figures(capabilities: object) -> dict[str, list[Any]]:
    """Empty unless every pool reports them all."""
    try:
        pools = capabilities["pools"]  # type: ignore[index]
        return {str(pool["pool_name"]): [pool[key] for key in _WATCHED] for pool in pools}
    except (KeyError, TypeError):
        return {}


def _usage(pool: Pool) -> dict[str, float] | None:
    total, free = pool.total_capacity_gb, pool.free_capacity_gb
    if not (isinstance(total, int | float) and isinstance(free, int | float)):
        return None
    figures = (total, free, pool.allocated_capacity_gb, pool.provisioned_capacity_gb)
    return dict(zip(_SUMMED, map(float, (*figures, capacity.virtual_free(pool, thick=False))), strict=True))


class CapacityEvents:
    """Announces a pool when its figures are not the ones last announced."""

    def __init__(self) -> None:
        self._announced: dict[str, dict[str, list[Any]]] = {}

    def hear(self, backend: str, capabilities: object) -> None:
        """Another replica may announce this change, and then a return to our figures is news again."""
        if announced := self._announced.get(backend):
            now = _figures(capabilities)
            self._announced[backend] = {name: old for name, old in announced.items() if now.get(name) == old}

    def announce(
        self, backend: str, capabilities: object, stamp: datetime, default_ratio: str
    ) -> list[tuple[str, dict[str, Any]]]:
        before, now = self._announced.get(backend, {}), _figures(capabilities)
        self._announced[backend] = now
        changed = {name for name, figures in now.items() if before.get(name) != figures}
        if not changed:
            return []
        reading = reports.read(reports.Report(capabilities, stamp), Service(0, backend, None), default_ratio)
        usages = {pool.pool_name: usage for pool in reading.pools.values() if (usage := _usage(pool))}
        when = {"reported_at": stamp.isoformat(timespec="microseconds")}
        events: list[tuple[str, dict[str, Any]]] = [
            ("capacity.pool", {"name_to_id": names.with_pool(backend, name), **usage, **when})
            for name, usage in usages.items()
            if name in changed
        ]
        sums = {key: sum(usage[key] for usage in usages.values()) for key in _SUMMED}
        return [*events, ("capacity.backend", {"name_to_id": backend, **sums, **when})]
