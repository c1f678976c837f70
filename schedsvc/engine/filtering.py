"""Run filters over hosts, and count the hosts that each filter rejects by reason."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, Protocol

import numpy as np

from schedsvc.engine.contracts import SKIP, Accept, Filter, InvalidRequest, Plugin, R, Rejection
from schedsvc.engine.fleet import Floats, H, Hosts, Mask, Rows
from schedsvc.engine.record import INVALID_REQUEST, MAX_MISSES, MAX_REASONS, PLUGIN_ERROR, Miss, Score, Stage
from schedsvc.engine.text import describe, quoted

UNEXPLAINED = Rejection("rejected")


class Observer(Protocol):
    """Receives the result for every host at every stage. This is slow, so only dry runs use it."""

    def filtered(self, stage: str, host: str, rejection: Rejection | None) -> None: ...

    def weighed(self, host: str, score: Score) -> None: ...


def rejection_for(error: Exception) -> Rejection:
    if isinstance(error, InvalidRequest):
        return Rejection(INVALID_REQUEST, str(error))
    return Rejection(PLUGIN_ERROR, describe(error))


def prepare(plugin: Plugin[R], request: R) -> object:
    try:
        return plugin.prepare(request)
    except Exception as error:
        return rejection_for(error)


def check(plugin: Filter[H, R], host: H, prepared: object) -> Rejection | Accept | None:
    try:
        verdict: object = plugin.check(host, prepared)
    except Exception as error:
        return rejection_for(error)
    if verdict is None or isinstance(verdict, Rejection | Accept):
        return verdict
    if isinstance(verdict, bool):
        return None if verdict else UNEXPLAINED
    return Rejection(PLUGIN_ERROR, f"check() returned {quoted(verdict)}")


def screen(plugin: Filter[H, R], hosts: Hosts[H], prepared: object) -> Rows | None:
    """Run the filter on all hosts at once. None means that the caller must `check` each host instead."""
    try:
        verdicts = plugin.screen(hosts, prepared)
        if verdicts is None or verdicts.shape != (len(hosts),):
            return None
        if verdicts.dtype != np.bool_ and not (verdicts.min() >= 0 and verdicts.max() < 1 << 20):
            return None
        return verdicts.astype(np.intp, copy=False)
    except Exception:
        return None


def shortfall(plugin: Filter[H, R], rejected: Hosts[H], prepared: object) -> Floats | None:
    try:
        shortfalls = plugin.shortfall(rejected, prepared)
        return shortfalls if shortfalls is not None and shortfalls.shape == (len(rejected),) else None
    except Exception:
        return None


class Funnel(Generic[H]):
    """The hosts that have passed every stage so far for one request, and a summary of those stages."""

    def __init__(
        self, hosts: Hosts[H], observer: Observer | None, terms: dict[str, Accept] | None = None
    ) -> None:
        self.hosts = hosts
        self.considered = len(hosts)
        self.stages: list[Stage] = []
        self.terms = {} if terms is None else terms
        self.observer = observer
        self.nearest: Callable[[], tuple[Miss, ...]] = tuple

    def apply(self, name: str, plugin: Filter[H, R], request: R) -> None:
        hosts = self.hosts
        prepared = prepare(plugin, request)
        if prepared is SKIP:
            self.stages.append(Stage(name, len(hosts), len(hosts), skipped=True))
            return
        if isinstance(prepared, Rejection):
            self.drop(name, np.ones(len(hosts), dtype=np.intp), lambda _: prepared)
            return

        def shortfalls(rejected: Mask) -> Floats | None:
            return shortfall(plugin, hosts.where(rejected), prepared)

        def explain(index: int) -> Rejection:
            verdict = check(plugin, hosts[index], prepared)
            return verdict if isinstance(verdict, Rejection) else UNEXPLAINED

        reasons = screen(plugin, hosts, prepared)
        if reasons is not None:
            self.drop(name, reasons, explain, shortfalls)
        else:
            verdicts = [self._check_host(plugin, host, prepared) for host in hosts]
            self.drop_each(name, {i: v for i, v in enumerate(verdicts) if v is not None}, shortfalls)

    def _check_host(self, plugin: Filter[H, R], host: H, prepared: object) -> Rejection | None:
        verdict = check(plugin, host, prepared)
        if not isinstance(verdict, Accept):
            return verdict
        terms = self.terms[host.name] = self.terms.get(host.name, Accept()) & verdict
        return Rejection("no_allocation_candidate_left") if terms.candidates == frozenset() else None

    def keep(self, name: str, keep: Mask, rejection: Rejection) -> None:
        if self.hosts:
            self.drop(name, (~keep).astype(np.intp), lambda _: rejection)

    def drop_each(
        self,
        name: str,
        rejections: dict[int, Rejection],
        shortfall: Callable[[Mask], Floats | None] = lambda _: None,
    ) -> None:
        numbers: dict[tuple[str, str], int] = {}
        reasons = np.zeros(len(self.hosts), dtype=np.intp)
        for index, rejection in rejections.items():
            reasons[index] = numbers.setdefault((rejection.code, rejection.subject), len(numbers) + 1)
        self.drop(name, reasons, rejections.__getitem__, shortfall)

    def drop(
        self,
        name: str,
        reasons: Rows,
        explain: Callable[[int], Rejection],
        shortfall: Callable[[Mask], Floats | None] = lambda _: None,
    ) -> None:
        """Remove the hosts whose entry in `reasons` is not 0. `explain` gives the rejection at an index."""
        hosts = self.hosts
        if self.observer is not None:
            for index, host in enumerate(hosts):
                self.observer.filtered(name, host.name, explain(index) if reasons[index] else None)
        rejected = reasons != 0
        if not rejected.any():
            self.stages.append(Stage(name, len(hosts), len(hosts)))
            return
        counts = np.bincount(reasons)
        counts[0] = 0
        summary = []
        for number in np.argsort(-counts, kind="stable")[:MAX_REASONS].tolist():
            if counts[number]:
                first = int((reasons == number).argmax())
                summary.append(Miss(hosts[first].name, explain(first), int(counts[number])))

        def nearest() -> tuple[Miss, ...]:
            indexes = np.flatnonzero(rejected)
            if (shortfalls := shortfall(rejected)) is not None:
                indexes = indexes[top(-shortfalls, MAX_MISSES)]
            return tuple(Miss(hosts[i].name, explain(i)) for i in indexes[:MAX_MISSES].tolist())

        self.nearest = nearest
        self.hosts = hosts.where(~rejected)
        self.stages.append(Stage(name, len(hosts), len(self.hosts), tuple(summary)))


def top(values: Floats, count: int) -> list[int]:
    """Return the indexes of the `count` highest values, highest first. Ties go to the lowest index."""
    if count > 16:
        return list(np.argsort(-values, kind="stable")[:count].tolist())
    left = np.maximum(values, np.finfo(np.float64).min)
    indexes = []
    for _ in range(min(count, len(left))):
        indexes.append(int(left.argmax()))
        left[indexes[-1]] = -np.inf
    return indexes
