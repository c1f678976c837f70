"""Filters and weighers written against Nova's classes. As in Nova, one instance serves every request."""

import inspect
from collections.abc import Mapping
from typing import Any

from nova.scheduler import filters, weights
from oslo_utils.importutils import import_class

from schedsvc.bridge.adapters import Run, SiteFilter, SiteWeigher, adapted
from schedsvc.bridge.nova_view import view_of
from schedsvc.compute.request import ComputeFact, ComputeRequest
from schedsvc.engine.contracts import Filter


class NovaFilter(SiteFilter):
    needs = (ComputeFact.RESIDENTS,)

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self._plugin = self.theirs()
        # The rebuild flag is read in these methods, so a class that replaces one runs whatever the flag says.
        ignores_flag = any(
            getattr(self.theirs, method) is not getattr(filters.BaseHostFilter, method)
            for method in ("filter_all", "_filter_one")
        )
        type(self).on_rebuild = bool(self._plugin.RUN_ON_REBUILD or ignores_flag)
        type(self).once_per_request = not self._plugin.run_filter_for_index(1)

    def prepare(self, request: ComputeRequest) -> Run:
        return Run(self._plugin, view_of(request))


class NovaWeigher(SiteWeigher):
    needs = (ComputeFact.RESIDENTS,)
    weighed_host = weights.WeighedHost

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self._plugin = self.theirs()

    def prepare(self, request: ComputeRequest) -> Run:
        return Run(self._plugin, view_of(request))

    def multiplier_of(self, plugin: Any, state: Any) -> Any:
        return plugin.weight_multiplier(state)


def load(path: str, base: type[Any]) -> list[type[Any]]:
    """`path` names a class, or a function that returns classes."""
    adapter, their_base = (
        (NovaFilter, filters.BaseHostFilter) if base is Filter else (NovaWeigher, weights.BaseHostWeigher)
    )
    found = import_class(path)
    if inspect.isfunction(found):
        return [adapted(adapter, each) for each in found()]
    if not (inspect.isclass(found) and issubclass(found, their_base)):
        raise TypeError(f"it is not a subclass of {their_base.__module__}.{their_base.__name__}")
    return [adapted(adapter, found)]
