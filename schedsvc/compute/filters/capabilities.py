import json
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from schedsvc.compute.attributes import ATTRIBUTES, attribute
from schedsvc.compute.filters.base import HostFilter
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import SKIP, Rejection
from schedsvc.engine.fleet import Hosts, Rows
from schedsvc.engine.specs import flavor_matcher


@lru_cache(maxsize=256)
def decode_json(text: str) -> object:
    """Decode JSON, or return None if it is invalid. The result is cached, so do not modify it."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


@dataclass(frozen=True, slots=True)
class _Capability:
    path: tuple[str, ...]
    optional: bool
    """An unscoped key may be meant for another filter, so it is checked only on hosts that have it."""

    def __call__(self, host: Host) -> str | bool:
        """Return the host's value as text or, if it has none, whether the host passes anyway."""
        first, *rest = self.path
        if self.optional and first not in ATTRIBUTES and first not in host.stats:
            return True
        value = attribute(host, first)
        value = host.stats.get(first) if value is None else value
        for step in rest:
            value = decode_json(value) if isinstance(value, str) else value
            value = value.get(step) if isinstance(value, dict) else None
        return False if value is None else str(value)


@dataclass(frozen=True, slots=True)
class _Spec:
    capability: _Capability
    wanted: str

    def check(self, host: Host) -> Rejection | None:
        value, key = self.capability(host), ":".join(self.capability.path)
        if isinstance(value, bool):
            return None if value else Rejection("capability_missing", key, self.wanted)
        matches = flavor_matcher(self.wanted)(value)
        return None if matches else Rejection("capability_mismatch", key, self.wanted, value)

    def failure_kind(self, host: Host) -> int:
        """Return 0 for a match, 1 for a mismatch and 2 for a missing value, which records count apart."""
        return 0 if self.check(host) is None else 1 + (self.capability(host) is False)


class ComputeCapabilitiesFilter(HostFilter):
    """Pass hosts that match the flavor's `capabilities:` and unscoped extra specs."""

    once_per_request = True

    def prepare(self, request: ComputeRequest) -> object:
        extra_specs = dict(request.flavor.extra_specs)
        if "hw:maxphysaddr_bits" in extra_specs:
            extra_specs["capabilities:cpu_info:maxphysaddr:bits"] = f">= {extra_specs['hw:maxphysaddr_bits']}"
        specs = []
        for key, wanted in extra_specs.items():
            scope, *path = key.split(":")
            if not path or scope == "capabilities":
                specs.append(_Spec(_Capability(tuple(path or [key]), optional=not path), wanted))
        return specs or SKIP

    def check(self, host: Host, specs: list[_Spec]) -> Rejection | None:
        return next(filter(None, (spec.check(host) for spec in specs)), None)

    def screen(self, hosts: Hosts[Host], specs: list[_Spec]) -> Rows:
        first_failed = np.zeros(len(hosts), dtype=np.intp)
        for number, spec in reversed(list(enumerate(specs, 1))):
            failures = hosts.per_value(spec.capability, spec.failure_kind, remember=spec)
            np.copyto(first_failed, 2 * number + (failures > 1), where=failures > 0)
        return first_failed

    def requirements(self, specs: list[_Spec]) -> list[tuple[HostFilter, list[_Spec]]]:
        return [(self, [spec]) for spec in specs]
