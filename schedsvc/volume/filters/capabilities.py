from dataclasses import dataclass

import numpy as np

from schedsvc.engine import specs
from schedsvc.engine.contracts import SKIP, Filter, Rejection
from schedsvc.engine.fleet import Floats, Hosts, Rows
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest

_MISSING = object()


@dataclass(frozen=True, slots=True)
class _Capability:
    path: tuple[str, ...]

    def of(self, pool: Pool) -> object:
        value: object = pool.capabilities
        for step in self.path:
            value = value.get(step, _MISSING) if isinstance(value, dict) else _MISSING
        return value

    def __call__(self, pool: Pool) -> str:
        # Unlike the value, its repr tells True from 1 and can be hashed.
        return repr(self.of(pool))


@dataclass(frozen=True, slots=True)
class _Spec:
    capability: _Capability
    wanted: str | None

    def check(self, pool: Pool) -> Rejection | None:
        key = ":".join(self.capability.path)
        found = self.capability.of(pool)
        if found is _MISSING:
            return Rejection("capability_missing", key, self.wanted)
        try:
            if any(map(specs.matcher(self.wanted), found if isinstance(found, list) else [found])):
                return None
        except TypeError:
            return Rejection("capability_not_comparable", key, self.wanted, found)
        return Rejection("capability_mismatch", key, self.wanted, found)


@dataclass(frozen=True, slots=True)
class _OnlineExtend:
    capability: _Capability = _Capability(("online_extend_support",))

    def check(self, pool: Pool) -> Rejection | None:
        if self.capability.of(pool) is False:
            return Rejection("cannot_extend_while_attached", "online_extend_support", True, False)
        return None


_Rule = _Spec | _OnlineExtend


class CapabilitiesFilter(Filter[Pool, VolumeRequest]):
    """Passes pools whose capabilities match the type's extra specs. Vendor-scoped specs are ignored."""

    def prepare(self, request: VolumeRequest) -> object:
        rules: list[_Rule] = []
        if request.operation == "extend_volume" and request.properties.get("attach_status") != "detached":
            rules.append(_OnlineExtend())
        for key, wanted in request.extra_specs.items():
            scope, *rest = key.split(":")
            if scope == "capabilities" or not rest:
                rules.append(_Spec(_Capability(tuple(rest) if scope == "capabilities" else (key,)), wanted))
        return rules or SKIP

    def check(self, pool: Pool, rules: list[_Rule]) -> Rejection | None:
        return next(filter(None, (rule.check(pool) for rule in rules)), None)

    def screen(self, pools: Hosts[Pool], rules: list[_Rule]) -> Rows:
        first_failure = np.zeros(len(pools), dtype=np.intp)
        for number, rule in reversed(list(enumerate(rules, 1))):
            failures = _failures(pools, rule)
            np.copyto(first_failure, 2 * number + (failures > 1), where=failures > 0)
        return first_failure

    def requirements(self, rules: list[_Rule]) -> list[tuple[Filter[Pool, VolumeRequest], list[_Rule]]]:
        return [(self, [rule]) for rule in rules]


def _failures(pools: Hosts[Pool], rule: _Rule) -> Floats:
    """Return 0 for a match, 1 for a mismatch and 2 for a missing capability, which are counted apart."""

    def failure(pool: Pool) -> int:
        return 0 if rule.check(pool) is None else 1 + (rule.capability.of(pool) is _MISSING)

    return pools.per_value(rule.capability, failure, remember=rule)
