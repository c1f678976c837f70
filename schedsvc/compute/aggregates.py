"""Read the metadata of a host's aggregates."""

import math
from collections.abc import Callable
from typing import TypeVar

from schedsvc.compute.host import Host

N = TypeVar("N", int, float)


def items(value: str) -> list[str]:
    return [item.strip() for item in value.split(",")]


def values(host: Host, key: str) -> list[str]:
    """Return the comma-separated values of `key` from all of the host's aggregates."""
    return [item for agg in host.aggregates if key in agg.metadata for item in items(agg.metadata[key])]


def keys(host: Host) -> set[str]:
    return {key for agg in host.aggregates for key in agg.metadata}


def smallest(host: Host, key: str, parse: Callable[[str], N], default: N) -> N:
    """Return the smallest value of `key`. As in Nova, any value that is not a number means `default`."""
    try:
        numbers = [parse(agg.metadata[key]) for agg in host.aggregates if key in agg.metadata]
        return min(numbers) if numbers and all(map(math.isfinite, numbers)) else default
    except (ValueError, OverflowError):
        return default


def zone(host: Host, default: str) -> str:
    return next(iter(values(host, "availability_zone")), default)
