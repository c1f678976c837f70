"""Diagnose a request for which no host was found, by finding what blocked the most suitable hosts.

Filtering counts a host under the first filter that rejects it, so the last hosts to go are often ones that
never suited the request. Here every requirement is checked on every host, and the closest give the cause.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np

from schedsvc.engine import filtering
from schedsvc.engine.checkpoints import checkpoint
from schedsvc.engine.contracts import SKIP, Filter, R, Rejection
from schedsvc.engine.fleet import Floats, H, Hosts, Mask, Rows
from schedsvc.engine.reasons import KEY_MISSING, Obstacle, obstacle_of
from schedsvc.engine.record import MAX_CAUSES, PLUGIN_ERROR, Cause, Diagnosis, Miss, Record

Filters = Sequence[tuple[str, Filter[Any, Any]]]


@dataclass(frozen=True, slots=True)
class _Requirement(Generic[H]):
    """One requirement of a filter, applied to one set of hosts."""

    stage: str
    position: tuple[int, int]
    """The index of the filter, and the index of the requirement within that filter."""
    plugin: Filter[H, Any]
    prepared: object
    hosts: Hosts[H]
    offset: int
    """The index of the first of `hosts` among all the hosts being diagnosed."""

    def rejection(self, index: int) -> Rejection | None:
        if isinstance(self.prepared, Rejection):
            return self.prepared
        verdict = filtering.check(self.plugin, self.hosts[index], self.prepared)
        return verdict if isinstance(verdict, Rejection) else None

    def rejected_by_code(self) -> Mapping[str, list[int] | Rows]:
        if isinstance(self.prepared, Rejection):
            return {self.prepared.code: np.arange(len(self.hosts))}
        reasons = filtering.screen(self.plugin, self.hosts, self.prepared)
        if reasons is None:
            checked: dict[str, list[int]] = {}
            for index in range(len(self.hosts)):
                if rejection := self.rejection(index):
                    checked.setdefault(rejection.code, []).append(index)
            return checked
        screened: dict[str, Rows] = {}
        for number in np.flatnonzero(np.bincount(reasons)[1:]) + 1:
            indexes = np.flatnonzero(reasons == number)
            code = (self.rejection(indexes[0]) or filtering.UNEXPLAINED).code
            screened[code] = np.concatenate([screened[code], indexes]) if code in screened else indexes
        return screened

    def nearest(self, among: Mask) -> tuple[str, Rejection]:
        """Return the name and rejection of the host that is closest to passing."""
        subset = among[self.offset : self.offset + len(self.hosts)]
        shortfalls = filtering.shortfall(self.plugin, self.hosts.where(subset), self.prepared)
        index = int(np.flatnonzero(subset)[0 if shortfalls is None else shortfalls.argmin()])
        return self.hosts[index].name, self.rejection(index) or filtering.UNEXPLAINED


@dataclass(frozen=True, slots=True)
class _Failure(Generic[H]):
    """The hosts that fail one requirement with one code."""

    requirement: _Requirement[H]
    code: str
    obstacle: Obstacle
    hosts: Mask


def _requirements(fleets: Iterable[Hosts[H]], filters: Filters, request: object) -> Iterator[_Requirement[H]]:
    offset = 0
    for hosts in filter(None, fleets):
        for number, (stage, plugin) in enumerate(filters):
            checkpoint()
            if (prepared := filtering.prepare(plugin, request)) is not SKIP:
                for part, (check, argument) in enumerate(_parts(plugin, prepared)):
                    yield _Requirement(stage, (number, part), check, argument, hosts, offset)
        offset += len(hosts)


def _parts(plugin: Filter[H, R], prepared: object) -> list[tuple[Filter[H, Any], object]]:
    whole = [(plugin, prepared)]
    try:
        return whole if isinstance(prepared, Rejection) else list(plugin.requirements(prepared))
    except Exception:
        return whole


def _failures(requirements: Iterable[_Requirement[H]], total: int, record: Record) -> list[_Failure[H]]:
    """Check every requirement, and return the failures in the order of `Obstacle`."""
    # Ignore a plugin's errors on hosts that an earlier filter rejects during real scheduling.
    raised = {
        stage.name
        for stage in record.stages
        if any(miss.rejection.code == PLUGIN_ERROR for miss in stage.reasons)
    }
    failures = []
    for requirement in requirements:
        for code, indexes in requirement.rejected_by_code().items():
            if code != PLUGIN_ERROR or requirement.stage in raised:
                hosts = np.zeros(total, dtype=np.bool_)
                hosts[np.asarray(indexes) + requirement.offset] = True
                failures.append(_Failure(requirement, code, obstacle_of(code), hosts))
    return sorted(failures, key=lambda failure: (failure.obstacle, failure.requirement.position))


def _failing_hosts(failures: Iterable[_Failure[H]], total: int) -> Mask:
    hosts = np.zeros(total, dtype=np.bool_)
    for failure in failures:
        hosts |= failure.hosts
    return hosts


def _specs_unmet(failures: Sequence[_Failure[H]], total: int) -> Floats:
    """Count each host's unmet specs. A rarely met spec weighs more, because it marks the intended hosts."""
    rejected: Counter[tuple[int, int]] = Counter()
    for failure in failures:
        rejected[failure.requirement.position] += int(np.count_nonzero(failure.hosts))
    unmet = np.zeros(total)
    for failure in failures:
        unmet += failure.hosts * (len(rejected) * total + rejected[failure.requirement.position])
    return unmet


