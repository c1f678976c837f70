"""Load filters and weighers written for Cinder. As in Cinder, each request gets a new instance."""

from importlib.metadata import EntryPoint

from cinder.scheduler import filters, weights

from schedsvc.bridge import adapters
from schedsvc.bridge.adapters import Run, SiteFilter, SiteWeigher, StockFilter, StockWeigher
from schedsvc.bridge.cinder_view import view_of
from schedsvc.engine.contracts import Filter
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest


class CinderFilter(SiteFilter[Pool, VolumeRequest]):
    def prepare(self, request: VolumeRequest) -> Run[Pool, StockFilter]:
        return Run(self.stock_class(), view_of(request))


class CinderWeigher(SiteWeigher[Pool, VolumeRequest]):
    weighed_host = weights.WeighedHost

    def prepare(self, request: VolumeRequest) -> Run[Pool, StockWeigher]:
        return Run(self.stock_class(), view_of(request))

    def multiplier_of(self, plugin: StockWeigher, state: object) -> float:
        return plugin.weight_multiplier()


def load(entry_point: EntryPoint, base: type) -> type:
    adapter = CinderFilter if base is Filter else CinderWeigher
    stock_base = filters.BaseBackendFilter if base is Filter else weights.BaseHostWeigher
    return adapters.adapted(adapter, adapters.require_subclass(entry_point.load(), stock_base))
