"""Filters that are used only to diagnose why no host was found. They never run in scheduling."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from schedsvc.engine.contracts import SKIP, Filter, Rejection
from schedsvc.engine.fleet import Floats, H, Hosts, Mask, Named, Rows
from schedsvc.engine.reasons import TOO_LARGE

_NUMBER = (int, float)


class Rejected(Filter[Any, Any]):
    """Reports rejections that are already known, by host name."""

    def __init__(self, rejections: Mapping[str, Rejection]) -> None:
        super().__init__({})
        self.rejections = rejections
        self._names_by_code: dict[str, list[str]] = {}
        for name, rejection in rejections.items():
            self._names_by_code.setdefault(rejection.code, []).append(name)

    def prepare(self, request: object) -> object:
        return None if self.rejections else SKIP

    def check(self, host: Named, prepared: None) -> Rejection | None:
        return self.rejections.get(host.name)

    def screen(self, hosts: Hosts[Any], prepared: None) -> Rows:
        reasons = np.zeros(len(hosts), dtype=np.intp)
        for number, names in enumerate(self._names_by_code.values(), 1):
            reasons[hosts.named(names)] = number
        return reasons

    def shortfall(self, hosts: Hosts[Any], prepared: None) -> Floats:
        free = (self.rejections[host.name].found for host in hosts)
        return np.array([-amount if isinstance(amount, _NUMBER) else 0 for amount in free], dtype=np.float64)


class FitsWhenEmpty(Filter[H, Any]):
    """Rejects a host that is too small even when empty. The prepared value is the amount requested."""

    def __init__(self, unit: str, largest: Callable[[H], float]) -> None:
        """`largest` returns what an empty host could provide. It is cached by `Hosts.column`."""
        super().__init__({})
        self._unit, self._largest = unit, largest

    def check(self, host: H, wanted: float) -> Rejection | None:
        largest = self._largest(host)
        return Rejection(TOO_LARGE, self._unit, wanted, largest) if wanted > largest else None

    def screen(self, hosts: Hosts[H], wanted: float) -> Mask:
        return self.shortfall(hosts, wanted) > 0

    def shortfall(self, hosts: Hosts[H], wanted: float) -> Floats:
        return wanted - hosts.column(self._largest)
