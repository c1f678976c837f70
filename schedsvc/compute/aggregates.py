"""What a host's aggregates say about it."""

import math
from collections.abc import Callable
from typing import TypeVar

from schedsvc.compute.host import Host

N = TypeVar("N", int, float)


def items(value: str) -> list[str]:
    return [item.strip() for item in value.split(",")]


def values(host: Host, key: str) -> list[str]:
    """The comma-separated items under `key`, pooled over the host's aggregates."""
    return [item for each in host.aggregates if key in each.metadata for item in items(each.metadata[key])]


def keys(host: Host) -> set[str]:
    return {key for each in host.aggregates for key in each.metadata}


def smallest(host: Host, key: str, kind: Callable[[str], N], default: N) -> N:
    """As in Nova, one value that is not a number voids them all."""
    try:
        found = [kind(each.metadata[key]) for each in host.aggregates if key in each.metadata]
        return min(found) if found and all(map(math.isfinite, found)) else default
    except (ValueError, OverflowError):
        return default


def zone(host: Host, default: str) -> str:
    return next(iter(values(host, "availability_zone")), default)