def _distances(failures: Sequence[_Failure[H]], total: int) -> Iterator[tuple[Obstacle, Floats | Mask]]:
    """Yield measures of how far each host is from accepting the request, the most significant first."""
    by_obstacle = {kind: [failure for failure in failures if failure.obstacle is kind] for kind in Obstacle}
    temporary = np.zeros(total)
    for kind, subset in by_obstacle.items():
        if kind.is_temporary:
            temporary += _failing_hosts(subset, total)
        elif kind is Obstacle.MISMATCH:
            yield kind, _specs_unmet(subset, total)
            yield kind, _failing_hosts((failure for failure in subset if failure.code in KEY_MISSING), total)
        else:
            yield kind, _failing_hosts(subset, total)
    yield Obstacle.FULL, temporary


def _causes(failures: Sequence[_Failure[H]], suitable: Mask, nearest: Mask) -> list[Cause]:
    """Count each host under its first failure. The commonest code among the nearest hosts comes first."""
    groups: dict[tuple[str, object], list[tuple[_Failure[H], Mask]]] = {}
    nearest_by_code: Counter[str] = Counter()
    uncounted = suitable.copy()
    for failure in failures:
        if (subset := failure.hosts & uncounted).any():
            uncounted &= ~subset
            # Merge these across stages, because both Placement and ComputeFilter reject a disabled host.
            where = None if failure.obstacle is Obstacle.OUT_OF_SERVICE else failure.requirement.position
            groups.setdefault((failure.code, where), []).append((failure, subset))
            nearest_by_code[failure.code] += int(np.count_nonzero(subset & nearest))
    ranked = []
    for (code, _), parts in groups.items():
        count = sum(int(np.count_nonzero(subset)) for _, subset in parts)
        near = [(failure, subset & nearest) for failure, subset in parts if (subset & nearest).any()]
        example, among = (near or parts)[0]
        cause = Cause(example.requirement.stage, Miss(*example.requirement.nearest(among), count))
        ranked.append(((-nearest_by_code[code], not near, -count), cause))
    return [cause for _, cause in sorted(ranked, key=lambda pair: pair[0])]


def _most_free(failures: Sequence[_Failure[H]], suitable: Mask) -> Miss | None:
    sizes = (Obstacle.FULL, Obstacle.TOO_LARGE)
    eligible = suitable & ~_failing_hosts(
        (failure for failure in failures if failure.obstacle not in sizes), len(suitable)
    )
    full = _causes([failure for failure in failures if failure.obstacle is Obstacle.FULL], eligible, eligible)
    return full[0].miss if full else None


def diagnose(
    record: Record, fleets: Sequence[Hosts[H]], filters: Filters, request: object, noun: str
) -> Diagnosis | None:
    """Return the diagnosis, or None if the request is invalid or some host meets every requirement."""
    if record.blames_request or not (total := sum(map(len, fleets))):
        return None
    failures = _failures(_requirements(fleets, filters, request), total, record)
    nearest, suitable, excluded = np.ones(total, dtype=np.bool_), None, np.zeros(total, dtype=np.bool_)
    for kind, distance in _distances(failures, total):
        least = distance[nearest].min()
        nearer = nearest & (distance == least)
        if suitable is None and least:
            suitable = nearest if kind.is_temporary else nearer
        elif suitable is None and kind is Obstacle.EXCLUDED:
            excluded = nearest & ~nearer
        nearest = nearer
    if suitable is None:
        return None
    # If affinity leaves only a host that is full, report both the lack of room and the affinity rule.
    causes = _causes(failures, suitable, nearest)[:MAX_CAUSES] + _causes(failures, excluded, excluded)[:1]
    unsuited = total - int(np.count_nonzero(suitable | excluded))
    return Diagnosis(noun, tuple(causes), unsuited, _most_free(failures, suitable))
