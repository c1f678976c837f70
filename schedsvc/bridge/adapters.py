"""Adapt stock filters and weighers, whose interface is nearly the same in Nova and Cinder, to ours."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, Protocol, TypeVar

import numpy as np

from schedsvc.engine.contracts import Accept, Filter, R, Rejection, Weigher
from schedsvc.engine.filtering import rejection_for
from schedsvc.engine.fleet import Floats, H, Hosts

_REFUSED = Rejection("refused_by_site_filter")


P = TypeVar("P")
H_contra = TypeVar("H_contra", contravariant=True)


class StockFilter(Protocol):
    def filter_all(self, states: list[object], spec: object, /) -> Iterable[object] | None: ...


class StockWeigher(Protocol):
    minval: object
    maxval: object
    weight_multiplier: Callable[..., float]

    def weigh_objects(self, weighed: list[object], spec: object, /) -> Iterable[float]: ...


class View(Protocol[H_contra]):
    """One request and its hosts, converted to Nova's or Cinder's classes."""

    spec: object

    def state(self, host: H_contra, /) -> object: ...

    def terms(self, host: H_contra, /) -> Accept | None:
        """Return the limits and allocation candidates that a filter set on a host that it passed."""


@dataclass
class Run(Generic[H, P]):
    """The state of one stock plugin during one request."""

    plugin: P
    view: View[H]
    verdicts: dict[str, Rejection | None] = field(default_factory=dict)
    multipliers: dict[str, float] = field(default_factory=dict)


class SiteFilter(Filter[H, R]):
    stock_class: ClassVar[type]

    def screen(self, hosts: Hosts[H], run: Run[H, StockFilter]) -> None:
        """Run the filter on all hosts at once, since it may compare them. `check` reads the results."""
        run.verdicts = together = self._run_filter(list(hosts), run)
        if any(verdict not in (None, _REFUSED) for verdict in together.values()):
            # Find the hosts on which the filter raises, and run it again on the rest.
            alone = {host.name: self._run_filter([host], run)[host.name] for host in hosts}
            working = [host for host in hosts if alone[host.name] in (None, _REFUSED)]
            run.verdicts = {**alone, **self._run_filter(working, run)}

    def check(self, host: H, run: Run[H, StockFilter]) -> Rejection | Accept | None:
        return run.verdicts[host.name] or run.view.terms(host)

    @staticmethod
    def _run_filter(hosts: Sequence[H], run: Run[H, StockFilter]) -> dict[str, Rejection | None]:
        try:
            states = [run.view.state(host) for host in hosts]
            passed = set(map(id, run.plugin.filter_all(list(states), run.view.spec) or ()))
        except Exception as error:
            return dict.fromkeys((host.name for host in hosts), rejection_for(error))
        pairs = zip(hosts, states, strict=True)
        return {host.name: None if id(state) in passed else _REFUSED for host, state in pairs}


class SiteWeigher(Weigher[H, R]):
    stock_class: ClassVar[type]
    weighed_host: ClassVar[type]

    def __init__(self, settings: Mapping[str, object]) -> None:
        super().__init__(settings)
        self._latest: Run[H, StockWeigher] | None = None

    @abstractmethod
    def multiplier_of(self, plugin: StockWeigher, state: object) -> float: ...

    def _values(self, hosts: Sequence[H], run: Run[H, StockWeigher]) -> Floats:
        self._latest = run
        states = [run.view.state(host) for host in hosts]
        weighed = [self.weighed_host(state, 0.0) for state in states]
        values = np.array([float(value) for value in run.plugin.weigh_objects(weighed, run.view.spec)])
        # Read the multipliers here, where an error excludes only the host that caused it.
        for host, state in zip(hosts, states, strict=True):
            if not np.isfinite(multiplier := float(self.multiplier_of(run.plugin, state))):
                raise ValueError(f"the multiplier is {multiplier}")
            run.multipliers[host.name] = multiplier
        return values

    def weigh(self, host: H, run: Run[H, StockWeigher]) -> float:
        return float(self._values([host], run)[0])

    def weigh_all(self, hosts: Hosts[H], run: Run[H, StockWeigher]) -> Floats:
        return self._values(list(hosts), run)

    def multipliers(self, hosts: Hosts[H]) -> Floats | None:
        run = self._latest
        return None if run is None else np.array([run.multipliers[host.name] for host in hosts])

    def scale(self, values: Floats) -> Floats | None:
        """Normalize between the plugin's `minval` and `maxval`, where it sets them."""
        if self._latest is None:
            return None
        plugin = self._latest.plugin
        low, high = (
            bound if isinstance(bound, int | float) and np.isfinite(bound) else seen
            for bound, seen in ((plugin.minval, values.min()), (plugin.maxval, values.max()))
        )
        return np.zeros(len(values)) if low == high else (values - low) / (high - low)


def require_subclass(candidate: object, base: type) -> type:
    if not (isinstance(candidate, type) and issubclass(candidate, base)):
        raise TypeError(f"it is not a subclass of {base.__module__}.{base.__name__}")
    return candidate


def adapted(adapter: type, stock_class: type) -> type:
    return type(stock_class.__name__, (adapter,), {"stock_class": stock_class})
