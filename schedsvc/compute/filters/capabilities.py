import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from schedsvc.compute.attributes import ATTRIBUTES, attribute
from schedsvc.compute.filters.base import HostFilter
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import SKIP, Rejection
from schedsvc.engine.fleet import Hosts, Rows
from schedsvc.engine.specs import flavor_matcher


@lru_cache(maxsize=256)
def decoded(text: str) -> Any:
    """None for what is not JSON. The result is shared: do not change it."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


@dataclass(frozen=True, slots=True)
class _Capability:
    path: tuple[str, ...]
    optional: bool
    """An unscoped key may be meant for another filter, so it counts only on a host that has it."""

    def __call__(self, host: Host) -> str | bool:
        """The value as text; where there is none, whether the host passes all the same."""
        first, *rest = self.path
        if self.optional and first not in ATTRIBUTES and first not in host.stats:
            return True
        value = attribute(host, first)
        value = host.stats.get(first) if value is None else value
        for step in rest:
            value = decoded(value) if isinstance(value, str) else value
            value = value.get(step) if isinstance(value, dict) else None
        return False if value is None else str(value)


@dataclass(frozen=True, slots=True)
class _Spec:
    capability: _Capability
    wanted: str

    def check(self, host: Host) -> Rejection | None:
        found, key = self.capability(host), ":".join(self.capability.path)
        if isinstance(found, bool):
            return None if found else Rejection("capability_missing", key, self.wanted)
        matches = flavor_matcher(self.wanted)(found)
        return None if matches else Rejection("capability_mismatch", key, self.wanted, found)

    def fault(self, host: Host) -> int:
        """1 for another value and 2 for none, so that a record counts them apart."""
        return 0 if self.check(host) is None else 1 + (self.capability(host) is False)


class ComputeCapabilitiesFilter(HostFilter):
    """The host has what the flavor's `capabilities:` and unscoped extra specs ask for."""

    once_per_request = True

    def prepare(self, request: ComputeRequest) -> object:
        given = dict(request.flavor.extra_specs)
        if "hw:maxphysaddr_bits" in given:
            given["capabilities:cpu_info:maxphysaddr:bits"] = f">= {given['hw:maxphysaddr_bits']}"
        specs = []
        for key, wanted in given.items():
            scope, *path = key.split(":")
            if not path or scope == "capabilities":
                specs.append(_Spec(_Capability(tuple(path or [key]), optional=not path), wanted))
        return specs or SKIP

    def check(self, host: Host, specs: list[_Spec]) -> Rejection | None:
        return next(filter(None, (spec.check(host) for spec in specs)), None)

    def screen(self, hosts: Hosts[Host], specs: list[_Spec]) -> Rows:
        first_broken = np.zeros(len(hosts), dtype=np.intp)
        for number, spec in reversed(list(enumerate(specs, 1))):
            faults = hosts.per_value(spec.capability, spec.fault, remember=spec)
            np.copyto(first_broken, 2 * number + (faults > 1), where=faults > 0)
        return first_broken

    def requirements(self, specs: list[_Spec]) -> list[tuple[HostFilter, list[_Spec]]]:
        return [(self, [spec]) for spec in specs]
