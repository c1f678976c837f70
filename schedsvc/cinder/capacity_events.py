"""Build the `capacity.pool` and `capacity.backend` notifications."""

from collections.abc import Mapping
from datetime import datetime

from schedsvc.volume import capacity, names, reports
from schedsvc.volume.pool import Pool, Service

_CAPACITIES = ("total_capacity_gb", "free_capacity_gb", "allocated_capacity_gb", "provisioned_capacity_gb")
_PROVISIONING = ("thin_provisioning_support", "thick_provisioning_support", "max_over_subscription_ratio")
_WATCHED = (*_CAPACITIES, *_PROVISIONING, "reserved_percentage")
_SUMMED = ("total", "free", "allocated", "provisioned", "virtual_free")


def _watched_values(capabilities: object) -> dict[str, list[object]]:
    """Return the watched values by pool name, or nothing unless every pool reports all of them."""
    try:
        pools = capabilities["pools"] if isinstance(capabilities, Mapping) else ()
        return {str(pool["pool_name"]): [pool[key] for key in _WATCHED] for pool in pools}
    except (KeyError, TypeError):
        return {}


def _usage(pool: Pool) -> dict[str, float] | None:
    total, free = pool.total_capacity_gb, pool.free_capacity_gb
    if not (isinstance(total, int | float) and isinstance(free, int | float)):
        return None
    values = (total, free, pool.allocated_capacity_gb, pool.provisioned_capacity_gb)
    return dict(zip(_SUMMED, map(float, (*values, capacity.virtual_free(pool, thick=False))), strict=True))


class CapacityEvents:
    """Builds notifications for the pools whose capacity has changed since their last notification."""

    def __init__(self) -> None:
        self._last_sent: dict[str, dict[str, list[object]]] = {}

    def note_report(self, backend: str, capabilities: object) -> None:
        """Forget the pools that changed. Another replica may notify of that, so a change back counts too."""
        if sent := self._last_sent.get(backend):
            current = _watched_values(capabilities)
            self._last_sent[backend] = {name: old for name, old in sent.items() if current.get(name) == old}

    def build(
        self, backend: str, capabilities: object, stamp: datetime, default_ratio: str
    ) -> list[tuple[str, dict[str, object]]]:
        before, current = self._last_sent.get(backend, {}), _watched_values(capabilities)
        self._last_sent[backend] = current
        changed = {name for name, values in current.items() if before.get(name) != values}
        if not changed:
            return []
        reading = reports.read(reports.Report(capabilities, stamp), Service(0, backend, None), default_ratio)
        usages = {pool.pool_name: usage for pool in reading.pools.values() if (usage := _usage(pool))}
        timestamp = {"reported_at": stamp.isoformat(timespec="microseconds")}
        events: list[tuple[str, dict[str, object]]] = [
            ("capacity.pool", {"name_to_id": names.with_pool(backend, name), **usage, **timestamp})
            for name, usage in usages.items()
            if name in changed
        ]
        sums = {key: sum(usage[key] for usage in usages.values()) for key in _SUMMED}
        return [*events, ("capacity.backend", {"name_to_id": backend, **sums, **timestamp})]
