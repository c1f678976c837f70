"""Small filters that exist only to find the cause of a refusal. No placement runs them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from schedsvc.engine.contracts import SKIP, Filter, Rejection
from schedsvc.engine.fleet import Floats, H, Hosts, Mask, Rows
from schedsvc.engine.reasons import TOO_LARGE


class Rejected(Filter[Any, Any]):
    """Rejections that are known already, by host name."""

    def __init__(self, rejections: Mapping[str, Rejection]) -> None:
        super().__init__({})
        self.rejections = rejections
        self._names_by_code: dict[str, list[str]] = {}
        for name, why in rejections.items():
            self._names_by_code.setdefault(why.code, []).append(name)

    def prepare(self, request: Any) -> object:
        return None if self.rejections else SKIP

    def check(self, host: Any, prepared: None) -> Rejection | None:
        return self.rejections.get(host.name)

    def screen(self, hosts: Hosts[Any], prepared: None) -> Rows:
        reasons = np.zeros(len(hosts), dtype=np.intp)
        for number, names in enumerate(self._names_by_code.values(), 1):
            reasons[hosts.named(names)] = number
        return reasons

    def shortfall(self, hosts: Hosts[Any], prepared: None) -> Floats:
        found = (self.rejections[host.name].found for host in hosts)
        return np.array([-each if isinstance(each, int | float) else 0 for each in found], dtype=np.float64)


class FitsWhenEmpty(Filter[H, Any]):
    """Tells "can never fit" from "full for now". What is prepared is the amount wanted."""

    def __init__(self, unit: str, largest: Callable[[H], float]) -> None:
        """`largest` is the most that a host could give if it were empty, as `Hosts.column` takes it."""
        super().__init__({})
        self._unit, self._largest = unit, largest

    def check(self, host: H, wanted: float) -> Rejection | None:
        largest = self._largest(host)
        return Rejection(TOO_LARGE, self._unit, wanted, largest) if wanted > largest else None

    def screen(self, hosts: Hosts[H], wanted: float) -> Mask:
        return self.shortfall(hosts, wanted) > 0

    def shortfall(self, hosts: Hosts[H], wanted: float) -> Floats:
        return wanted - hosts.column(self._largest)
