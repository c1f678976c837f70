"""Run the weighers, normalize their values, and order the hosts by preference."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from schedsvc.engine.contracts import SKIP, R, Rejection, Weigher
from schedsvc.engine.filtering import Funnel, prepare, rejection_for, top
from schedsvc.engine.fleet import Floats, H, Hosts, Mask
from schedsvc.engine.record import Miss, Score, Stage

# Each use of `draws` has its own random sequence. ChanceWeigher uses 1, and ChanceScheduler 5.
_STOCHASTIC, _TIES, _SUBSET, _SAMPLE = 0, 2, 3, 4

_NOT_A_NUMBER = Rejection("cannot_be_weighed")


class Handler(enum.Enum):
    ORDERED = "ordered"
    """Each weigher is normalized to 0..1, and the highest sum wins."""
    STOCHASTIC = "stochastic"
    """A host is chosen at random, in proportion to the sum of its weights before normalization."""


@dataclass(frozen=True, slots=True)
class WeigherResult:
    """One weigher's values for the hosts that passed the filters."""

    weigher: str
    multiplier: float | Floats
    raw: Floats
    weighted: Floats

    def score(self, index: int) -> Score:
        multiplier = self.multiplier[index] if isinstance(self.multiplier, np.ndarray) else self.multiplier
        return Score(self.weigher, float(self.raw[index]), float(multiplier), float(self.weighted[index]))

    def where(self, keep: Mask) -> WeigherResult:
        multiplier = self.multiplier[keep] if isinstance(self.multiplier, np.ndarray) else self.multiplier
        return WeigherResult(self.weigher, multiplier, self.raw[keep], self.weighted[keep])


def draws(seed: int, purpose: int, count: int) -> Floats:
    """Return random numbers in [0, 1) that depend only on `seed` and `purpose`."""
    return np.random.default_rng((seed, purpose)).random(count)


def _raw_values(
    plugin: Weigher[H, R], hosts: Hosts[H], prepared: object
) -> tuple[Floats, dict[int, Rejection]]:
    if isinstance(prepared, Rejection):
        return np.zeros(len(hosts)), dict.fromkeys(range(len(hosts)), prepared)
    try:
        values = plugin.weigh_all(hosts, prepared)
        if values is not None and values.shape == (len(hosts),) and values.min() > -np.inf:
            return values.astype(np.float64, copy=False), {}
    except Exception:
        pass  # Weighing the hosts one by one, below, finds the host that caused the error.
    values = np.zeros(len(hosts))
    failures = {}
    for index, host in enumerate(hosts):
        try:
            values[index] = float(plugin.weigh(host, prepared))
        except Exception as error:
            failures[index] = rejection_for(error)
    failures.update(dict.fromkeys(np.flatnonzero(~(values > -np.inf)).tolist(), _NOT_A_NUMBER))
    return values, failures


def _finite(values: Floats) -> Floats:
    """Replace infinite values with a finite one far above the rest, as Cinder does."""
    if values.max() < np.inf:
        return values
    infinite = np.isinf(values)
    rest = values[~infinite] if not infinite.all() else np.zeros(1)
    return np.where(infinite, rest.max() + ((rest.max() - rest.min()) * 100 or 10000), values)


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


def _plugin_scale(plugin: Weigher[H, R], values: Floats, among: Mask | None) -> Floats | None:
    subset = values if among is None else values[among]
    return _checked("scale", plugin.scale(subset), len(subset))


def _plugin_multipliers(plugin: Weigher[H, R], hosts: Hosts[H], among: Mask | None) -> Floats | None:
    subset = hosts if among is None else hosts.where(among)
    return _checked("multipliers", plugin.multipliers(subset), len(subset))


class _HostsFailed(Exception):
    def __init__(self, failures: dict[int, Rejection]) -> None:
        self.failures = failures


def _call_optional(
    call: Callable[[Mask | None], Floats | None], name: str, funnel: Funnel[H]
) -> Floats | None:
    """Call a weigher's optional method, and return its result, or None to use the default.

    If it fails on only some hosts, those are excluded. Otherwise the error goes in the record.
    """
    try:
        return call(None)
    except Exception as error:
        rejection = rejection_for(error)
    count, failures = len(funnel.hosts), {}
    for index in range(count):
        try:
            call(np.arange(count) == index)
        except Exception as error:
            failures[index] = rejection_for(error)
    if 0 < len(failures) < count:
        raise _HostsFailed(failures)
    funnel.stages.append(Stage(name, count, count, (Miss(funnel.hosts[0].name, rejection, count),)))
    return None


def _run_weigher(
    name: str, plugin: Weigher[H, R], prepared: object, handler: Handler, funnel: Funnel[H]
) -> WeigherResult:
    values, failures = _raw_values(plugin, funnel.hosts, prepared)
    if failures:
        raise _HostsFailed(failures)
    base = values = _finite(values)
    if handler is Handler.ORDERED:
        scaled = _call_optional(partial(_plugin_scale, plugin, values), name, funnel)
        base = _scaled(values, plugin.floor) if scaled is None else scaled
    per_host = _call_optional(partial(_plugin_multipliers, plugin, funnel.hosts), name, funnel)
    multiplier = plugin.multiplier if per_host is None else per_host
    return WeigherResult(name, multiplier, values, multiplier * base)


def run_weighers(
    weighers: Sequence[tuple[str, Weigher[H, R]]], handler: Handler, funnel: Funnel[H], request: R
) -> list[WeigherResult]:
    """Weigh the funnel's hosts. If a host cannot be weighed, exclude it and weigh the rest again."""
    active = [(name, p, prepared) for name, p in weighers if (prepared := prepare(p, request)) is not SKIP]
    while funnel.hosts:
        results = []
        for name, plugin, prepared in active:
            try:
                results.append(_run_weigher(name, plugin, prepared, handler, funnel))
            except _HostsFailed as error:
                funnel.drop_each(name, error.failures)
                break
        else:
            return results
    return []


def preference(handler: Handler, totals: Floats, seed: int) -> Floats:
    """Return a sort key for each host. The host with the highest key is chosen first."""
    if handler is Handler.ORDERED or not len(totals):
        return totals
    running = np.cumsum(totals)
    drawn = int((running > draws(seed, _STOCHASTIC, 1)[0] * running[-1]).argmax())
    # The following hosts come next in order, in case the chosen one is rejected later.
    return -np.roll(np.arange(len(totals), dtype=np.float64), drawn)


def with_ties_shuffled(order: Floats, seed: int) -> Floats:
    """Return the sort keys with the hosts that tie for first place in random order."""
    best = order.max()
    tied = np.flatnonzero(order == best)
    shuffled = order.copy()
    shuffled[tied] = best + (1 + abs(best)) * (1 + draws(seed, _TIES, len(tied)))
    return shuffled


def with_one_drawn(order: Floats, subset_size: int, seed: int) -> Floats:
    """Return the sort keys with a random one of the best `subset_size` hosts moved to the front."""
    subset = top(order, subset_size)
    drawn = order.copy()
    drawn[subset[int(draws(seed, _SUBSET, 1)[0] * len(subset))]] = np.inf
    return drawn


def sample(count: int, size: int, seed: int) -> Mask:
    keep = np.zeros(count, dtype=np.bool_)
    keep[top(draws(seed, _SAMPLE, count), size)] = True
    return keep
