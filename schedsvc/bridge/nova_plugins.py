"""Load filters and weighers written for Nova. As in Nova, one instance serves every request."""

from collections.abc import Mapping
from inspect import isfunction

from nova.scheduler import filters, weights
from oslo_utils.importutils import import_class

from schedsvc.bridge import adapters
from schedsvc.bridge.adapters import Run, SiteFilter, SiteWeigher, StockFilter, StockWeigher
from schedsvc.bridge.nova_view import view_of
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeFact, ComputeRequest
from schedsvc.engine.contracts import Filter


class NovaFilter(SiteFilter[Host, ComputeRequest]):
    needs = (ComputeFact.RESIDENTS,)

    def __init__(self, settings: Mapping[str, object]) -> None:
        super().__init__(settings)
        self._plugin = self.stock_class()
        # Nova checks RUN_ON_REBUILD in these methods, so a class that overrides one always runs.
        ignores_flag = any(
            getattr(self.stock_class, method) is not getattr(filters.BaseHostFilter, method)
            for method in ("filter_all", "_filter_one")
        )
        type(self).on_rebuild = bool(self._plugin.RUN_ON_REBUILD or ignores_flag)
        type(self).once_per_request = not self._plugin.run_filter_for_index(1)

    def prepare(self, request: ComputeRequest) -> Run[Host, StockFilter]:
        return Run(self._plugin, view_of(request))


class NovaWeigher(SiteWeigher[Host, ComputeRequest]):
    needs = (ComputeFact.RESIDENTS,)
    weighed_host = weights.WeighedHost

    def __init__(self, settings: Mapping[str, object]) -> None:
        super().__init__(settings)
        self._plugin = self.stock_class()

    def prepare(self, request: ComputeRequest) -> Run[Host, StockWeigher]:
        return Run(self._plugin, view_of(request))

    def multiplier_of(self, plugin: StockWeigher, state: object) -> float:
        return plugin.weight_multiplier(state)


def load(path: str, base: type) -> list[type]:
    """Import and adapt the class at `path`, or the classes that the function at `path` returns."""
    adapter = NovaFilter if base is Filter else NovaWeigher
    stock_base = filters.BaseHostFilter if base is Filter else weights.BaseHostWeigher
    imported = import_class(path)
    classes = imported() if isfunction(imported) else [adapters.require_subclass(imported, stock_base)]
    return [adapters.adapted(adapter, stock_class) for stock_class in classes]
