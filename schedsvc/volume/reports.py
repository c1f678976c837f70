"""Turn a backend's capability report into pools, setting aside the ones that make no sense."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from schedsvc.engine.contracts import Rejection
from schedsvc.volume import names
from schedsvc.volume.pool import Capacity, Pool, Service

MAX_POOLS = 20_000
MAX_NESTING = 16
MAX_NAME = 255  # The width of Cinder's `host` columns.
_LARGEST_FIGURE = 1e30

_UNMEASURED = ("infinite", "unknown")
_RATIO_BEFORE_FIRST_VOLUME = 20
_INHERITED_IF_EMPTY = ("volume_backend_name", "vendor_name", "driver_version", "storage_protocol")
_INHERITED_IF_ABSENT = ("filter_function", "goodness_function", "volume_type")
_SPELLINGS = {
    spelling: family
    for family in (
        ["iSCSI", "iscsi"],
        ["FC", "fibre_channel", "fc"],
        ["NFS", "nfs"],
        ["NVMe-oF", "NVMeOF", "nvmeof"],
    )
    for spelling in family
}


@dataclass(frozen=True, slots=True)
class Report:
    """`capabilities` is whatever the backend sent."""

    capabilities: object
    stamp: datetime


@dataclass(slots=True)
class Reading:
    pools: dict[str, Pool] = field(default_factory=dict)
    excluded: dict[str, Rejection] = field(default_factory=dict)


class _Nonsense(Exception):
    def __init__(self, key: str, wanted: str, found: object) -> None:
        self.rejection = Rejection("bad_report", key, wanted, found)


def _number(key: str, value: object, wanted: str = "a number") -> float:
    try:
        number = float(value) if isinstance(value, str) else value
        if isinstance(number, int | float) and abs(number) < _LARGEST_FIGURE:
            return number
    except ValueError:
        pass
    raise _Nonsense(key, wanted, value)


def _capacity(reported: Mapping[str, Any], key: str) -> Capacity:
    value: Capacity = reported.get(key, 0)
    if value is None or value in _UNMEASURED or (key == "free_capacity_gb" and value == math.inf):
        return value
    return _number(key, value, "a number, infinite or unknown")


def _ratio(setting: object, total: Capacity, free: Capacity, provisioned: float) -> float:
    if isinstance(total, str) or isinstance(free, str):
        return 1.0
    if setting != "auto":
        return float(_number("max_over_subscription_ratio", setting, "a number or auto"))
    if not provisioned:
        return _RATIO_BEFORE_FIRST_VOLUME
    if total is None or free is None or total - free + 1 == 0:
        raise _Nonsense("free_capacity_gb", "a figure from which to work out the auto ratio", free)
    return 1 + provisioned / (total - free + 1)


def _too_deep(values: Iterable[object], levels: int) -> bool:
    return any(
        levels == 0 or _too_deep(value.values() if isinstance(value, dict) else value, levels - 1)
        for value in values
        if isinstance(value, dict | list)
    )


def _capabilities(own: Mapping[str, Any], backend: Mapping[str, Any], stamp: str) -> dict[str, Any]:
    merged = dict(own)
    for key in _INHERITED_IF_EMPTY:
        merged[key] = own.get(key) or backend.get(key)
    for key in _INHERITED_IF_ABSENT:
        if key in backend:
            merged.setdefault(key, backend[key])
    if isinstance(protocol := merged["storage_protocol"], str):
        merged["storage_protocol"] = _SPELLINGS.get(protocol, protocol)
    merged["timestamp"] = own.get("timestamp") or stamp
    return merged


def _pool(pool_name: object, reported: dict[str, Any], service: Service, at: datetime, ratio: str) -> Pool:
    if not isinstance(pool_name, str) or not pool_name.isprintable():
        raise _Nonsense("pool_name", "a name", pool_name)
    if max(len(service.host), len(service.backend)) + 1 + len(pool_name) > MAX_NAME:
        raise _Nonsense("pool_name", f"a full name of at most {MAX_NAME} characters", pool_name)
    if _too_deep(reported.values(), MAX_NESTING):
        raise _Nonsense("capabilities", f"at most {MAX_NESTING} levels of nesting", "more")
    total, free = _capacity(reported, "total_capacity_gb"), _capacity(reported, "free_capacity_gb")
    allocated = _number("allocated_capacity_gb", reported.get("allocated_capacity_gb", 0))
    provisioned = _number("provisioned_capacity_gb", reported.get("provisioned_capacity_gb", allocated))
    thin = bool(reported.get("thin_provisioning_support"))
    setting = reported.get("max_over_subscription_ratio") or ratio
    return Pool(
        name=names.with_pool(service.backend, pool_name),
        pool_name=pool_name,
        service=service,
        capabilities=reported,
        reported_at=at,
        total_capacity_gb=total,
        free_capacity_gb=free,
        allocated_capacity_gb=allocated,
        provisioned_capacity_gb=provisioned,
        reserved_percentage=_number("reserved_percentage", reported.get("reserved_percentage", 0)),
        max_over_subscription_ratio=_ratio(setting, total, free, provisioned) if thin else 1.0,
        thin=thin,
    )


def _entries(backend: object) -> list[tuple[object, object]]:
    if not isinstance(backend, dict):
        raise _Nonsense("capabilities", "an object", backend)
    listed = backend.get("pools")
    if listed is None:
        name = backend.get("volume_backend_name")
        return [("_pool0" if name is None else name, backend)]
    if not isinstance(listed, list):
        raise _Nonsense("pools", "a list", listed)
    if len(listed) > MAX_POOLS:
        raise _Nonsense("pools", f"at most {MAX_POOLS}", len(listed))
    return [(entry.get("pool_name") if isinstance(entry, dict) else None, entry) for entry in listed]


def with_allocated(capabilities: object, allocated_gb: Callable[[str], int]) -> object:
    """A copy of a report, in which each pool that gives no provisioned capacity has this allocated one.

    `allocated_gb` takes the name of a pool within its backend.
    """
    try:
        entries = _entries(capabilities)
    except _Nonsense:
        return capabilities
    assert isinstance(capabilities, dict)
    pools = [
        {**entry, "allocated_capacity_gb": allocated_gb(name)}
        if isinstance(name, str) and isinstance(entry, dict) and "provisioned_capacity_gb" not in entry
        else entry
        for name, entry in entries
    ]
    return pools[0] if capabilities.get("pools") is None else {**capabilities, "pools": pools}


def read(report: Report, service: Service, default_ratio: str) -> Reading:
    reading = Reading()
    try:
        entries = _entries(report.capabilities)
    except _Nonsense as nonsense:
        reading.excluded[service.backend] = nonsense.rejection
        return reading
    assert isinstance(report.capabilities, dict)
    stamp = report.stamp.isoformat(timespec="microseconds")
    for position, (pool_name, entry) in enumerate(entries, 1):
        try:
            if not isinstance(entry, dict):
                raise _Nonsense("pools", "an object for each pool", entry)
            reported = _capabilities(entry, report.capabilities, stamp)
            pool = _pool(pool_name, reported, service, report.stamp, default_ratio)
            reading.pools[pool.name] = pool
        except _Nonsense as nonsense:
            label = pool_name if isinstance(pool_name, str) else f"(pool {position})"
            reading.excluded[names.with_pool(service.backend, label)] = nonsense.rejection
    return reading
