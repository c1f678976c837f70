"""Our plugin contract on top of theirs, which Nova and Cinder have nearly in common."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np

from schedsvc.engine.contracts import Accept, Filter, Rejection, Weigher
from schedsvc.engine.filtering import broke
from schedsvc.engine.fleet import Floats, Hosts

_REFUSED = Rejection("refused_by_site_filter")


class View(Protocol):
    """One request, and the hosts as they stand for it, in the service's own classes."""

    spec: Any

    def state(self, host: Any) -> Any: ...

    def terms(self, host: Any) -> Accept | None:
        """What a filter that passed the host wrote on its state."""


@dataclass
class Run:
    """One plugin's work on one request."""

    plugin: Any
    view: View
    verdicts: dict[str, Rejection | None] = field(default_factory=dict)
    multipliers: dict[str, float] = field(default_factory=dict)


class SiteFilter(Filter[Any, Any]):
    theirs: ClassVar[type[Any]]

    @abstractmethod
    def prepare(self, request: Any) -> Run: ...

    def screen(self, hosts: Hosts[Any], run: Run) -> None:
        """A filter may compare hosts, so it gets them all at once. `check` only reads its verdicts."""
        run.verdicts = together = self._judge(list(hosts), run)
        if any(verdict not in (None, _REFUSED) for verdict in together.values()):
            # Find the hosts that it raises on, and let it compare the rest.
            alone = {host.name: self._judge([host], run)[host.name] for host in hosts}
            sound = [host for host in hosts if alone[host.name] in (None, _REFUSED)]
            run.verdicts = {**alone, **self._judge(sound, run)}

    def check(self, host: Any, run: Run) -> Rejection | Accept | None:
        return run.verdicts[host.name] or run.view.terms(host)

    @staticmethod
    def _judge(hosts: Sequence[Any], run: Run) -> dict[str, Rejection | None]:
        try:
            states = [run.view.state(host) for host in hosts]
            passed = set(map(id, run.plugin.filter_all(list(states), run.view.spec) or ()))
        except Exception as error:
            return dict.fromkeys((host.name for host in hosts), broke(error))
        pairs = zip(hosts, states, strict=True)
        return {host.name: None if id(state) in passed else _REFUSED for host, state in pairs}


class SiteWeigher(Weigher[Any, Any]):
    theirs: ClassVar[type[Any]]
    weighed_host: ClassVar[type[Any]]

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self._latest: Run | None = None

    @abstractmethod
    def prepare(self, request: Any) -> Run: ...

    @abstractmethod
    def multiplier_of(self, plugin: Any, state: Any) -> float: ...

    def _values(self, hosts: Sequence[Any], run: Run) -> Floats:
        self._latest = run
        states = [run.view.state(host) for host in hosts]
        weighed = [self.weighed_host(state, 0.0) for state in states]
        values = np.array([float(value) for value in run.plugin.weigh_objects(weighed, run.view.spec)])
        # Asked here, because here an error excludes the host.
        for host, state in zip(hosts, states, strict=True):
            if not np.isfinite(multiplier := float(self.multiplier_of(run.plugin, state))):
                raise ValueError(f"the multiplier is {multiplier}")
            run.multipliers[host.name] = multiplier
        return values

    def weigh(self, host: Any, run: Run) -> float:
        return float(self._values([host], run)[0])

    def weigh_all(self, hosts: Hosts[Any], run: Run) -> Floats:
        return self._values(list(hosts), run)

    def multipliers(self, hosts: Hosts[Any]) -> Floats | None:
        run = self._latest
        return None if run is None else np.array([run.multipliers[host.name] for host in hosts])

    def scale(self, values: Floats) -> Floats | None:
        """Between the plugin's `minval` and `maxval`, where it has them."""
        if self._latest is None:
            return None
        plugin = self._latest.plugin
        low, high = (
            bound if isinstance(bound, int | float) and np.isfinite(bound) else seen
            for bound, seen in ((plugin.minval, values.min()), (plugin.maxval, values.max()))
        )
        return np.zeros(len(values)) if low == high else (values - low) / (high - low)


def adapted(adapter: type[Any], theirs: type[Any]) -> type[Any]:
    return type(theirs.__name__, (adapter,), {"theirs": theirs})
