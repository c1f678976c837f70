"""Turn the weighers' raw values into one order of preference."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from schedsvc.engine.contracts import SKIP, R, Rejection, Weigher
from schedsvc.engine.filtering import Funnel, broke, prepare, top
from schedsvc.engine.fleet import Floats, H, Hosts, Mask
from schedsvc.engine.record import Miss, Score, Stage

# The purposes of `draws`; 1 is ChanceWeigher's.
_LOTTERY, _TIES, _SUBSET, _SAMPLE = 0, 2, 3, 4

_NOT_A_NUMBER = Rejection("cannot_be_weighed")


class Handler(enum.Enum):
    ORDERED = "ordered"
    """Scale each weigher to 0..1; the highest sum wins."""
    STOCHASTIC = "stochastic"
    """Draw in proportion to the unscaled sums."""


@dataclass(frozen=True, slots=True)
class Tally:
    """One weigher's values for the hosts in the running."""

    weigher: str
    multiplier: float | Floats
    raw: Floats
    weighted: Floats

    def score(self, index: int) -> Score:
        multiplier = self.multiplier[index] if isinstance(self.multiplier, np.ndarray) else self.multiplier
        return Score(self.weigher, float(self.raw[index]), float(multiplier), float(self.weighted[index]))

    def where(self, keep: Mask) -> Tally:
        multiplier = self.multiplier[keep] if isinstance(self.multiplier, np.ndarray) else self.multiplier
        return Tally(self.weigher, multiplier, self.raw[keep], self.weighted[keep])


def draws(seed: int, purpose: int, count: int) -> Floats:
    """Repeatable numbers in [0, 1). Each purpose has its own sequence."""
    return np.random.default_rng((seed, purpose)).random(count)


def _raw_values(
    plugin: Weigher[H, Any], hosts: Hosts[H], prepared: Any
) -> tuple[Floats, dict[int, Rejection]]:
    if isinstance(prepared, Rejection):
        return np.zeros(len(hosts)), dict.fromkeys(range(len(hosts)), prepared)
    try:
        values = plugin.weigh_all(hosts, prepared)
        if values is not None and values.shape == (len(hosts),) and values.min() > -np.inf:
            return values.astype(np.float64, copy=False), {}
    except Exception:
        pass  # Weighing one by one finds the host at fault.
    values = np.zeros(len(hosts))
    failures = {}
    for index, host in enumerate(hosts):
        try:
            values[index] = float(plugin.weigh(host, prepared))
        except Exception as error:
            failures[index] = broke(error)
    failures.update(dict.fromkeys(np.flatnonzero(~(values > -np.inf)).tolist(), _NOT_A_NUMBER))
    return values, failures


def _finite(values: Floats) -> Floats:
    """Put infinite values as far above the rest as Cinder does."""
    if values.max() < np.inf:
        return values
    endless = np.isinf(values)
    rest = values[~endless] if not endless.all() else np.zeros(1)
    return np.where(endless, rest.max() + ((rest.max() - rest.min()) * 100 or 10000), values)


def _scaled(values: Floats, floor: float | None) -> Floats:
    lowest, high = values.min(), values.max()
    low = lowest if floor is None else floor
    if high <= low or lowest == high:
        return np.full(len(values), float(high > low))
    if lowest < low:
        values = np.maximum(values, low)
    return np.asarray((values - low if low else values) / (high - low))


def _checked(method: str, result: Floats | None, count: int) -> Floats | None:
    if result is not None and (result.shape != (count,) or not np.isfinite(result).all()):
        raise ValueError(f"{method}() must return one finite number for each host")
    return result


def _own_scale(plugin: Weigher[H, Any], values: Floats, among: Mask | None) -> Floats | None:
    given = values if among is None else values[among]
    return _checked("scale", plugin.scale(given), len(given))


def _own_multipliers(plugin: Weigher[H, Any], hosts: Hosts[H], among: Mask | None) -> Floats | None:
    given = hosts if among is None else hosts.where(among)
    return _checked("multipliers", plugin.multipliers(given), len(given))


class _HostsAtFault(Exception):
    def __init__(self, failures: dict[int, Rejection]) -> None:
        self.failures = failures


def _optional(call: Callable[[Mask | None], Floats | None], name: str, funnel: Funnel[H]) -> Floats | None:
    """The result of a weigher's optional method, or None for the default.

    If it fails on some hosts, those drop out. If the hosts are not the cause, the record shows the error.
    """
    try:
        return call(None)
    except Exception as error:
        why = broke(error)
    count, failures = len(funnel.hosts), {}
    for index in range(count):
        try:
            call(np.arange(count) == index)
        except Exception as error:
            failures[index] = broke(error)
    if 0 < len(failures) < count:
        raise _HostsAtFault(failures)
    funnel.stages.append(Stage(name, count, count, (Miss(funnel.hosts[0].name, why, count),)))
    return None


def _tally(name: str, plugin: Weigher[H, Any], prepared: Any, handler: Handler, funnel: Funnel[H]) -> Tally:
    values, failures = _raw_values(plugin, funnel.hosts, prepared)
    if failures:
        raise _HostsAtFault(failures)
    base = values = _finite(values)
    if handler is Handler.ORDERED:
        own = _optional(partial(_own_scale, plugin, values), name, funnel)
        base = _scaled(values, plugin.floor) if own is None else own
    each = _optional(partial(_own_multipliers, plugin, funnel.hosts), name, funnel)
    multiplier = plugin.multiplier if each is None else each
    return Tally(name, multiplier, values, multiplier * base)


def tally(
    weighers: Sequence[tuple[str, Weigher[H, R]]], handler: Handler, funnel: Funnel[H], request: R
) -> list[Tally]:
    """Weigh the funnel's hosts. One that cannot be weighed drops out, and the rest start again."""
    active = [(name, p, prepared) for name, p in weighers if (prepared := prepare(p, request)) is not SKIP]
    while funnel.hosts:
        tallies = []
        for name, plugin, prepared in active:
            try:
                tallies.append(_tally(name, plugin, prepared, handler, funnel))
            except _HostsAtFault as error:
                funnel.drop_each(name, error.failures)
                break
        else:
            return tallies
    return []


def preference(handler: Handler, totals: Floats, seed: int) -> Floats:
    """Higher is chosen first."""
    if handler is Handler.ORDERED or not len(totals):
        return totals
    running = np.cumsum(totals)
    drawn = int((running > draws(seed, _LOTTERY, 1)[0] * running[-1]).argmax())
    # The hosts after the drawn one follow it in turn, for when it is ruled out later.
    return -np.roll(np.arange(len(totals), dtype=np.float64), drawn)


def with_ties_shuffled(order: Floats, seed: int) -> Floats:
    """Only the hosts that tie for first place move."""
    best = order.max()
    leaders = np.flatnonzero(order == best)
    shuffled = order.copy()
    shuffled[leaders] = best + (1 + abs(best)) * (1 + draws(seed, _TIES, len(leaders)))
    return shuffled


def with_one_drawn(order: Floats, subset_size: int, seed: int) -> Floats:
    """One of the best few moves to the front."""
    subset = top(order, subset_size)
    drawn = order.copy()
    drawn[subset[int(draws(seed, _SUBSET, 1)[0] * len(subset))]] = np.inf
    return drawn


def sample(count: int, size: int, seed: int) -> Mask:
    keep = np.zeros(count, dtype=np.bool_)
    keep[top(draws(seed, _SAMPLE, count), size)] = True
    return keep
