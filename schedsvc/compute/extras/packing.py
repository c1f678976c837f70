"""A weigher that keeps room for the flavors that are asked for, and scarce hosts for those that need them."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from schedsvc.compute.extras import demand as demands
from schedsvc.compute.extras.demand import Demand
from schedsvc.compute.extras.stranding import Mix, free_cpus, free_memory, plain_room, room_with_cells
from schedsvc.compute.filters.aggregate import AggregateInstanceExtraSpecsFilter
from schedsvc.compute.hardware import hardware_of
from schedsvc.compute.host import Host
from schedsvc.compute.request import OTHER_RESOURCES, ComputeRequest
from schedsvc.compute.weighers.base import HostWeigher
from schedsvc.engine.contracts import SKIP, Rejection
from schedsvc.engine.demand import DemandLearner
from schedsvc.engine.fleet import Fleet, Floats, Hosts
from schedsvc.engine.options import OWN_GROUP, PACKING_HALF_LIFE, PACKING_MULTIPLIER

# Using room that only some hosts could offer costs this many times as much as stranding it.
_SCARCE = 50
_AGGREGATE_FILTER = AggregateInstanceExtraSpecsFilter({})


class _Prepared(NamedTuple):
    request: ComputeRequest
    demand: Demand
    mix: Mix


@lru_cache(maxsize=64)
def _free_devices(name: str | None) -> Callable[[Host], float]:
    """Return a long-lived reader of the number of free PCI devices of one model, or of any."""

    def read(host: Host) -> float:
        if not host.pci_stats or isinstance(pools := hardware_of(host).pools, Rejection):
            return 0
        return sum(pool.free for pool in pools if name in (None, demands.device_name(dict(pool.tags))))

    return read


def _count_fitting(
    hosts: Hosts[Host], request: ComputeRequest, wanted: Demand, after: Demand | None
) -> Floats:
    """Return how many of `wanted` fit on each host, optionally after another demand. Cells are ignored."""
    taken = dict((*after.devices, *after.resources)) if after else {}
    limits = [
        (hosts.column(free_cpus) - (after.cpus if after else 0)) / wanted.cpus,
        (hosts.column(free_memory) - (after.memory_mb if after else 0)) / wanted.memory_mb,
        *((hosts.column(_free_devices(name)) - taken.get(name, 0)) / n for name, n in wanted.devices),
        *((request.offer.supply(hosts, name) - taken.get(name, 0)) / n for name, n in wanted.resources),
    ]
    counts = np.floor(np.maximum(np.minimum.reduce(limits), 0))
    for trait in wanted.traits:
        counts *= request.offer.supply(hosts, trait) > 0
    if wanted.aggregate_specs:
        counts *= _AGGREGATE_FILTER.screen(hosts, wanted.aggregate_specs) == 0
    return np.asarray(counts)


def _scarce_room_used(hosts: Hosts[Host], prepared: _Prepared) -> Floats:
    """Return the CPUs that each host would take from requests that few other hosts could serve."""
    request, demand, mix = prepared
    used = np.zeros(len(hosts))
    for wanted, share in mix.particular.items():
        before = _count_fitting(hosts, request, wanted, None)
        if 0 < (suitable := np.count_nonzero(before)) < len(hosts):
            lost = (before - _count_fitting(hosts, request, wanted, demand)) * wanted.cpus
            used += share * (len(hosts) / suitable - 1) * (lost + demand.cpus * (before > 0))
    # Devices are kept free even before any request for them has been seen.
    if not (demand.devices or demand.resources):
        devices = hosts.column(_free_devices(None)) + request.offer.supply(hosts, OTHER_RESOURCES)
        used += demand.cpus * (devices > 0)
    return used


class PackingWeigher(HostWeigher, DemandLearner[Demand, Mix]):
    """The raw value is minus the room that the server would strand on the host, in mean requests."""

    option_group = OWN_GROUP
    options: ClassVar = [PACKING_MULTIPLIER, PACKING_HALF_LIFE]
    demand_type = Demand

    def __init__(self, settings: Mapping[str, Any]) -> None:
        HostWeigher.__init__(self, settings)
        DemandLearner.__init__(self, settings)
        self.fills_cells = False
        """Whether compute nodes fill one NUMA cell before the next."""

    def demand_of(self, request: ComputeRequest) -> Demand | None:
        return demands.demand_of(request)

    def summarize(self, shares: Mapping[Demand, float]) -> Mix:
        return Mix(shares)

    def prepare(self, request: ComputeRequest) -> object:
        if (demand := demands.demand_of(request)) is None:
            return SKIP
        return _Prepared(request, demand, self.mix or Mix({demand: 1}))

    def weigh(self, host: Host, prepared: _Prepared) -> float:
        (alone := Fleet[Host]()).put(host)
        return float(self.weigh_all(alone.hosts(), prepared)[0])

    def weigh_all(self, hosts: Hosts[Host], prepared: _Prepared) -> Floats:
        request, demand, mix = prepared
        cost = _SCARCE * _scarce_room_used(hosts, prepared) / mix.mean_cpus
        if request.group and request.group.policy in ("affinity", "soft-affinity"):
            # The group's later members will want the same host, so the one with room for most is best.
            return np.asarray(
                _count_fitting(hosts, request, demand, None) * demand.cpus / mix.mean_cpus - cost
            )
        room, prices = room_with_cells if mix.has_cells else plain_room, mix.prices(hosts.whole_fleet())
        growth = partial(mix.growth, demand=demand, prices=prices, fills_cells=self.fills_cells)
        return np.asarray(0 - hosts.per_values(room, growth, (mix, demand, prices)) - cost)
