"""Parse a backend's capability report into pools, excluding any pool whose values are invalid."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from schedsvc.engine.contracts import Rejection
from schedsvc.engine.fields import BadField, too_deep
from schedsvc.volume import names
from schedsvc.volume.pool import Capacity, Pool, Service

MAX_POOLS = 20_000
MAX_NESTING = 16
MAX_NAME = 255  # The width of Cinder's `host` columns.
_MAX_NUMBER = 1e30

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
    """A capability report as the backend sent it, before any validation."""

    capabilities: object
    stamp: datetime


@dataclass(slots=True)
class ParsedReport:
    pools: dict[str, Pool] = field(default_factory=dict)
    excluded: dict[str, Rejection] = field(default_factory=dict)


def _number(key: str, value: object, wanted: str = "a number") -> float:
    try:
        number = float(value) if isinstance(value, str) else value
        if isinstance(number, int | float) and abs(number) < _MAX_NUMBER:
            return number
    except ValueError:
        pass
    raise BadField(key, wanted, value)


def _capacity(reported: Mapping[str, object], key: str) -> Capacity:
    value = reported.get(key, 0)
    if value is None or (isinstance(value, str) and value in _UNMEASURED):
        return value
    if key == "free_capacity_gb" and value == math.inf:
        return math.inf
    return _number(key, value, "a number, infinite or unknown")


def _ratio(setting: object, total: Capacity, free: Capacity, provisioned: float) -> float:
    if isinstance(total, str) or isinstance(free, str):
        return 1.0
    if setting != "auto":
        return float(_number("max_over_subscription_ratio", setting, "a number or auto"))
    if not provisioned:
        return _RATIO_BEFORE_FIRST_VOLUME
    if total is None or free is None or total - free + 1 == 0:
        raise BadField("free_capacity_gb", "a number from which the auto ratio can be calculated", free)
    return 1 + provisioned / (total - free + 1)


def _capabilities(own: Mapping[str, object], backend: Mapping[str, object], stamp: str) -> dict[str, object]:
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


def _pool(pool_name: object, reported: dict[str, object], service: Service, at: datetime, ratio: str) -> Pool:
    if not isinstance(pool_name, str) or not pool_name.isprintable():
        raise BadField("pool_name", "a name", pool_name)
    if max(len(service.host), len(service.backend)) + 1 + len(pool_name) > MAX_NAME:
        raise BadField("pool_name", f"a full name of at most {MAX_NAME} characters", pool_name)
    if too_deep(reported.values(), MAX_NESTING):
        raise BadField("capabilities", f"at most {MAX_NESTING} levels of nesting", "more")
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
        raise BadField("capabilities", "an object", backend)
    pools = backend.get("pools")
    if pools is None:
        name = backend.get("volume_backend_name")
        return [("_pool0" if name is None else name, backend)]
    if not isinstance(pools, list):
        raise BadField("pools", "a list", pools)
    if len(pools) > MAX_POOLS:
        raise BadField("pools", f"at most {MAX_POOLS}", len(pools))
    return [(entry.get("pool_name") if isinstance(entry, dict) else None, entry) for entry in pools]


def with_allocated(capabilities: object, allocated_gb: Callable[[str], int]) -> object:
    """Return a copy of the report with `allocated_capacity_gb` set where provisioned capacity is missing.

    `allocated_gb` is called with the name of a pool within its backend.
    """
    try:
        entries = _entries(capabilities)
    except BadField:
        return capabilities
    assert isinstance(capabilities, dict)
    pools = [
        {**entry, "allocated_capacity_gb": allocated_gb(name)}
        if isinstance(name, str) and isinstance(entry, dict) and "provisioned_capacity_gb" not in entry
        else entry
        for name, entry in entries
    ]
    return pools[0] if capabilities.get("pools") is None else {**capabilities, "pools": pools}


def read(report: Report, service: Service, default_ratio: str) -> ParsedReport:
    parsed = ParsedReport()
    try:
        entries = _entries(report.capabilities)
    except BadField as error:
        parsed.excluded[service.backend] = error.as_rejection("bad_report")
        return parsed
    assert isinstance(report.capabilities, dict)
    stamp = report.stamp.isoformat(timespec="microseconds")
    for position, (pool_name, entry) in enumerate(entries, 1):
        try:
            if not isinstance(entry, dict):
                raise BadField("pools", "an object for each pool", entry)
            reported = _capabilities(entry, report.capabilities, stamp)
            pool = _pool(pool_name, reported, service, report.stamp, default_ratio)
            parsed.pools[pool.name] = pool
        except BadField as error:
            label = pool_name if isinstance(pool_name, str) else f"(pool {position})"
            parsed.excluded[names.with_pool(service.backend, label)] = error.as_rejection("bad_report")
    return parsed
