"""Find what stopped the hosts that were meant for a refused request.

A funnel counts a host under the first filter that removes it, so it often ends on hosts that never suited
the request. Here every requirement is put to every host, and the hosts that come nearest give the cause.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from schedsvc.engine import filtering
from schedsvc.engine.contracts import SKIP, Filter, Rejection
from schedsvc.engine.fleet import Floats, Hosts, Mask, Rows
from schedsvc.engine.reasons import KEY_MISSING, Obstacle, obstacle_of
from schedsvc.engine.record import MAX_CAUSES, PLUGIN_ERROR, Cause, Diagnosis, Miss, Record

Filters = Sequence[tuple[str, Filter[Any, Any]]]


@dataclass(frozen=True, slots=True)
class _Requirement:
    """One thing that a filter asks, put to one fleet."""

    stage: str
    position: tuple[int, int]
    """Of the filter, and of the requirement within it."""
    plugin: Filter[Any, Any]
    prepared: Any
    hosts: Hosts[Any]
    offset: int
    """Where its fleet starts among all the hosts."""

    def rejection(self, index: int) -> Rejection | None:
        if isinstance(self.prepared, Rejection):
            return self.prepared
        verdict = filtering.check(self.plugin, self.hosts[index], self.prepared)
        return verdict if isinstance(verdict, Rejection) else None

    def rejected_by_code(self) -> dict[str, list[int] | Rows]:
        if isinstance(self.prepared, Rejection):
            return {self.prepared.code: np.arange(len(self.hosts))}
        reasons = filtering.screen(self.plugin, self.hosts, self.prepared)
        found: dict[str, Any] = {}
        if reasons is None:
            for index in range(len(self.hosts)):
                if why := self.rejection(index):
                    found.setdefault(why.code, []).append(index)
            return found
        for number in np.flatnonzero(np.bincount(reasons)[1:]) + 1:
            indexes = np.flatnonzero(reasons == number)
            code = (self.rejection(indexes[0]) or filtering.UNEXPLAINED).code
            found[code] = np.concatenate([found[code], indexes]) if code in found else indexes
        return found

    def nearest(self, among: Mask) -> tuple[str, Rejection]:
        """The name and rejection of the host that is least short of passing."""
        own = among[self.offset : self.offset + len(self.hosts)]
        gaps = filtering.shortfall(self.plugin, self.hosts.where(own), self.prepared)
        index = int(np.flatnonzero(own)[0 if gaps is None else gaps.argmin()])
        return self.hosts[index].name, self.rejection(index) or filtering.UNEXPLAINED


@dataclass(frozen=True, slots=True)
class _Failure:
    """The hosts that fail one requirement with one code."""

    requirement: _Requirement
    code: str
    obstacle: Obstacle
    hosts: Mask


def _requirements(fleets: Iterable[Hosts[Any]], filters: Filters, request: Any) -> Iterator[_Requirement]:
    offset = 0
    for hosts in filter(None, fleets):
        for number, (stage, plugin) in enumerate(filters):
            if (prepared := filtering.prepare(plugin, request)) is not SKIP:
                for part, (check, argument) in enumerate(_parts(plugin, prepared)):
                    yield _Requirement(stage, (number, part), check, argument, hosts, offset)
        offset += len(hosts)


def _parts(plugin: Filter[Any, Any], prepared: Any) -> list[tuple[Filter[Any, Any], Any]]:
    whole = [(plugin, prepared)]
    try:
        return whole if isinstance(prepared, Rejection) else list(plugin.requirements(prepared))
    except Exception:
        return whole


def _failures(requirements: Iterable[_Requirement], total: int, record: Record) -> list[_Failure]:
    """The worst obstacle first."""
    # A plugin may well raise on a host that an earlier filter would have kept from it.
    raised = {
        stage.name
        for stage in record.stages
        if any(miss.rejection.code == PLUGIN_ERROR for miss in stage.reasons)
    }
    failures = []
    for each in requirements:
        for code, indexes in each.rejected_by_code().items():
            if code != PLUGIN_ERROR or each.stage in raised:
                hosts = np.zeros(total, dtype=np.bool_)
                hosts[np.asarray(indexes) + each.offset] = True
                failures.append(_Failure(each, code, obstacle_of(code), hosts))
    return sorted(failures, key=lambda each: (each.obstacle, each.requirement.position))


def _any(failures: Iterable[_Failure], total: int) -> Mask:
    hosts = np.zeros(total, dtype=np.bool_)
    for each in failures:
        hosts |= each.hosts
    return hosts


def _specs_unmet(failures: Sequence[_Failure], total: int) -> Floats:
    """A spec that few hosts meet counts a little more, because it shows which hosts were meant."""
    rejected: Counter[tuple[int, int]] = Counter()
    for each in failures:
        rejected[each.requirement.position] += int(np.count_nonzero(each.hosts))
    unmet = np.zeros(total)
    for each in failures:
        unmet += each.hosts * (len(rejected) * total + rejected[each.requirement.position])
    return unmet


def _distances(failures: Sequence[_Failure], total: int) -> Iterator[tuple[Obstacle, Floats | Mask]]:
    """How far each host is from taking the request, the weightiest measure first."""
    by_obstacle = {kind: [each for each in failures if each.obstacle is kind] for kind in Obstacle}
    temporary = np.zeros(total)
    for kind, own in by_obstacle.items():
        if kind.is_temporary:
            temporary += _any(own, total)
        elif kind is Obstacle.MISMATCH:
            yield kind, _specs_unmet(own, total)
            yield kind, _any((each for each in own if each.code in KEY_MISSING), total)
        else:
            yield kind, _any(own, total)
    yield Obstacle.FULL, temporary


def _causes(failures: Sequence[_Failure], meant: Mask, nearest: Mask) -> list[Cause]:
    """Each host counts under its worst obstacle. The code that most of the nearest hosts have comes first."""
    groups: dict[tuple[str, object], list[tuple[_Failure, Mask]]] = {}
    nearest_by_code: Counter[str] = Counter()
    left = meant.copy()
    for each in failures:
        if (own := each.hosts & left).any():
            left &= ~own
            # Placement and ComputeFilter both know of a disabled host.
            where = None if each.obstacle is Obstacle.OUT_OF_SERVICE else each.requirement.position
            groups.setdefault((each.code, where), []).append((each, own))
            nearest_by_code[each.code] += int(np.count_nonzero(own & nearest))
    ranked = []
    for (code, _), parts in groups.items():
        count = sum(int(np.count_nonzero(own)) for _, own in parts)
        near = [(each, own & nearest) for each, own in parts if (own & nearest).any()]
        example, among = (near or parts)[0]
        cause = Cause(example.requirement.stage, Miss(*example.requirement.nearest(among), count))
        ranked.append(((-nearest_by_code[code], not near, -count), cause))
    return [cause for _, cause in sorted(ranked, key=lambda each: each[0])]


def _roomiest(failures: Sequence[_Failure], meant: Mask) -> Miss | None:
    sizes = (Obstacle.FULL, Obstacle.TOO_LARGE)
    able = meant & ~_any((each for each in failures if each.obstacle not in sizes), len(meant))
    full = _causes([each for each in failures if each.obstacle is Obstacle.FULL], able, able)
    return full[0].miss if full else None


def diagnose(
    record: Record, fleets: Sequence[Hosts[Any]], filters: Filters, request: Any, noun: str
) -> Diagnosis | None:
    """None if some host meets every requirement, or the request is at fault: then the funnel tells."""
    if record.blames_request or not (total := sum(map(len, fleets))):
        return None
    failures = _failures(_requirements(fleets, filters, request), total, record)
    nearest, meant, excluded = np.ones(total, dtype=np.bool_), None, np.zeros(total, dtype=np.bool_)
    for kind, distance in _distances(failures, total):
        least = distance[nearest].min()
        nearer = nearest & (distance == least)
        if meant is None and least:
            meant = nearest if kind.is_temporary else nearer
        elif meant is None and kind is Obstacle.EXCLUDED:
            excluded = nearest & ~nearer
        nearest = nearer
    if meant is None:
        return None
    # Where affinity leaves only a host that is full, the operator needs to hear of both.
    causes = _causes(failures, meant, nearest)[:MAX_CAUSES] + _causes(failures, excluded, excluded)[:1]
    unsuited = total - int(np.count_nonzero(meant | excluded))
    return Diagnosis(noun, tuple(causes), unsuited, _roomiest(failures, meant))
