"""Filters and weighers written against Cinder's classes. As in Cinder, each request gets a new instance."""

import inspect
from importlib.metadata import EntryPoint
from typing import Any

from cinder.scheduler import filters, weights

from schedsvc.bridge.adapters import Run, SiteFilter, SiteWeigher, adapted
from schedsvc.bridge.cinder_view import view_of
from schedsvc.engine.contracts import Filter
from schedsvc.volume.request import VolumeRequest


class CinderFilter(SiteFilter):
    def prepare(self, request: VolumeRequest) -> Run:
        return Run(self.theirs(), view_of(request))


class CinderWeigher(SiteWeigher):
    weighed_host = weights.WeighedHost

    def prepare(self, request: VolumeRequest) -> Run:
        return Run(self.theirs(), view_of(request))

    def multiplier_of(self, plugin: Any, state: Any) -> Any:
        return plugin.weight_multiplier()


def load(entry_point: EntryPoint, base: type[Any]) -> type[Any]:
    adapter, their_base = (
        (CinderFilter, filters.BaseBackendFilter)
        if base is Filter
        else (CinderWeigher, weights.BaseHostWeigher)
    )
    found = entry_point.load()
    if not (inspect.isclass(found) and issubclass(found, their_base)):
        raise TypeError(f"it is not a subclass of {their_base.__module__}.{their_base.__name__}")
    return adapted(adapter, found)
