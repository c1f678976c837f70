from dataclasses import dataclass
from typing import Any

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

    def of(self, pool: Pool) -> Any:
        value: Any = pool.capabilities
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
    """The pool reports what the type's extra specs ask for. Specs in a vendor's scope are the driver's."""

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
        first_broken = np.zeros(len(pools), dtype=np.intp)
        for number, rule in reversed(list(enumerate(rules, 1))):
            faults = _faults(pools, rule)
            np.copyto(first_broken, 2 * number + (faults > 1), where=faults > 0)
        return first_broken

    def requirements(self, rules: list[_Rule]) -> list[tuple[Filter[Pool, Any], list[_Rule]]]:
        return [(self, [rule]) for rule in rules]


def _faults(pools: Hosts[Pool], rule: _Rule) -> Floats:
    """1 for another value and 2 for none, so that a record counts them apart."""

    def fault(pool: Pool) -> int:
        return 0 if rule.check(pool) is None else 1 + (rule.capability.of(pool) is _MISSING)

    return pools.per_value(rule.capability, fault, remember=rule)
