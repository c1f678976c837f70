"""Run filters on single hosts, and remember which hosts each request could ever use."""

from collections.abc import Callable, Sequence
from typing import Any, Generic

import numpy as np

from schedsvc.engine import filtering
from schedsvc.engine.contracts import SKIP, Accept, Filter, R, Rejection
from schedsvc.engine.filtering import Funnel
from schedsvc.engine.fleet import H, Hosts, Mask
from schedsvc.engine.policy import Policy
from schedsvc.planner.cloud import Shape


class PreparedFilters(Generic[H, R]):
    """The filters that apply to one request."""

    def __init__(self, policy: Policy[H, R], request: R) -> None:
        prepared = ((plugin, filtering.prepare(plugin, request)) for _, plugin in policy.filters)
        self._filters: Sequence[tuple[Filter[H, R], Any]] = [pair for pair in prepared if pair[1] is not SKIP]

    def check(self, host: H) -> Rejection | None:
        for plugin, prepared in self._filters:
            verdict = prepared if isinstance(prepared, Rejection) else filtering.check(plugin, host, prepared)
            if isinstance(verdict, Rejection):
                return verdict
            if isinstance(verdict, Accept) and verdict.candidates == frozenset():
                return Rejection("no_allocation_candidate_left")
        return None


class EligibleHosts:
    """A mask for each shape. Many shapes have equal masks, which are stored once."""

    def __init__(self, find: Callable[[Shape], Mask]) -> None:
        self._find = find
        self.by_shape: dict[Shape, Mask] = {}
        self._by_content: dict[bytes, Mask] = {}

    def __call__(self, shape: Shape) -> Mask:
        if (mask := self.by_shape.get(shape)) is None:
            content = self._find(shape).tobytes()
            mask = self.by_shape[shape] = self._by_content.setdefault(
                content, np.frombuffer(content, np.bool_)
            )
        return mask


def nearest_miss(
    policy: Policy[H, R], hosts: Hosts[H], among: Mask, request: R
) -> tuple[int, Rejection] | None:
    """Return the index of the host that the last rejecting filter came closest to passing, and the reason."""
    policy.filter(funnel := Funnel(hosts.where(among), None), request)
    for miss in funnel.nearest():
        return int(hosts.named([miss.host]).argmax()), miss.rejection
    return None


def most_that_pass(most: int, check: Callable[[int], Rejection | None]) -> tuple[int, Rejection | None]:
    """Find by bisection how many copies a host takes. `check` is given the number that are already there."""
    least, count, reason = 0, most, None
    while least < most:
        if rejection := check(count - 1):
            most, reason = count - 1, rejection
        else:
            least = count
        count = (least + most + 1) // 2
    return most, reason
